"""Codes at other scales and above the noise, what makes a code, and the evidence for a class."""

import dask.array
import numpy as np
import pytest
from scipy.ndimage import convolve1d
from textures import cells, texture

import mldcbp
from mldcbp.core.image import as_image
from mldcbp.features.codes import ScaledCodes
from mldcbp.features.patterns import balance, explain_pixel


def test_a_coarse_code_is_the_papers_code_of_every_other_smoothed_pixel():
    smooth = image = np.random.default_rng(0).integers(0, 256, (40, 40)).astype(float)
    for axis in (0, 1, 0, 1):
        smooth = convolve1d(smooth, np.array([1, 2, 1]) / 4, axis)
    found, expected = mldcbp.codes(image, scale=2), mldcbp.codes(smooth[::2, ::2])
    assert (found[:, 6:-6:2, 6:-6:2] == expected[:, 3:-3, 3:-3]).mean() > 0.99
    lazy = mldcbp.codes(dask.array.from_array(image, 20), scale=2)
    np.testing.assert_array_equal(lazy, found)


@pytest.mark.parametrize("scale", [1, 4])
def test_a_pixels_comparisons_make_its_code(scale):
    image = np.random.default_rng(1).random((40, 40))
    for encoder, row in np.ndindex(2, 5):
        found = explain_pixel(
            as_image(image), image.shape, np.array([15 + row, 20]), encoder, scale
        )
        bits = "".join(str(int(test.value >= test.mean)) for test in found.comparisons)
        assert int(bits, 2) == found.code == mldcbp.codes(image, scale=scale)[encoder, 15 + row, 20]


def test_the_legend_is_true_of_a_bright_and_a_dark_middle():
    rows, columns = np.indices((5, 5)) - 2
    hill = -(rows**2 + columns**2)
    found = [
        balance(mldcbp.codes(np.exp(hill / 2) * sign)[:, 2, 2].astype(int)) for sign in (1, -1)
    ]
    assert np.sign(found).tolist() == [[1, 1], [-1, -1]]


def test_background_noise_gets_no_code_and_a_texture_keeps_its_own():
    quiet = ScaledCodes(above_noise=True)
    image = np.random.default_rng(0).normal(128, 2, (96, 192))
    image[:, 96:] = texture("coarse", (96, 96))
    has_code = mldcbp.codes(image, descriptor=quiet)[0, 8:-8] != mldcbp.NO_CODE
    assert has_code[:, :90].mean() < 0.02 and has_code[:, 100:-8].mean() > 0.9
    grain = mldcbp.codes(texture("fine", (96, 96)), descriptor=quiet)[0, 8:-8, 8:-8]
    assert (grain != mldcbp.NO_CODE).mean() > 0.8


@pytest.mark.parametrize("wrap", [np.asarray, lambda pixels: dask.array.from_array(pixels, 64)])
def test_the_evidence_has_the_right_sign_in_an_unseen_image(viewer, space, wrap):
    image, labels, classes = cells()
    layers = viewer.add_image(image), viewer.add_labels(labels)
    space.annotate(*layers, {n: classes[n] for n in range(1, 7)})
    halves = np.hstack([texture(name, (128, 128), seed=9) for name in ("streaked", "coarse")])
    unseen = viewer.add_image(wrap(halves))
    values = np.asarray(space.evidence_map(unseen, "streaked", "coarse").data)
    assert ((values > 0) == (np.arange(256) < 128)).mean() > 0.95
    space.add_class("rare")
    with pytest.raises(ValueError, match="'rare' has no examples"):
        space.evidence_map(unseen, "coarse", "rare")


def test_the_evidence_of_cells_is_not_drowned_by_the_ground_around_them(viewer, space):
    rows, columns = np.indices((160, 320))
    labels = (rows % 32 < 10) * (columns % 32 < 24) * (rows // 32 * 10 + columns // 32 + 1)
    ground, coarse, streaked = (
        texture(name, labels.shape, seed) for seed, name in enumerate(["coarse"] * 2 + ["streaked"])
    )
    image = np.select([labels == 0, labels % 2 == 0], [ground, coarse], streaked)
    layers = viewer.add_image(image), viewer.add_labels(labels)
    space.annotate(*layers, {n: "streaked" if n % 2 else "coarse" for n in range(11, 31)})
    values = space.evidence_map(layers[0], "streaked", "coarse").data
    assert not values[labels == 0].any()
    assert np.mean([(values[labels == n].mean() > 0) == n % 2 for n in range(31, 51)]) >= 0.9
