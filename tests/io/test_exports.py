import json

import dask.array
import numpy as np
import pandas as pd
import pytest

from mldcbp import read_image, read_rois
from mldcbp.core.image import as_image
from mldcbp.core.outlines import trace_labels
from mldcbp.io.rois.exports import export_regions

VALUES = {"<b>x</b>": 3, "NA": 300}
BIG = 2**40


@pytest.fixture
def labels():
    """A ring that straddles two tiles, a block with a huge id, and a speck."""
    labels = np.zeros((20, 1100), np.int64)
    labels[2:15, 1000:1050], labels[5:9, 1020:1030] = 1, 0
    labels[3:9, 3:9], labels[0, 0] = BIG, 2
    return labels


def predictions(plane=0, ids=(1, BIG, 2)):
    return pd.DataFrame(
        {
            "plane": [plane] * 3,
            "label": ids,
            "predicted": ["NA", "<b>x</b>", None],
            "confidence": [0.9, 0.6, np.nan],
        }
    )


def painted(labels):
    return 300 * (labels == 1) + 3 * (labels == BIG)


@pytest.mark.parametrize("name", ["classes.tif", "classes.zarr"])
@pytest.mark.parametrize("kind", ["numpy", "dask", "outlines"])
def test_a_label_image_holds_the_classes(tmp_path, labels, name, kind):
    regions, table = labels, predictions()
    if kind == "dask":
        regions = dask.array.from_array(labels, 300)
    elif kind == "outlines":
        regions, table = list(trace_labels(labels).values()), predictions(ids=(1, 3, 2))
    image = as_image(labels, pixel_size=0.5)
    export_regions(tmp_path / name, table, regions, like=image, values=VALUES)
    saved = read_image(tmp_path / name)
    np.testing.assert_array_equal(saved.data, painted(labels))
    assert (saved.class_names, saved.pixel_size) == ({3: "<b>x</b>", 300: "NA"}, (0.5, 0.5))


def test_geojson_holds_the_shapes_classes_and_colours(tmp_path, labels):
    path, colours = tmp_path / "out.geojson", {"NA": "#ff0000"}
    export_regions(
        path, predictions(), labels, like=as_image(labels), values=VALUES, colours=colours
    )
    outlines = read_rois(path)
    assert [outline.class_name for outline in outlines] == ["NA", "", "<b>x</b>"]
    np.testing.assert_array_equal(outlines[0].mask(np.s_[0:20, 0:1100]), labels == 1)
    ring = json.loads(path.read_text())["features"][0]["properties"]
    assert ring["classification"]["color"] == [255, 0, 0]
    assert ring["measurements"] == {"label": 1, "confidence": 0.9}


@pytest.mark.parametrize(("stack", "plane", "index"), [((3,), 1, (1,)), ((2, 2), (1, 0), (1, 0))])
def test_flat_labels_under_a_stack(tmp_path, labels, stack, plane, index):
    image = as_image(np.zeros((*stack, *labels.shape)))
    for name in ("out.tif", "out.geojson"):
        export_regions(tmp_path / name, predictions(plane), labels, like=image, values=VALUES)
    expected, saved = np.zeros(image.shape), read_image(tmp_path / "out.tif")
    expected[index] = painted(labels)
    np.testing.assert_array_equal(saved.data, expected)
    assert {outline.plane for outline in read_rois(tmp_path / "out.geojson", saved)} == {index}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("out.png", {}, "End the name in .geojson"),
        ("out.tif", {"values": {"NA": 1}}, "have no value"),
        ("out.geojson", {"like": as_image(np.eye(5))}, "labels that were classified"),
    ],
)
def test_refusals_leave_no_file(tmp_path, labels, name, changes, message):
    options = {"like": as_image(labels), "values": VALUES} | changes
    with pytest.raises(ValueError, match=message):
        export_regions(tmp_path / name, predictions(), labels, **options)
    assert not list(tmp_path.iterdir())
