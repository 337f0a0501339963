"""What a map shows, and that it does not depend on how the image is stored or exposed."""

from dataclasses import replace

import dask.array
import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt, gaussian_filter
from textures import mosaic, texture

from mldcbp import Outline, TextureClassifier, load_model
from mldcbp.classifier import mapper
from mldcbp.classifier.pixels import tiles as map_tiles
from mldcbp.core.image import as_image
from mldcbp.core.resampling import working_downsample
from mldcbp.core.smoothing import gaussian

IMAGE, TRUTH, SCRIBBLES = mosaic()


def rectangle(top, left, bottom, right, **names):
    corners = [[top, left], [top, right], [bottom, right], [bottom, left]]
    return Outline([np.array(corners) - 0.5], **names)


@pytest.fixture(scope="module")
def model():
    return TextureClassifier().fit_scribbles(IMAGE, SCRIBBLES, pixel_size=1)


def test_the_smoothing_is_a_gaussian():
    planes = np.random.default_rng(0).normal(size=(2, 9, 30)).astype(np.float32)
    expected = gaussian_filter(planes, (0, 2, 2), mode="nearest", truncate=3)
    np.testing.assert_allclose(gaussian(planes, 2), expected, atol=1e-6)


@pytest.mark.parametrize("first", range(20, 24))
def test_thin_lines_are_followed(first):
    image, strokes = texture("fine", (160, 200)) // 2 + 100, np.zeros((160, 200), np.uint8)
    lines = np.broadcast_to((np.arange(200) - first) % 40 < 3, image.shape)
    image[lines] -= 90
    strokes[10:70, first + 1] = strokes[90:150, first + 81] = 2
    strokes[10:70, first + 140] = strokes[90:150, first + 25] = 1
    found = TextureClassifier().fit_scribbles(image, strokes).predict_map(image)
    # Of a line's three pixels, one shares a point of the map with its neighbour.
    assert (found[lines] == 2).mean() > 0.6
    assert (found[:, first + 1 :: 40] == 2).mean() > 0.9
    assert (found[distance_transform_edt(~lines) > 2] == 1).mean() > 0.99


def test_pure_textures_stay_smooth(model):
    found = model.predict_map(mosaic(seed=1)[0])
    for middle in np.s_[:52, 76:116, 140:]:
        assert (found[:, middle] == TRUTH[:, middle]).all()
    assert model.feature_weights_["texture"] > 0.5


@pytest.mark.parametrize("noise", [0, 1])
def test_glass_is_clean_up_to_the_tissue(noise):
    random = np.random.default_rng(0)
    glass = np.pad(0 * TRUTH, ((0, 250), (0, 0)), constant_values=1).astype(bool)
    grey = np.where(
        glass, 240 + random.normal(0, noise, glass.shape), np.resize(IMAGE, glass.shape)
    )
    image = np.stack([grey, np.where(glass, grey, 0.6 * grey), grey], axis=-1).astype(np.uint8)
    strokes = np.pad(SCRIBBLES, ((0, 250), (0, 0)))
    strokes[400, 40:150] = 4
    model = TextureClassifier(channel_axis=-1).fit_scribbles(image, strokes, background=4)
    found = model.predict_map(image)
    assert (found[len(IMAGE) + 4 :] == 4).all()
    assert (found[: len(IMAGE) - 8] != 4).all()
    areas = model.mapper(as_image(image, channel_axis=-1)).whole().areas()
    assert areas["pixels"].tolist() == np.bincount(found.ravel())[1:].tolist()
    np.testing.assert_allclose(areas["share"], [1 / 3, 1 / 3, 1 / 3, np.nan], atol=0.03)


@pytest.mark.parametrize("noise", [0, 3])
def test_plain_areas_are_told_apart_by_their_brightness(noise):
    image = 50 * TRUTH + np.random.default_rng(0).normal(0, noise, TRUTH.shape)
    found = TextureClassifier().fit_scribbles(image, SCRIBBLES).predict_map(image)
    for middle in np.s_[:58, 76:116, 134:]:
        assert (found[:, middle] == TRUTH[:, middle]).all()


def test_gain_and_offset_change_nothing(model):
    bright, expected = IMAGE.astype(np.uint16) * 37 + 5000, model.predict_map(IMAGE)
    assert (model.predict_map(bright) == expected).mean() > 0.9999
    assert (model.predict_map(IMAGE / 255) == expected).mean() > 0.9999
    retrained = TextureClassifier().fit_scribbles(bright, SCRIBBLES)
    assert (retrained.predict_map(IMAGE) == expected).mean() > 0.999


@pytest.mark.parametrize(("preset", "window"), [("default", 40), ("default", 18), ("paper", 24)])
def test_tiles_and_previews_equal_the_whole(preset, window, monkeypatch):
    image = np.tile(IMAGE, (3, 3))[:451, :523]
    model = TextureClassifier(preset).fit_scribbles(IMAGE, SCRIBBLES, window=window)
    labels, confidence = model.predict_map(image, return_confidence=True)
    box = np.s_[201:277, 223:330]
    part = model.mapper(as_image(image)).preview((), box)
    assert np.isclose(part[1], confidence[box], atol=1e-4).mean() > 0.995
    monkeypatch.setattr(map_tiles, "_MOST_VALUES", 2**19)
    tiled = model.predict_map(dask.array.from_array(image, 100), return_confidence=True)
    tiled = dask.array.compute(*tiled)
    assert np.isclose(tiled[1], confidence, atol=1e-4).mean() > 0.9995
    assert (tiled[0] == labels).mean() > 0.9999


def test_a_wider_window_smooths_over_a_narrow_band(model):
    image = texture("fine", (160, 160))
    image[:, 72:88] = texture("coarse", (160, 16))
    narrow, wide = ((model.predict_map(image, window=n) == 2).sum() for n in (24, 200))
    assert narrow > 160 > wide


def test_another_pixel_size_comes_back_on_its_own_grid(model, monkeypatch):
    fine = as_image(IMAGE.repeat(2, 0).repeat(2, 1), pixel_size=0.5)
    expected = model.predict_map(IMAGE).repeat(2, 0).repeat(2, 1)
    assert (model.predict_map(fine) == expected).mean() > 0.9999
    odd = as_image(fine.data[0, :333, :371], pixel_size=0.5)
    areas = model.mapper(odd).whole().areas()
    assert areas["pixels"].tolist() == np.bincount(model.predict_map(odd).ravel())[1:].tolist()
    assert (areas["area_um2"] == areas["pixels"] / 4).all()
    assert set(areas["note"]) == {"resampled to 1 µm per pixel"}
    monkeypatch.setattr(map_tiles, "_MOST_VALUES", 2**17)
    for image in (odd, as_image(IMAGE[::3, ::3], pixel_size=3)):
        lazy = model.predict_map(replace(image, data=dask.array.from_array(image.data, 50)))
        assert lazy.numblocks == (2, 2)
        np.testing.assert_array_equal(lazy, model.predict_map(image))


def test_a_model_remembers_its_working_resolution_and_background(tmp_path):
    image, strokes = (array.repeat(3, 0).repeat(3, 1) for array in (IMAGE, SCRIBBLES))
    strokes[:, np.arange(strokes.shape[1]) % 3 != 0] = 0  # between the working pixels' centres
    model = TextureClassifier().fit_scribbles(image, strokes, downsample=3, background=[2])
    model.save(tmp_path / "map.mldcbp")
    loaded = load_model(tmp_path / "map.mldcbp")
    assert loaded.mapper(as_image(image)).shape == IMAGE.shape
    assert loaded.background_ == [2]
    np.testing.assert_array_equal(loaded.predict_map(image), model.predict_map(image))
    assert (loaded.predict_map(image)[::3, ::3] == TRUTH).mean() > 0.95


def test_a_slide_is_read_only_near_its_strokes_and_in_a_sample():
    reads = []

    def level(side):
        def read(block_id):
            reads.append(side)
            return np.tile(texture("fine" if block_id[2] % 2 else "coarse", (64, 64)), (1, 4, 4))

        return dask.array.map_blocks(
            read, chunks=((1,), *[(256,) * (side // 256)] * 2), meta=np.empty((0, 0, 0), np.uint8)
        )

    slide = replace(as_image(level(2**15)[0]), coarser_levels=(level(2**13), level(2**9)))
    assert working_downsample(slide) == 4
    assert working_downsample(replace(slide, coarser_levels=())) == 1
    strokes = [
        rectangle(9000, 400, 9300, 420, class_name="coarse"),
        rectangle(30_000, 1500, 30_300, 1520, class_name="fine"),
    ]
    model = TextureClassifier().fit_scribbles(slide, strokes)
    assert reads.count(2**13) < 32**2 / 4
    labels, _ = model.mapper(slide).preview((), np.s_[4000:4010, 512:1024])
    assert model.classes_[labels[0, [128, 384]] - 1].tolist() == ["coarse", "fine"]


@pytest.mark.parametrize("compressed", [False, True])
def test_regions_confine_a_map_and_may_overlap(model, monkeypatch, compressed):
    monkeypatch.setattr(mapper, "COMPRESSED_PIXELS", 0 if compressed else 2**25)
    whole, boxes = model.predict_map(IMAGE), [np.s_[10:50, 20:100], np.s_[30:90, 80:180]]
    regions = [rectangle(10, 20, 50, 100, name="left"), rectangle(30, 80, 90, 180, name="right")]
    expected = np.zeros_like(whole)
    for box in boxes:
        expected[box] = whole[box]
    np.testing.assert_array_equal(model.predict_map(IMAGE, regions=regions), expected)
    areas = model.mapper(as_image(IMAGE)).whole(regions=regions).areas()
    for name, box in zip(("left", "right"), boxes, strict=True):
        own = areas[areas["region_name"] == name]
        assert own["pixels"].tolist() == np.bincount(whole[box].ravel(), minlength=4)[1:].tolist()
        assert own["share"].sum() == pytest.approx(1)
    by_label = model.mapper(as_image(IMAGE)).whole(regions=TRUTH * 7).areas()
    assert by_label.groupby("region")["pixels"].sum().to_dict() == dict.fromkeys(
        (7, 14, 21), 192 * 64
    )


def test_the_least_area_is_in_square_micrometres(model):
    image = texture("fine", (160, 160))
    image[50:100, 50:100] = texture("coarse", (50, 50))
    fine = as_image(image.repeat(2, 0).repeat(2, 1), pixel_size=0.5)
    assert (model.predict_map(fine, min_area=1200) == 2).any()
    assert (model.predict_map(fine, min_area=4000) == 1).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.predict_map(IMAGE, min_area=-1), "0 or more"),
        (lambda m: m.predict_map(IMAGE, regions=0 * TRUTH), "None of the regions"),
        (lambda m: replace(m).fit_scribbles(IMAGE, SCRIBBLES, background="x"), "are 1, 2, 3"),
        (lambda m: replace(m).fit_scribbles(IMAGE, SCRIBBLES, downsample=0.5), "1 or more"),
        (lambda m: replace(m).fit_scribbles(IMAGE, [rectangle(0, 0, 9, 9)]), "has a class"),
    ],
)
def test_refusals_name_the_cure(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)
