import tracemalloc
from itertools import product

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mldcbp.io.images.reading import read_image, read_labels
from mldcbp.io.images.writing import write_label_tiles, write_labels

NAMES = {1: "β-tubulin", 7: "<b>007</b>"}


@pytest.fixture(params=["map.tif", "map.zarr"])
def path(request, tmp_path):
    return tmp_path / request.param


def labels_of(*shape, dtype=np.uint16):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


def tiles_of(array, height, width):
    corners = product(range(0, array.shape[-2], height), range(0, array.shape[-1], width))
    for plane, (y, x) in product(np.ndindex(array.shape[:-2]), corners):
        index = (*plane, slice(y, y + height), slice(x, x + width))
        yield index, array[index]


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((70, 3), "u1"),
        ((70, 1), "u1"),
        ((3, 70, 9), ">i4"),
        ((2, 9, 1), "u2"),
        ((1, 4, 70, 9), "u8"),
        ((2, 2, 2, 5, 5), "i8"),
    ],
)
def test_labels_come_back_as_written(path, shape, dtype):
    labels = labels_of(*shape, dtype=dtype)
    labels.flat[0] = np.iinfo(dtype).max
    write_labels(labels, path, pixel_size=(0.3, 0.7), class_names=NAMES)
    file = read_image(path, lazy=True)
    assert (file.pixel_size, file.class_names) == ((0.3, 0.7), NAMES)
    for read in (file.data, read_labels(path, lazy=False)):
        assert_array_equal(np.asarray(read), labels.astype(dtype.lstrip(">")), strict=True)


def test_a_confidence_map_is_no_label_image(path):
    confidence = np.float32([[0.25, np.nan], [1, 0]])
    write_labels(confidence, path)
    assert read_image(path).class_names is None
    assert_array_equal(np.asarray(read_image(path).data), confidence, strict=True)


def test_dask_arrays_and_tiles_of_any_size(path):
    labels = labels_of(2, 150, 70)
    write_labels(dask.array.from_array(labels, chunks=(1, 90, 33)), path, axes="TYX")
    assert (read_image(path).axes, read_image(path).class_names) == ("TYX", {})
    assert_array_equal(np.asarray(read_labels(path)), labels)
    tiles = tiles_of(labels + 1, 41, 50)
    write_label_tiles(tiles, path, shape=labels.shape, dtype=np.uint8, overwrite=True)
    assert_array_equal(np.asarray(read_labels(path)), labels + 1)


def test_the_zarr_pyramid_invents_no_labels(tmp_path):
    labels = labels_of(2051, 40)
    write_labels(labels, tmp_path / "map.zarr")
    levels = read_image(tmp_path / "map.zarr", lazy=False).levels
    assert len(levels) == 3
    assert_array_equal(levels[2], labels[::4, ::4])


def test_memory_is_a_fraction_of_the_map(path):
    labels = np.broadcast_to(np.uint8(3), (40_000, 1024))
    write_labels(labels[:9], path)
    tracemalloc.start()
    write_labels(labels, path, overwrite=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < labels.size / 3


@pytest.mark.parametrize(
    "spoil", [lambda t: t[:-1], lambda t: t[::-1], lambda t: t + t[:1], lambda t: t[:1] + t[2:]]
)
def test_wrong_tiles_leave_the_old_file(path, spoil):
    labels = labels_of(20, 20)
    write_labels(labels, path)
    tiles = spoil(list(tiles_of(labels + 1, 10, 10)))
    with pytest.raises(ValueError, match="was not written"):
        write_label_tiles(tiles, path, shape=(20, 20), dtype="u2", overwrite=True)
    assert_array_equal(np.asarray(read_labels(path)), labels)
    assert list(path.parent.iterdir()) == [path]


def test_refusals(path):
    labels = labels_of(4, 4)
    with pytest.raises(ValueError, match="need more than uint8"):
        write_label_tiles(tiles_of(labels + 300, 4, 4), path, shape=(4, 4), dtype="u1")
    with pytest.raises(TypeError, match="float64"):
        write_labels(labels / 2, path)
    with pytest.raises(ValueError, match="rows and columns"):
        write_labels(labels[0], path)
    with pytest.raises(ValueError, match=r"\.tif or \.zarr"):
        write_labels(labels, path.with_suffix(".jpg"))
    write_labels(labels, path)
    with pytest.raises(FileExistsError):
        write_labels(labels, path)


def test_napari_opens_the_file(path):
    from napari.components import ViewerModel
    from npe2 import PluginManager

    PluginManager.instance().discover()
    labels = labels_of(3, 1100, 40)
    write_labels(labels, path, pixel_size=0.5, class_names=NAMES)
    (layer,) = ViewerModel().open(path, plugin="napari", layer_type="labels")
    assert_array_equal(np.asarray(layer.data[0] if layer.multiscale else layer.data), labels)
