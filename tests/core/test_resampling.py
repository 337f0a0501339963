from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from skimage.transform import downscale_local_mean, resize

from mldcbp.core.image import as_image
from mldcbp.core.resampling import resample_image, resample_labels

NOISE = np.random.default_rng(0).integers(0, 256, (2, 120, 90), np.uint8)


def resampled(pixels, shape):
    return resample_image(as_image(pixels), shape).data[..., 0, :, :]


def test_a_whole_factor_is_binning():
    image = resample_image(replace(as_image(NOISE, pixel_size=0.5), downsample=2), (60, 30))
    expected = downscale_local_mean(NOISE, (1, 2, 3))
    np.testing.assert_allclose(image.data[:, 0], expected, rtol=1e-6)
    assert (image.pixel_size, image.downsample) == ((1.0, 1.5), 1)


@pytest.mark.parametrize("shape", [(47, 61), (119, 91), (250, 333)])
def test_a_ramp_keeps_its_place_and_a_flat_area_stays_flat(shape):
    rows, columns = np.mgrid[:120, :90] + 0.5
    new_rows, new_columns = np.mgrid[: shape[0], : shape[1]] + 0.5
    expected = new_rows * 120 / shape[0] + 3 * new_columns * 90 / shape[1]
    found = resampled(rows + 3 * columns, shape)
    np.testing.assert_allclose(found[9:-9, 9:-9], expected[9:-9, 9:-9], atol=1e-9)
    assert (resampled(np.full((120, 90), 0.1), shape) == 0.1).all()


def test_gain_and_offset_pass_through():
    bright = resampled(NOISE.astype(np.uint16) * 7 + 3000, (50, 77))
    np.testing.assert_allclose((bright - 3000) / 7, resampled(NOISE, (50, 77)), atol=1e-3)


def test_a_missing_pixel_stays_local():
    pixels = NOISE[0].astype(float)
    pixels[41, 41] = np.nan
    assert np.argwhere(np.isnan(resampled(pixels, (60, 45)))).tolist() == [[20, 20]]


@pytest.mark.parametrize("shape", [(1100, 37), (31, 2100)])
def test_lazy_equals_eager(shape):
    lazy = da.from_array(NOISE, (1, 50, 40))
    np.testing.assert_array_equal(resampled(lazy, shape).compute(), resampled(NOISE, shape))
    part = np.s_[1, 3:1090:2, 30:1500]
    labels = resample_labels(lazy, shape)[part].compute()
    np.testing.assert_array_equal(labels, resample_labels(NOISE, shape)[part])


def test_the_nearest_level_that_is_fine_enough_is_read():
    levels = [np.full((1, side, side), side, np.uint16) for side in (400, 100, 25)]
    image = replace(as_image(levels[0][0]), coarser_levels=tuple(levels[1:]))
    assert resample_image(image, (100, 100)).data is levels[1]
    for side, source in [(800, 400), (120, 400), (101, 100), (30, 100), (10, 25)]:
        assert (resample_image(image, (side, side)).data == source).all()


@pytest.mark.parametrize("shape", [(40, 30), (360, 270), (56, 126)])
def test_labels_take_the_value_under_their_centre(shape):
    expected = resize(NOISE, (2, *shape), order=0, anti_aliasing=False)
    np.testing.assert_array_equal(resample_labels(NOISE, shape), expected)


def test_huge_labels_are_made_on_demand():
    huge = resample_labels(NOISE[0], (120_000, 90_000))
    assert huge[77_500, 3_000].compute() == NOISE[0, 77, 3]
