"""What every registered descriptor promises."""

import dataclasses
import json
import pickle
from itertools import pairwise, product

import dask.array as da
import numpy as np
import pytest
from descriptors.samples import candidate_settings, encode, patchwork
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from textures import image_set

import mldcbp
from mldcbp.descriptors import REGISTRY, get_descriptor, grey_levels, windows

IMAGE = patchwork()
GAPS = np.zeros(IMAGE.shape, bool)
GAPS[0, 0] = GAPS[14, 20] = GAPS[26:, :3] = True
WITH_NAN = np.where(GAPS, np.nan, IMAGE)
MASKED = np.ma.array(np.where(GAPS, 60_000, IMAGE.astype(np.uint16)), mask=GAPS)
PLANES = {
    "uint8": IMAGE,
    "fractions": np.random.default_rng(1).normal(size=IMAGE.shape),
    "NaN": WITH_NAN,
    "masked": MASKED,
}

each_plane = pytest.mark.parametrize("plane", PLANES.values(), ids=PLANES)


@pytest.fixture(params=REGISTRY)
def descriptor(request):
    return get_descriptor(request.param)


def inner(codes, reach):
    return codes[:, reach:-reach, reach:-reach]


def in_range(descriptor, codes):
    return (inner(codes, descriptor.reach).max(axis=(1, 2)) < descriptor.bins).all()


def test_only_the_border_has_no_code(descriptor):
    codes = encode(descriptor, IMAGE)
    assert codes.dtype == np.uint16
    assert codes.shape == (len(descriptor.bins), *IMAGE.shape)
    assert in_range(descriptor, codes)
    inner(codes, descriptor.reach)[:] = descriptor.no_code
    assert (codes == descriptor.no_code).all()


def test_every_dtype_gives_the_same_codes(descriptor):
    image = patchwork(127)
    expected = encode(descriptor, image)
    for dtype in ["i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "g", ">u2", ">f8"]:
        assert_array_equal(encode(descriptor, image.astype(dtype)), expected, dtype)


def test_a_boolean_image_is_black_and_white(descriptor):
    image = IMAGE > 127
    assert_array_equal(encode(descriptor, image), encode(descriptor, image * np.uint8(255)))


@pytest.mark.parametrize("brightest", [255, 100, 12])
def test_rescaling_to_another_bit_depth_keeps_the_codes(descriptor, brightest):
    image = patchwork(brightest)
    expected = encode(descriptor, image)
    for scaled in image * np.uint16(257), image / 255, image / np.float32(255), image * 1.0:
        assert_array_equal(encode(descriptor, scaled), expected, str(scaled.dtype))


def test_extreme_values_give_valid_codes(descriptor):
    signed = IMAGE / 128 - 1
    wide = IMAGE.astype(np.uint64) << 56
    for image in signed * np.finfo(float).max, signed * 1e-320, wide, wide.view(np.int64):
        assert in_range(descriptor, encode(descriptor, image))


def test_memory_layout_does_not_matter_and_the_image_is_untouched(descriptor):
    image = IMAGE.astype(float)
    read_only = image.copy()
    read_only.flags.writeable = False
    strided, reversed_rows = image.repeat(2, axis=1)[:, ::2], image[::-1].copy()[::-1]
    for layout in image, np.asfortranarray(image), strided, reversed_rows, read_only:
        assert_array_equal(encode(descriptor, layout), encode(descriptor, IMAGE))
        assert_array_equal(layout, IMAGE)


def test_a_missing_pixel_voids_the_windows_that_hold_it(descriptor):
    reach, survey = descriptor.reach, descriptor.survey(WITH_NAN)
    expected = descriptor.encode(IMAGE, survey)
    for row, column in np.argwhere(GAPS):
        rows, columns = (slice(max(0, at - reach), at + reach + 1) for at in (row, column))
        expected[:, rows, columns] = descriptor.no_code
    for image in WITH_NAN, MASKED, np.where(GAPS, -np.inf, IMAGE):
        assert_array_equal(encode(descriptor, image), expected)


def test_an_image_of_missing_pixels_has_no_codes(descriptor):
    assert (encode(descriptor, np.full((12, 12), np.nan)) == descriptor.no_code).all()


@pytest.mark.parametrize("value", [0, 0.1, 1 / 3, 77.7, 255, 4095.3, 1e12 / 7])
def test_a_flat_image_has_the_code_of_a_flat_8_bit_image(descriptor, value):
    expected = encode(descriptor, np.full((11, 40), 100 if value else 0, np.uint8))
    assert not np.ptp(inner(expected, descriptor.reach), axis=(1, 2)).any()
    for dtype in np.float32, np.float64:
        assert_array_equal(encode(descriptor, np.full((11, 40), value, dtype)), expected)


def test_tiny_images(descriptor):
    side = 2 * descriptor.reach + 1
    for height, width in product([0, 1, side - 1, side], repeat=2):
        image, coded = IMAGE[:height, :width], height == width == side
        codes = encode(descriptor, image)
        assert codes.shape[1:] == image.shape
        assert (codes != descriptor.no_code).sum() == coded * len(codes)
        assert descriptor.count(image, descriptor.survey(image)).sum() == coded * len(codes)


@each_plane
def test_count_is_the_histogram_of_the_codes(descriptor, plane, monkeypatch):
    monkeypatch.setattr(windows, "_PIXELS_PER_BAND", 1)
    tall = plane[np.arange(150) % len(plane)]
    counts = descriptor.count(tall, descriptor.survey(tall))
    expected = [
        np.bincount(codes[codes != descriptor.no_code], minlength=bins)
        for codes, bins in zip(encode(descriptor, tall), descriptor.bins, strict=True)
    ]
    assert counts.dtype == np.int64
    assert_array_equal(counts, np.concatenate(expected))


@each_plane
def test_tiles_with_a_halo_equal_the_whole(descriptor, plane):
    survey, halo = descriptor.survey(plane), 2 * descriptor.reach
    whole = descriptor.encode(plane, survey)
    for (top, bottom), (left, right) in product(pairwise([0, 1, 13, 30]), pairwise([0, 9, 37])):
        tile = np.s_[..., top : bottom + halo, left : right + halo]
        codes = descriptor.encode(plane[tile], survey)
        assert_array_equal(inner(codes, descriptor.reach), inner(whole[tile], descriptor.reach))


@each_plane
def test_a_survey_is_the_same_in_chunks_and_after_pickling(descriptor, plane, monkeypatch):
    expected = descriptor.survey(plane)
    monkeypatch.setattr(grey_levels, "_TILE_SIDE", 16)
    survey = descriptor.survey(da.from_array(plane, chunks=(14, 17)))
    assert pickle.loads(pickle.dumps(survey)) == expected


def test_parameters_survive_json(descriptor):
    for setting in candidate_settings(descriptor):
        original = dataclasses.replace(descriptor, **setting)
        parameters = json.loads(json.dumps(dataclasses.asdict(original)))
        assert get_descriptor(descriptor.name, **parameters) == original


@pytest.mark.parametrize("value", [-1, float("nan"), float("inf"), "3", True])
def test_a_bad_parameter_is_named(descriptor, value):
    fields = [field.name for field in dataclasses.fields(descriptor)]
    assert set(descriptor.candidates) <= set(fields)
    for field in fields:
        with pytest.raises(ValueError, match=f"{field} of {descriptor.name} must be"):
            dataclasses.replace(descriptor, **{field: value})


def test_it_is_cited(descriptor):
    assert descriptor.citation


def test_it_classifies_and_a_saved_model_predicts_the_same(descriptor, tmp_path):
    descriptor = dataclasses.replace(descriptor, **candidate_settings(descriptor)[0])
    model = mldcbp.TextureClassifier(preset="paper", descriptor=descriptor).fit(*image_set())
    images, classes = image_set(seed=1)
    assert model.score(images, classes) > 0.9

    model.save(tmp_path / "model.mldcbp")
    loaded = mldcbp.load_model(tmp_path / "model.mldcbp")
    assert loaded.input_spec_.families[0].descriptor == descriptor
    assert_frame_equal(loaded.predict_images(images), model.predict_images(images))


@pytest.mark.parametrize("plane", [IMAGE, WITH_NAN], ids=["uint8", "NaN"])
def test_the_public_functions_give_the_same_in_chunks(descriptor, plane):
    plane = np.tile(plane, 57)  # wide enough to be counted in several tiles
    labels = np.add.outer(np.arange(30) // 11 * 3, np.arange(plane.shape[1]) // 800)

    def describe(image):
        return (
            mldcbp.codes(image, descriptor=descriptor.name),
            mldcbp.histogram(image, descriptor=descriptor.name),
            mldcbp.region_histograms(image, labels, descriptor=descriptor.name),
        )

    in_memory = describe(plane)
    in_chunks = describe(da.from_array(plane, chunks=(14, 701)))
    for chunked, whole in zip(in_chunks, in_memory, strict=True):
        assert_array_equal(chunked, whole)
