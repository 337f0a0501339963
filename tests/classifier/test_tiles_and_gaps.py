"""A tile is mapped as it is in its slide, and what was never scanned is not mapped."""

import dask.array
import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from textures import mosaic, texture

import mldcbp
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import Image, as_image
from mldcbp.features.filters import Neighbourhood, against, filter_bank, filter_layout
from mldcbp.results.scores import cross_validate


@pytest.fixture(scope="module")
def slide():
    shape, random = (192, 256), np.random.default_rng(0)
    tissues = (
        np.multiply(colour, 0.6 + 0.4 * texture(name, shape)[..., None] / 255)
        for name, colour in (("fine", (150, 80, 170)), ("coarse", (240, 150, 190)))
    )
    return np.vstack([*tissues, random.normal(240, 1, (*shape, 3))]).astype(np.uint8)


@pytest.fixture(scope="module")
def model(slide, tmp_path_factory):
    strokes = np.zeros(slide.shape[:2], np.uint8)
    strokes[96::192, np.r_[20:110, 146:236]] = [[1], [2], [3]]
    path = tmp_path_factory.mktemp("model") / "tissue.mldcbp"
    mldcbp.TextureClassifier(channel_axis=-1).fit_scribbles(slide, strokes).save(path)
    return mldcbp.load_model(path)


@pytest.mark.parametrize("value", [1, 2, 3])
def test_a_tile_of_one_class_keeps_it(model, slide, value):
    assert (model.predict_map(slide[192 * value - 160 : 192 * value - 32, :128]) == value).all()


@pytest.mark.parametrize("gain", [0.5, 0.8, 1.5, 16])
def test_the_gain_of_an_image_that_was_not_painted_drops_out(model, slide, gain):
    other = slide[::-1, ::-1]
    assert (model.predict_map(other * float(gain)) == model.predict_map(other)).mean() > 0.999
    assert not model.level_channels_


def painted_apart(*planes):
    """A model for which each class is painted in an image of its own."""
    strokes = np.zeros(planes[0].shape, np.uint8)
    strokes[20:170, 60] = strokes[100, 60:230] = 1
    painted = [AnnotatedImage.of(Image(p[None]), strokes * n) for n, p in enumerate(planes, 1)]
    model = mldcbp.TextureClassifier()
    examples = model.measure(painted, 40)
    return model.fit_examples(examples), examples


def test_a_control_and_a_treated_image_may_differ_in_brightness_alone():
    dim = texture("fine", (384, 256)).astype(float)
    model, examples = painted_apart(dim[:192], dim[192:] + 60)
    assert (model.predict_map(dim[::-1]) == 1).mean() > 0.98
    assert (model.predict_map(dim[::-1] + 60) == 2).mean() > 0.98
    assert model.level_channels_ == ["channel 1"]
    assert (model.predict_examples(examples).winners + 1 == examples.classes).mean() > 0.98


def test_strokes_may_lie_on_images_of_any_sizes_and_the_score_says_if_classes_share_none():
    fine, coarse = texture("fine", (96, 128)), texture("coarse", (128, 96))
    strokes = [np.zeros(image.shape, int) for image in (fine, coarse)]
    for value, painted in enumerate(strokes, 1):
        painted[[30, 70], 20:80] = value
    model = mldcbp.TextureClassifier().fit_scribbles([fine, coarse], strokes)
    assert (model.predict_map(texture("coarse", (96, 96), seed=5)) == 2).mean() > 0.95
    apart = [
        AnnotatedImage.of(as_image(i), s) for i, s in zip((fine, coarse), strokes, strict=True)
    ]
    assert "of their own" in cross_validate(model, model.measure(apart, 40)).warning
    together = AnnotatedImage.of(
        as_image(np.hstack([fine, coarse.T])), np.hstack([strokes[0], strokes[1].T])
    )
    assert not cross_validate(model, model.measure([together], 40)).warning


def test_the_exposure_of_an_image_does_not_become_its_class_where_texture_tells():
    fine, coarse = (texture(name, (384, 256)).astype(float) for name in ("fine", "coarse"))
    model, _ = painted_apart(fine[:192], 4 * coarse[:192])
    assert (model.predict_map(4 * fine[192:]) == 1).mean() > 0.95
    assert (model.predict_map(coarse[192:]) == 2).mean() > 0.95


@pytest.mark.parametrize("colour", [False, True])
def test_filters_move_to_another_neighbourhood_as_if_they_were_taken_in_it(slide, colour):
    planes = np.moveaxis(slide[150:230], -1, 0).astype(np.float32)
    greys = 1 if colour else 3
    old = np.array([[150, 90, 170], [30, 20, 25]])[:, :greys]
    new = np.array([[200, 80, 100], [60, 50, 30]])[:, :greys]
    before, after = (
        filter_bank(planes, colour, Neighbourhood(*one[..., None, None]), 0).reshape(-1, 80 * 256).T
        for one in (old, new)
    )
    places = (Neighbourhood(*one[:, None]) for one in (old, new))
    np.testing.assert_allclose(against(before, filter_layout(3, colour), *places), after, atol=0.02)


@pytest.mark.parametrize("row", [410, 560], ids=["near", "far"])
def test_glass_is_known_everywhere_wherever_it_was_painted(slide, row):
    strokes = np.zeros(slide.shape[:2], np.uint8)
    strokes[[96, 288, row], 20:236] = [[1], [2], [3]]
    model = mldcbp.TextureClassifier(channel_axis=-1).fit_scribbles(slide, strokes)
    assert (model.predict_map(slide)[392:] == 3).mean() > 0.99


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", ["alpha.png", "alpha.tif", "gaps.tif"])
def test_unscanned_parts_have_no_class(model, slide, tmp_path, name, lazy):
    rgba = np.pad(
        np.dstack([slide, np.full(slide.shape[:2], 255, "u1")]), [(0, 128), (0, 0), (0, 0)]
    )
    if name == "gaps.tif":
        corners = ((row, column) for row in range(0, 704, 64) for column in range(0, 256, 64))
        tiles = (slide[r : r + 64, c : c + 64] if r < 576 else None for r, c in corners)
        options = {"tile": (64, 64), "photometric": "rgb", "compression": "zlib"}
        tifffile.imwrite(tmp_path / name, tiles, shape=(704, 256, 3), dtype="u1", **options)
    else:
        iio.imwrite(tmp_path / name, rgba)
    found = np.asarray(model.predict_map(mldcbp.read_image(tmp_path / name, lazy=lazy).image))
    assert not found[576:].any()
    assert (found[:576] == model.predict_map(slide)).mean() > 0.99


def test_neighbouring_planes_count_only_where_voxels_are_near_cubes():
    image, truth, scribbles = mosaic()
    model = mldcbp.TextureClassifier().fit_scribbles(image, scribbles, pixel_size=1)
    stack = np.stack([image, image, image[:, ::-1], image, image])[:, None]

    def middle(spacing, data=stack):
        volume = Image(data, (1.0, 1.0), plane_axes="Z", z_spacing=spacing)
        return np.asarray(model.predict_map(volume))[2]

    assert (middle(10) == model.predict_map(image[:, ::-1])).all()
    assert (middle(1) == truth).mean() > 0.9
    assert (middle(1, dask.array.from_array(stack)) == middle(1)).mean() > 0.999
