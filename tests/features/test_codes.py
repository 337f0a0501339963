import subprocess
import sys

import dask.array
import imageio.v3 as iio
import numpy as np
import pytest
from equations import count, slow_codes
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import mldcbp

SHAPES = array_shapes(min_dims=2, max_dims=2, min_side=5, max_side=9)
NOISE = np.random.default_rng(0).integers(0, 256, (40, 53), np.uint8)
TIED = NOISE // 86  # three grey levels, so that many comparisons are ties


def test_worked_example():
    patch = [
        [206, 214, 223, 228, 217],
        [191, 209, 206, 203, 220],
        [180, 203, 203, 208, 222],
        [197, 197, 197, 213, 215],
        [187, 198, 198, 204, 223],
    ]
    codes = mldcbp.codes(np.array(patch, np.uint8))
    assert codes.dtype == np.uint16
    assert codes[:, 2, 2].tolist() == [77, 89]
    assert np.count_nonzero(codes == mldcbp.NO_CODE) == 48


def test_reference_histogram(data):
    image = iio.imread(data / "brodatz/grass/grass_00.png")
    assert (mldcbp.histogram(image) == np.loadtxt(data / "expected/grass_00_histogram.txt")).all()


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
@given(st.data())
def test_integers_follow_the_equations_over_their_whole_range(dtype, drawn):
    image = drawn.draw(arrays(dtype, SHAPES))
    expected = slow_codes(image)
    assert (mldcbp.codes(image) == expected).all()
    assert (mldcbp.histogram(image) == count(expected)).all()


def test_the_widest_integers_keep_their_last_bit():
    assert (mldcbp.codes(TIED.astype("u8") + np.uint64(2**64 - 3)) == slow_codes(TIED)).all()


@pytest.mark.parametrize("value", [0.1, 1 / 3, 7, 65535, np.float32(0.1), -1e308, 1e-300, True])
def test_flat_images_are_511(value):
    assert (mldcbp.codes(np.full((7, 8), value))[:, 2:-2, 2:-2] == 511).all()


@pytest.mark.parametrize("image", [NOISE, TIED, TIED + 250])
@pytest.mark.parametrize(
    "change",
    [
        lambda a: a.astype("u2") * 257,
        lambda a: a.astype("i4") + 1000,
        lambda a: a / 255,
        lambda a: (a / 255).astype("f4"),
        lambda a: ((a + 65000.0) / 65535).astype("f4"),
        lambda a: (a - 251.0) * 0.1,
        lambda a: a.astype("f2"),
        lambda a: a.astype(">u2"),
        lambda a: a.astype(np.longdouble),
        lambda a: np.asfortranarray(a),
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: np.broadcast_to(a, a.shape),
        lambda a: a.tolist(),
    ],
)
def test_type_layout_gain_and_offset_change_no_code(image, change):
    assert (mldcbp.codes(change(image)) == mldcbp.codes(image)).all()


def test_a_huge_float_spoils_no_comparison_that_it_is_not_in():
    image = NOISE[:9, :9].astype("f4")
    image[4, 4] = 1e30
    assert (mldcbp.codes(image) == slow_codes(image)).all()


@pytest.mark.parametrize("missing", [np.nan, np.inf, np.ma.masked])
def test_missing_pixels_take_only_the_codes_that_they_reach(missing):
    image = np.ma.array(NOISE, float) if missing is np.ma.masked else NOISE.astype(float)
    image[10, 20] = missing
    expected = mldcbp.codes(NOISE)
    expected[:, 8:13, 18:23] = mldcbp.NO_CODE
    assert (mldcbp.codes(image) == expected).all()
    assert (mldcbp.histogram(image) == count(expected)).all()


def test_stacks_go_plane_by_plane():
    stack = np.random.default_rng(1).integers(0, 9, (2, 3, 8, 9))
    codes = mldcbp.codes(stack)
    assert all((codes[:, t, z] == slow_codes(stack[t, z])).all() for t, z in np.ndindex(2, 3))
    assert (mldcbp.histogram(stack) == count(codes)).all()


def test_colour_is_rec_601_and_alpha_is_ignored():
    rgba = np.random.default_rng(2).integers(0, 3, (12, 14, 4), np.uint8)
    rgba[..., 3] = 255
    expected = slow_codes(rgba[..., :3] @ [299, 587, 114])
    assert (mldcbp.codes(rgba, channel_axis=-1) == expected).all()
    assert (mldcbp.codes(np.moveaxis(rgba[..., :3], 2, 0), channel_axis=0) == expected).all()


def test_a_mask_counts_centres():
    mask = NOISE > 200
    assert (mldcbp.histogram(NOISE, mask) == count(slow_codes(NOISE), mask)).all()


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "f4", "f8"])
def test_counting_as_it_encodes_equals_counting_afterwards(dtype):
    image = np.random.default_rng(4).integers(0, 5, (200, 203)).astype(dtype)
    assert (mldcbp.histogram(image) == count(mldcbp.codes(image))).all()


@pytest.mark.parametrize("threads", ["1", "3"])
def test_bands_join_exactly(threads, monkeypatch):
    monkeypatch.setenv("MLDCBP_THREADS", threads)
    image = np.random.default_rng(3).integers(0, 9, (2200, 1100), np.uint8)
    whole = mldcbp.get_descriptor("MLD-CBP").encode(image, None)
    assert (mldcbp.codes(image) == whole).all()
    assert (mldcbp.histogram(image) == count(whole)).all()


@given(st.tuples(st.integers(1, 2), st.integers(1, 14), st.integers(1, 14)))
def test_any_chunks_give_the_codes_of_the_whole(chunks):
    stack = np.stack([NOISE[:13, :11], TIED[:13, :11]])
    lazy = mldcbp.codes(dask.array.from_array(stack, chunks))
    assert isinstance(lazy, dask.array.Array)
    assert (lazy.compute(scheduler="synchronous") == mldcbp.codes(stack)).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: mldcbp.codes(NOISE[:4]), "5×5"),
        (lambda: mldcbp.codes(NOISE[0]), "rows and columns"),
        (lambda: mldcbp.codes(np.zeros((9, 9, 3))), "channel_axis=-1"),
        (lambda: mldcbp.codes(NOISE * 1j), "real numbers"),
        (lambda: mldcbp.codes(NOISE, descriptor="nope"), "no descriptor"),
        (lambda: mldcbp.histogram(NOISE, NOISE > 300), "mask is empty"),
        (lambda: mldcbp.histogram(NOISE, NOISE.T), "shape of the mask"),
        (lambda: mldcbp.histogram(NOISE * np.nan), "missing pixel"),
    ],
)
def test_refusals_name_the_cause(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()


def test_the_array_api_loads_neither_napari_nor_qt():
    script = (
        "import sys, mldcbp; mldcbp.codes, mldcbp.TextureClassifier, mldcbp.load_dataset;"
        "print([m for m in ('napari', 'qtpy', 'PyQt6', 'PySide6') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
