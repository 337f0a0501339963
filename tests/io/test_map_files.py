import json

import numpy as np
import pytest
import shapely
import tifffile
from command_line import run, run_json
from scipy.ndimage import gaussian_filter
from textures import mosaic

import mldcbp
from mldcbp.classifier.pixels.class_map import ClassMap, Legend
from mldcbp.core.image import as_image
from mldcbp.io.maps import write_map
from mldcbp.io.rois.geojson import write_geojson

LEGEND = Legend({1: "a", 2: "b", 5: "c"}, {1: "#ff0000", 2: "#00ff00", 5: "#000080"})


@pytest.fixture(scope="module")
def found():
    """Blobs across the rim of a tile, some with no class, at half the image's resolution."""
    noise = np.random.default_rng(0).normal(size=(4, 60, 1100))
    labels = np.array([0, 1, 2, 5], np.uint8)[gaussian_filter(noise, (0, 5, 5)).argmax(axis=0)]
    labels[10:40, 1000:1050], labels[20:30, 1015:1035] = 1, 2
    image = as_image(np.zeros((120, 2200), np.uint8), pixel_size=0.5)
    return ClassMap(labels, np.full(labels.shape, 0.5, np.float32), image, LEGEND)


@pytest.mark.parametrize("name", ["map.tif", "map.zarr"])
def test_labels_are_saved_on_the_grid_of_their_image(found, tmp_path, name):
    write_map(found, tmp_path / name)
    expected = found.labels.repeat(2, 0).repeat(2, 1)
    np.testing.assert_array_equal(mldcbp.read_labels(tmp_path / name), expected)
    assert mldcbp.read_image(tmp_path / name).pixel_size == (0.5, 0.5)


def test_polygons_are_valid_simple_and_do_not_overlap(found, tmp_path):
    write_map(found, path := tmp_path / "map.geojson")
    features = json.loads(path.read_text())["features"]
    polygons = [shapely.geometry.shape(feature["geometry"]) for feature in features]
    assert shapely.is_valid(polygons).all()
    assert shapely.union_all(polygons).area == pytest.approx(shapely.area(polygons).sum())
    steps = np.count_nonzero(np.diff(found.labels, axis=0))
    assert shapely.get_num_coordinates(polygons).sum() < steps
    classes = [feature["properties"]["classification"] for feature in features]
    assert {own["name"]: own["color"] for own in classes}["c"] == [0, 0, 128]
    (across,) = (own for own in polygons if own.contains(shapely.Point(2040, 50)))
    assert across.bounds == (2030, 40, 2070, 60)

    drawn, box = np.zeros(found.image.shape, np.uint8), np.s_[0:120, 0:2200]
    for outline in mldcbp.read_rois(path, found.image):
        drawn[outline.mask(box)] = {"a": 1, "b": 2, "c": 5}[outline.class_name]
    assert (drawn == found.on_image_grid(found.labels)).mean() > 0.96


def test_from_qupath_and_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image, truth, _ = mosaic()
    tifffile.imwrite("slide.tif", image)
    square = np.array([[0, 0], [0, 20], [40, 20], [40, 0]])
    annotations = [
        mldcbp.Outline([square + np.array([top, left])], class_name=name)
        for top in (20, 120)
        for left, name in ((20, "Glass"), (86, "Stroma"), (150, "Tumor"))
    ]
    write_geojson([*annotations, mldcbp.Outline([square * 3])], "strokes.geojson")
    write_geojson([mldcbp.Outline([square * [2, 9] - 0.5], name="top")], "part.geojson")
    run("train slide.tif --scribbles strokes.geojson --background Glass -o m.mldcbp")
    model = mldcbp.load_model("m.mldcbp")
    assert (model.predict_map(image) == truth).mean() > 0.95

    line = "map m.mldcbp slide.tif -o map.geojson --regions part.geojson --min-area 100"
    rows = run_json(line)["rows"]
    picture = mldcbp.read_image("slide.tif").image
    regions = mldcbp.read_rois("part.geojson", picture)
    expected = model.mapper(picture).whole(regions=regions, min_area=100).areas()
    assert [row["pixels"] for row in rows] == expected["pixels"].tolist()
    assert sum(row["pixels"] for row in rows) == 80 * 180
    assert [row["share"] is None for row in rows] == [True, False, False]
    written = mldcbp.read_rois("map.geojson", picture)
    assert sorted(outline.class_name for outline in written) == ["Glass", "Stroma", "Tumor"]
