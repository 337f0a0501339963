import numpy as np
import pytest
from equations import patch_codes
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import correlate
from textures import cells, texture

from mldcbp.core import regions, tiles
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import as_image
from mldcbp.features import measuring
from mldcbp.features.families.texture import Texture
from mldcbp.features.pyramid import folded_bins
from mldcbp.features.windows import WindowGrid

GREY, RGB = Texture(), Texture(channels=3, colour=True)
COLOURED = np.dstack([texture(name, (50, 60)) // 16 for name in ("fine", "coarse", "streaked")])


def image_counts(family, image):
    return measuring.measure_image([family], image)[0][0]


def of_colour(image):
    return image_counts(RGB, as_image(image, channel_axis=-1))


def of_regions(image, labels):
    measured = measuring.measure_regions([GREY], AnnotatedImage.of(as_image(image), labels), ((),))
    return measuring.collect([GREY], np.unique(labels[labels > 0]), measured)[0]


def assert_nearly_the_same(one, other):
    """A smoothed value within rounding error of a tie may fall either way."""
    assert abs(one - other).sum() < 1e-3 * other.sum()


def test_counts_follow_the_definition():
    image = texture("coarse", (30, 30))
    binomial = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256
    family, core = Texture(scales=(1, 2), orientation=True), np.s_[8:22, 8:22]
    expected = np.zeros(family.layout)
    for level, (step, plane) in enumerate(
        {1: image * 1.0, 2: correlate(image * 1.0, binomial)}.items()
    ):
        for row, column in np.ndindex(14, 14):
            patch = plane[8 + row - 2 * step :: step, 8 + column - 2 * step :: step][:5, :5]
            contrast = abs(patch[1:4, 1:4] - patch[2, 2]).sum()
            for encoder, code in enumerate(patch_codes(patch)):
                expected[level, :, 512 * encoder + code] += 1, contrast, contrast**2
    np.testing.assert_allclose(family.total(image[None], None, core), expected.ravel())


def test_folding_leaves_102_bins():
    assert folded_bins().max() + 1 == 102


@pytest.mark.parametrize(
    "change",
    [np.rot90, np.fliplr, lambda a: a.astype("u2") * 16 + 700, lambda a: a / 255],
    ids=["turn", "mirror", "gain and offset", "float"],
)
def test_turns_and_exposure_change_nothing(change):
    assert_nearly_the_same(of_colour(change(COLOURED)), of_colour(COLOURED))
    image, labels, _ = cells((1, 3), 21)
    moved = change(labels) if change in {np.rot90, np.fliplr} else labels
    assert_nearly_the_same(of_regions(change(image), moved), of_regions(image, labels))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_smoothing_keeps_flat_areas_flat(dtype):
    flat = np.full((40, 40, 3), (0.1, 1 / 3, 0.1000001), dtype)
    flat[::2, :, 0] = np.nextafter(flat[0, 0, 0], 1, dtype=dtype)
    counts = of_colour(flat).reshape(RGB.layout)
    assert np.flatnonzero(counts.any(axis=(0, 1))).tolist() == [folded_bins()[511]]


@given(st.integers(5, 44), st.sampled_from([0, 255, 1e9, np.nan]))
def test_nothing_outside_a_region_counts(diameter, outside):
    image, labels, _ = cells((2, 2), diameter + diameter % 2)
    labels[labels == 0] = 9
    changed = np.where(labels == 1, image, outside)
    assert (of_regions(changed, labels)[0] == of_regions(image * 1.0, labels)[0]).all()


@given(st.integers(7, 70), st.integers(7, 70))
def test_any_tiles_give_the_counts_of_the_whole(height, width):
    image, labels, _ = cells((1, 2), 44)
    whole = of_regions(image, labels), image_counts(GREY, as_image(image))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(regions, "cut", lambda *given: tiles.cut(*given, size=(height, width)))
        patch.setattr(measuring, "TILE_SIDE", width)
        np.testing.assert_allclose(of_regions(image, labels), whole[0], rtol=1e-6)
        np.testing.assert_allclose(image_counts(GREY, as_image(image)), whole[1], rtol=1e-6)


@given(st.integers(10, 60), st.integers(0, 5), st.integers(0, 5))
def test_a_window_does_not_depend_on_its_block(window, top, left):
    image, grid = texture("coarse", (110, 100))[None], WindowGrid((110, 100), window)
    everything, some = (
        np.s_[0 : grid.cells[0], 0 : grid.cells[1]],
        np.s_[top : top + 2, left : left + 2],
    )
    part = grid.pooled(GREY, image[:, *grid.needs(GREY, some).window], None, some)
    assert (part == grid.pooled(GREY, image, None, everything)[some]).all()
    at = np.array([(top, left), (top + 1, left + 1)])
    sparse = grid.pooled_at(GREY, image[:, *grid.needs(GREY, some).window], None, at)
    np.testing.assert_allclose(sparse, part[[0, 1], [0, 1]], rtol=1e-5)
