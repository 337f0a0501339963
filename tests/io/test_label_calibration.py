"""What other programs need to show a class image rightly."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import zarr

import mldcbp
from mldcbp.core.image import Unitless, as_image
from mldcbp.io.rois.geojson import write_geojson


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.zarr"])
def test_the_time_step_is_passed_on(tmp_path, name):
    metadata = {"axes": "TYX", "finterval": 2, "tunit": "min"}
    tifffile.imwrite(tmp_path / "in.tif", np.ones((5, 8, 8), "u1"), imagej=True, metadata=metadata)
    movie = mldcbp.read_image(tmp_path / "in.tif")
    mldcbp.write_labels(movie.data, path := tmp_path / name, like=movie, class_names={1: "<a> & b"})
    assert mldcbp.read_image(path).class_names == {1: "<a> & b"}
    if name == "a.zarr":
        attributes = zarr.open_group(path, mode="r").attrs
        (pyramid,) = attributes["multiscales"]
        assert pyramid["datasets"][0]["coordinateTransformations"][0]["scale"][0] == 120
        assert attributes["image-label"]["colors"][0]["rgba"] == [230, 159, 0, 255]
    else:
        with tifffile.TiffFile(path) as tiff:
            assert 'TimeIncrement="120' in (tiff.ome_metadata or "") or (
                tiff.imagej_metadata["finterval"] == 120
            )


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.zarr"])
def test_a_time_step_without_a_unit_does_not_become_seconds(tmp_path, name):
    labels = np.ones((3, 8, 8), "u1")
    movie = replace(as_image(labels, axes="TYX"), time_step=Unitless(5))
    mldcbp.write_labels(labels, path := tmp_path / name, like=movie)
    step = mldcbp.read_image(path).time_step
    if name == "a.zarr":
        assert step == 5 and isinstance(step, Unitless)
    else:
        assert step is None


def test_stage_positions_do_not_share_a_plane(tmp_path):
    square = mldcbp.Outline([np.array([(1, 1), (1, 4), (4, 4), (4, 1)])])
    outlines = [replace(square, plane=plane) for plane in np.ndindex(2, 3)]
    write_geojson(
        outlines, tmp_path / "a.geojson", like=as_image(np.ones((2, 3, 8, 8)), axes="RZYX")
    )
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert [feature["geometry"]["plane"]["z"] for feature in features] == list(range(6))
