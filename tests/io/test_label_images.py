import tracemalloc
from itertools import product

import dask.array
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

from mldcbp.core.image import Image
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


def stack(axes, *planes):
    labels = labels_of(*planes, 100, 100, dtype=np.uint8)
    place = {"plane_axes": axes, "z_spacing": 2.0, "origin": (4.0, 10.0, -3.0)}
    return labels, Image(labels[..., None, :, :], (0.5, 0.25), **place)


@pytest.mark.parametrize("axes", ["Z", "TZ", "ZT", "RZ", "ZRT", "QZQ"])
def test_axes_spacing_and_origin_come_back(path, axes):
    labels, like = stack(axes, *(3, 2, 4)[: len(axes)])
    write_labels(labels, path, like=like, class_names={1: "images=7\nβ"})
    file = read_image(path, lazy=True)
    assert_array_equal(file.data.compute(), labels)
    assert file.class_names == {1: "images=7\nβ"}
    for field in ("axes", "pixel_size", "z_spacing", "origin"):
        assert getattr(file.image, field) == getattr(like, field)


def test_an_unnamed_axis_does_not_become_depth(path):
    write_labels(labels_of(3, 9, 9), path)
    assert (read_image(path).axes, read_image(path, axes="TYX").axes) == ("QYX", "TYX")
    with pytest.raises(ValueError, match="do not lie on"):
        write_labels(labels_of(3, 9, 9), path, like=stack("Z", 3)[1], overwrite=True)


def test_a_tiff_is_a_hyperstack_in_the_order_of_imagej(tmp_path):
    labels, like = stack("ZT", 3, 2)
    write_labels(labels, tmp_path / "a.tif", like=like)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert (tiff.series[0].kind, tiff.series[0].axes) == ("imagej", "TZYX")
        assert_array_equal(tiff.asarray(), labels.swapaxes(0, 1))
        expected = {"unit": "micron", "spacing": 2, "xorigin": 12, "yorigin": -20, "zorigin": -2}
        assert expected.items() <= tiff.imagej_metadata.items()
        assert tiff.pages.first.resolution == (4, 2)
        assert len(tiff.pages.first.dataoffsets) != 2  # which ImageJ would misread


@pytest.mark.parametrize(("axes", "names"), [("ZT", "tzyx"), ("ZRT", "trzyx"), ("QZQ", "qzyx")])
def test_a_zarr_is_valid_ome_zarr(tmp_path, axes, names):
    from ome_zarr_models.v04.image_label import ImageLabelAttrs

    labels, like = stack(axes, *(3, 2, 4)[: len(axes)])
    write_labels(labels, tmp_path / "a.zarr", like=like, class_names=NAMES)
    group = zarr.open_group(tmp_path / "a.zarr", mode="r")
    (pyramid,) = ImageLabelAttrs.model_validate(dict(group.attrs)).multiscales
    scale, shift = pyramid.datasets[0].coordinateTransformations
    assert "".join(axis.name for axis in pyramid.axes) == names
    assert (scale.scale[-3:], shift.translation[-3:]) == ([2, 0.5, 0.25], [4, 10, -3])
    assert_array_equal(group["0"][..., 1, :, :].sum(), labels.take(1, axes.index("Z")).sum())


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
