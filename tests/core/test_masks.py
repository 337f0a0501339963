import dask.array
import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from mldcbp.core.image import as_image
from mldcbp.core.labels import label_objects
from mldcbp.io.images.reading import read_objects


@pytest.mark.parametrize("axes", ["YX", "TYX", "ZYX", "ZTYX"])
@pytest.mark.parametrize("seed", range(3))
def test_pieces_are_joined_across_tiles_and_depth(monkeypatch, axes, seed):
    monkeypatch.setattr("mldcbp.core.labels._SIDE", 8)
    mask = np.random.default_rng(seed).random((3, 2, 24, 17)[-len(axes) :]) < 0.2 + seed / 10
    touching = np.zeros((3,) * mask.ndim, bool)
    touching[(1,) * (mask.ndim - 2)] = True
    touching[tuple(slice(None) if axis == "Z" else 1 for axis in axes)] = True
    expected = ndimage.label(mask, touching)[0]
    assert_array_equal(label_objects(mask, axes=axes)[0], expected)
    labels, note = label_objects(dask.array.from_array(np.uint8(255) * mask, 13), axes=axes)
    assert_array_equal(labels.compute(), expected)
    assert not note


@pytest.mark.parametrize(
    ("row", "noted"),
    [
        ([1, 0, 1], True),
        ([65535, 0, 65535], True),
        ([1, 1], False),
        ([255, 0, 7], False),
        ([0], False),
    ],
)
def test_other_values_stay(row, noted):
    labels, note = label_objects(np.array([row]))
    assert (labels.tolist(), "2 pieces" in note) == ([row], noted)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_one_bit_file_is_black_and_white(tmp_path, name):
    PIL.Image.fromarray(np.array([[True, False, True]] * 2)).save(tmp_path / name)
    labels, _ = read_objects(tmp_path / name, like=as_image(np.zeros((2, 3))))
    assert labels.tolist() == [[1, 0, 2]] * 2
