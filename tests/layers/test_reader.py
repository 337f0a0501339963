import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from napari.components import ViewerModel
from napari.layers import Image, Labels
from numpy.testing import assert_array_equal
from ome_zarr_files import write_ome_zarr
from roifile import ROI_TYPE, ImagejRoi

from mldcbp import read_image, write_labels
from mldcbp.layers import reader

PIXELS = np.random.default_rng(0).integers(0, 4000, (3, 2, 40, 50)).astype(np.uint16)
MASK = np.kron(np.uint8([[1, 0, 2]]), np.ones((40, 17), np.uint8))[:, :50]


@pytest.fixture(scope="module", autouse=True)
def _discovered():
    import npe2

    npe2.PluginManager.instance().discover()


@pytest.fixture
def viewer(monkeypatch):
    viewer = ViewerModel()
    monkeypatch.setattr(reader, "current_viewer", lambda: viewer)
    return viewer


def opened(viewer, path, **options):
    return viewer.open(path, plugin="napari-mldcbp", **options)


@pytest.fixture
def stack(tmp_path):
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    plane = {"PositionX": [7] * 6, "PositionXUnit": ["µm"] * 6}
    metadata = {"axes": "ZCYX", "Channel": {"Name": ["DAPI", "GFP"]}, "Plane": plane, **sizes}
    tifffile.imwrite(tmp_path / "day 1.5.ome.tif", PIXELS, metadata=metadata)
    return tmp_path / "day 1.5.ome.tif"


def test_channels_open_as_a_composite_on_which_our_labels_lie(viewer, stack, tmp_path):
    layers = opened(viewer, stack)
    assert [layer.name for layer in layers] == ["day 1.5 DAPI", "day 1.5 GFP"]
    first, second = (layer.metadata["mldcbp"] for layer in layers)
    assert second == first | {"channel": 1, "channel_name": "GFP"}
    assert (first["channels"], first["path"], layers[1].blending) == (2, str(stack), "additive")
    assert_array_equal(layers[1].data, PIXELS[:, 1])
    assert opened(viewer, stack)[0].metadata["mldcbp"]["token"] != first["token"]

    like = read_image(stack)
    write_labels(np.stack([MASK] * 3), tmp_path / "a.tif", like=like, class_names={1: "x"})
    (labels,) = opened(viewer, tmp_path / "a.tif")
    assert (labels.contour, labels.features["name"].tolist()) == (1, ["x"])
    for layer in (*layers, labels):
        assert layer.axis_labels == ("Z", "Y", "X")
        assert (layer.scale.tolist(), layer.translate.tolist()) == ([2, 0.5, 0.25], [0, 0, 7])
        assert {str(unit) for unit in layer.units} == {"micrometer"}


@pytest.mark.parametrize("name", ["a_labels.tif", "a.tif_Mask.TIF", "a_cp_masks.png"])
def test_masks_open_as_outlines(viewer, tmp_path, name):
    PIL.Image.fromarray(np.uint8(255) * (MASK > 0)).save(tmp_path / name)
    (layer,) = opened(viewer, tmp_path / name)
    assert (type(layer), layer.contour) == (Labels, 1)
    assert_array_equal(layer.data, MASK)


def test_what_is_only_named_like_a_mask_is_an_image(viewer, tmp_path):
    tifffile.imwrite(tmp_path / "a_dP_cp_masks.tif", np.float32(MASK / 3))
    tifffile.imwrite(tmp_path / "a_mask.tif", np.uint8(np.moveaxis(PIXELS[:, 0], 0, -1)))
    tifffile.imwrite(tmp_path / "unlabel.tif", MASK)
    assert [type(layer) for layer in opened(viewer, sorted(tmp_path.iterdir()))] == [Image] * 3


def test_unnamed_axes_are_flagged(viewer, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS)
    zarr.save_array(tmp_path / "a.zarr", np.moveaxis(PIXELS[:, 0], 0, -1))
    stack, colour = opened(viewer, [tmp_path / "a.tif", tmp_path / "a.zarr"])
    assert (stack.data.shape, stack.metadata["axes_unknown"]) == (PIXELS.shape, True)
    assert (colour.rgb, colour.data.shape) == (True, (40, 50, 3))


def test_folders_and_stacks_open_as_napari_opens_them(viewer, tmp_path):
    paths = [tmp_path / f"t{number}.tif" for number in (1, 2, 10)]
    for path, plane in zip(paths, PIXELS[:, 0], strict=True):
        tifffile.imwrite(path, plane)
    for (layer,) in (opened(viewer, tmp_path), opened(viewer, paths, stack=True)):
        assert_array_equal(np.asarray(layer.data), PIXELS[:, 0])


def test_a_plate_opens_with_its_labels_up_to_the_limit(viewer, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MOST_LAYERS", 4)
    plate = zarr.open_group(tmp_path / "plate.zarr")
    for well in ("A/1/0", "A/2/0", "A/10/0"):
        write_ome_zarr(plate.require_group(well), PIXELS[0, 0], "yx")
        write_ome_zarr(plate.require_group(f"{well}/labels/cells"), MASK, "yx")
    found = [(type(n), n.name, n.visible) for n in opened(viewer, tmp_path / "plate.zarr")]
    assert found == [
        (Image, "plate A/1/0", True),
        (Labels, "cells A/1/0", True),
        (Image, "plate A/2/0", False),
        (Labels, "cells A/2/0", False),
    ]


def test_rois_lie_on_the_topmost_image(viewer, stack, tmp_path):
    roi = ImagejRoi(roitype=ROI_TYPE.RECT, left=10, top=5, right=20, bottom=15, position=4)
    roi.tofile(tmp_path / "a.roi")
    image, _ = opened(viewer, stack)
    (shapes,) = opened(viewer, tmp_path / "a.roi")
    corner = shapes.data_to_world(shapes.data[0].min(axis=0))
    assert image.world_to_data(corner).tolist() == [1, 4.5, 9.5]


def test_the_arguments_of_open_hold_for_labels(tmp_path, npe2pm):
    npe2pm.register("napari-mldcbp")
    tifffile.imwrite(tmp_path / "a_mask.tif", np.arange(64, dtype=np.uint32).reshape(8, 8))
    options = {"plugin": "napari-mldcbp", "name": "cells", "scale": (2, 3)}
    for kind in ("labels", "image"):
        (layer,) = ViewerModel().open(tmp_path / "a_mask.tif", layer_type=kind, **options)
        assert (type(layer).__name__.lower(), layer.name, *layer.scale) == (kind, "cells", 2, 3)
