import gzip
import json
import struct
import zipfile
from dataclasses import replace
from pathlib import Path

import dask.array
import numpy as np
import pytest
import shapely
from numpy.testing import assert_array_equal
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi, roiwrite

from mldcbp.core.outlines import Outline, trace_labels
from mldcbp.io.images.reading import ImageFile
from mldcbp.io.rois.geojson import write_geojson
from mldcbp.io.rois.reading import is_roi_file, read_rois

BOX = ImagejRoi(roitype=ROI_TYPE.RECT, left=10, top=5, right=53, bottom=41, name="box")
SQUARE = [[2, 1], [8, 1], [8, 7], [2, 7], [2, 1]]
HOLE = [[4, 3], [6, 3], [6, 5], [4, 5], [4, 3]]
Y, X = np.mgrid[:64, :64] + 0.5


def mask(outline, shape=(64, 64)):
    return outline.mask((slice(0, shape[0]), slice(0, shape[1])))


def stack(axes, *lengths):
    return ImageFile(Path("stack.tif"), [np.empty((*lengths, 64, 64))], axes)


def composite(steps):
    return replace(BOX, shape_roi_size=len(steps), multi_coordinates=np.float32(steps))


@pytest.fixture
def through_imagej(tmp_path):
    def read(roi, image_file=None):
        roi.tofile(tmp_path / "a.roi")
        return read_rois(tmp_path / "a.roi", image_file=image_file)

    return read


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.geojson"


def test_a_rectangle_covers_exactly_its_pixels(through_imagej):
    (outline,) = through_imagej(BOX)
    assert outline.box((64, 64)) == np.s_[5:41, 10:53]
    assert mask(outline).sum() == 43 * 36


def test_an_oval_covers_the_centres_inside_it(through_imagej):
    (outline,) = through_imagej(replace(BOX, roitype=ROI_TYPE.OVAL))
    assert_array_equal(mask(outline), np.hypot((X - 31.5) / 21.5, (Y - 23) / 18) <= 1)


def test_rounded_corners(through_imagej):
    (outline,) = through_imagej(replace(BOX, rounded_rect_arc_size=20))
    assert_array_equal(mask(outline), np.hypot(X - X.clip(20, 43), Y - Y.clip(15, 31)) <= 10)


def test_sub_pixel_coordinates(through_imagej):
    exact = {"xd": 1.7, "yd": 2.2, "widthd": 3.0, "heightd": 2.1}
    (box,) = through_imagej(replace(BOX, options=ROI_OPTIONS.SUB_PIXEL_RESOLUTION, **exact))
    assert box.box((64, 64)) == np.s_[2:5, 1:4]  # as ImageJ 1.53 measures it
    (polygon,) = through_imagej(ImagejRoi.frompoints([[1.3, 2], [9, 2], [9, 7.75]]))
    assert polygon.rings[0] == pytest.approx(np.array([[1.5, 0.8], [1.5, 8.5], [7.25, 8.5]]))


@pytest.mark.parametrize(
    ("points", "area"),
    [
        ([[20, 10], [30, 20], [20, 30], [10, 20]], 200),
        ([[20.5, 10.5], [30.5, 20.5], [20.5, 30.5], [10.5, 20.5]], 200),
        ([[5.5, 5.5], [25.5, 5.5], [25.5, 25.5], [5.5, 25.5]], 400),
    ],
)
def test_centres_on_an_edge_count_on_one_side_as_in_imagej(through_imagej, points, area):
    (outline,) = through_imagej(ImagejRoi.frompoints(points))
    assert mask(outline).sum() == area


def test_a_spline_bulges_beyond_its_knots(through_imagej):
    diamond = ImagejRoi.frompoints([[12, 32], [32, 12], [52, 32], [32, 52]])
    (outline,) = through_imagej(replace(diamond, options=ROI_OPTIONS.SPLINE_FIT))
    assert mask(outline).sum() == pytest.approx(np.pi * 20**2, rel=0.05)


def test_a_composite_with_a_curve_and_a_hole(through_imagej):
    arch = [0, 0, 40, 2, 30, -20, 60, 40, 4]
    hole = [0, 25, 30, 1, 35, 30, 1, 35, 35, 1, 25, 35, 4]
    (outline,) = through_imagej(composite(arch + hole))
    assert not mask(outline)[30:35, 25:35].any()
    assert mask(outline).sum() == pytest.approx(2 / 3 * 60 * 30 - 50, rel=0.01)


def test_a_roi_set_with_names_classes_and_lines(tmp_path):
    line = ImagejRoi(roitype=ROI_TYPE.LINE, x2=5, y2=5)
    rois = [replace(BOX, group=3), replace(BOX, props="Class: 007\n"), line]
    roiwrite(tmp_path / "set.zip", rois, name=["a", "b", "c"])
    with zipfile.ZipFile(tmp_path / "set.zip", "a") as archive:
        archive.writestr("__MACOSX/._a.roi", "x")
    assert is_roi_file(tmp_path / "set.zip")
    found = [(o.name, o.class_name, len(o.rings)) for o in read_rois(tmp_path / "set.zip")]
    assert found == [("box", "Group 3", 1), ("box", "007", 1), ("c", "", 0)]


@pytest.mark.parametrize(
    ("position", "image_file", "planes"),
    [
        ({"position": 3}, None, [()]),
        ({"position": 3}, stack("CYX", 3), [()]),
        ({}, stack("ZYX", 4), [()]),
        ({"position": 3}, stack("TYX", 4), [(2,)]),
        ({"position": 10}, stack("TZCYX", 2, 3, 2), [(1, 1)]),
        ({"z_position": 3, "t_position": 2}, stack("ZCTYX", 3, 2, 2), [(2, 1)]),
        ({"z_position": 3, "t_position": 1}, stack("TYX", 4), [(2,)]),
        ({"t_position": 2}, stack("TZYX", 2, 2), [(1, None)]),
    ],
)
def test_imagej_positions(through_imagej, position, image_file, planes):
    assert [o.plane for o in through_imagej(replace(BOX, **position), image_file)] == planes


def test_a_roi_with_only_a_depth_is_one_region_on_every_frame(through_imagej, path):
    image = stack("TZYX", 2, 3)
    write_geojson(through_imagej(replace(BOX, z_position=2), image), path, like=image.image)
    (outline,) = read_rois(path, image)
    on = [index for index in np.ndindex(2, 3) if outline.lies_on(index)]
    assert on == outline.planes((2, 3)) == [(0, 1), (1, 1)]
    with pytest.raises(ValueError, match="does not have"):
        outline.planes((2, 1))


def test_a_position_outside_the_stack_is_refused(through_imagej):
    with pytest.raises(ValueError, match=r"'box'.*outside a stack"):
        through_imagej(replace(BOX, position=5), stack("ZYX", 4))


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: [f], lambda f: {"features": [f]}])
def test_qupath_features(path, wrap):
    geometry = {"type": "Polygon", "coordinates": [SQUARE, HOLE], "plane": {"z": 2, "t": 1}}
    properties = {"name": "a", "classification": {"names": ["Tumor", "Positive"]}}
    path.write_text(json.dumps(wrap({"geometry": geometry, "properties": properties})))
    (outline,) = read_rois(path, stack("TZYX", 2, 3))
    assert (outline.name, outline.class_name, outline.plane) == ("a", "Tumor: Positive", (1, 2))
    assert (outline.box((64, 64)), mask(outline).sum()) == (np.s_[1:7, 2:8], 32)


@pytest.mark.parametrize("name", ["a.geojson.gz", "A.ZIP"])
def test_packed_exports_with_the_classes_of_old_qupath(tmp_path, name):
    kinds = [{"name": "Positive", "parentClass": {"name": n}} for n in ("Tumor", "Stroma")]
    square = {"type": "Polygon", "coordinates": [SQUARE]}
    text = json.dumps([{"geometry": square, "properties": {"classification": k}} for k in kinds])
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(text.encode()))
    with zipfile.ZipFile(tmp_path / "A.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.geojson", text)
    assert is_roi_file(tmp_path / name)
    found = [outline.class_name for outline in read_rois(tmp_path / name)]
    assert found == ["Tumor: Positive", "Stroma: Positive"]


def test_tangled_outlines_are_written_valid_and_with_a_colour(path):
    random = np.random.default_rng(0)
    outlines = [
        Outline(list(random.integers(0, 63 * grid, (rings, 7, 2)) / grid), class_name="x")
        for rings in (1, 2, 3)
        for grid in (1, 1, 1, 997, 997, 997)
    ]
    write_geojson(outlines, path)
    for outline, feature in zip(outlines, json.loads(path.read_text())["features"], strict=True):
        shape = shapely.geometry.shape(feature["geometry"])
        assert shape.geom_type in {"Polygon", "MultiPolygon"}
        assert shape.is_valid and shapely.set_precision(shape, 0.01, mode="pointwise").is_valid
        lines = shapely.geometrycollections(
            [shapely.LinearRing(r[:, ::-1] + 0.5) for r in outline.rings]
        )
        clear = ~shapely.dwithin(lines, shapely.points(X, Y), 0.02)
        assert_array_equal(shapely.contains_xy(shape, X, Y)[clear], mask(outline)[clear])
        assert len(feature["properties"]["classification"]["color"]) == 3


@pytest.mark.parametrize("seed", range(4))
def test_traced_labels_come_back_from_geojson(path, seed):
    ids = np.uint64([0, 1, 1, 1, 1, 7, 2**63 + 5])
    labels = np.random.default_rng(seed).choice(ids, (30, 25))
    traced = trace_labels(labels)
    assert list(traced) == [1, 7, 2**63 + 5]
    write_geojson(traced.values(), path)
    assert shapely.is_valid(shapely.from_geojson(path.read_text()).geoms).all()
    for outline in [*traced.values(), *read_rois(path)]:
        assert_array_equal(mask(outline, labels.shape), labels == int(outline.name))


def test_tracing_leaves_no_seams_between_tiles():
    labels = np.zeros((2048, 1030), np.int32)
    labels[1000:, 1020:] = 5
    labels[1023:1025, 1023:1025] = -2
    traced = trace_labels(dask.array.from_array(labels, chunks=700))
    assert [len(ring) for ring in traced[5].rings] == [4, 4]
    for label, outline in traced.items():
        assert_array_equal(mask(outline, labels.shape), labels == label)
    assert trace_labels(labels[:5, :5]) == {}


def test_an_island_in_a_hole_is_a_polygon_of_its_own(path):
    labels = np.pad(np.pad(np.pad([[1]], 1), 1, constant_values=1), 1)
    write_geojson(trace_labels(labels).values(), path)
    geometry = json.loads(path.read_text())["features"][0]["geometry"]
    corners = [[min(ring) for ring in polygon] for polygon in geometry["coordinates"]]
    assert (geometry["type"], sorted(corners)) == ("MultiPolygon", [[[1, 1], [2, 2]], [[3, 3]]])


def test_what_qupath_is_told(path):
    keyhole = np.array([*SQUARE, *HOLE], float)
    outlines = [Outline([]), Outline([keyhole], (3,), "a", "β"), Outline([keyhole])]
    measurements = [{}, {"p": np.float32(0.5), "q": np.nan}, {}]
    write_geojson(
        outlines,
        path,
        colours={"β": (1, 2, 3)},
        measurements=measurements,
        like=stack("TYX", 4).image,
    )
    feature, _ = json.loads(path.read_text())["features"]
    assert [len(ring) for ring in feature["geometry"]["coordinates"]] == [5, 5]
    assert feature["geometry"]["plane"] == {"c": -1, "z": 0, "t": 3}
    assert feature["properties"]["classification"] == {"name": "β", "color": [1, 2, 3]}
    assert feature["properties"]["measurements"] == {"p": 0.5}
    read = read_rois(path, stack("TYX", 4))
    assert [outline.plane for outline in read] == [(3,), ()]
    assert_array_equal(mask(read[0]), mask(outlines[1]))
    with pytest.raises(FileExistsError):
        write_geojson(outlines, path)


def declaring_vertices(count):
    content = bytearray(ImagejRoi.frompoints(SQUARE).tobytes())
    content[16:22] = struct.pack(">Hi", 0, count)
    return bytes(content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.roi", b"Iout"),
        ("a.roi", declaring_vertices(2**31 - 1)),
        ("a.roi", composite([0, 1, 1, 9]).tobytes()),
        ("a.zip", b"PK"),
        ("a.geojson", b'{"features": ['),
        ("a.geojson", b"[" * 100_000),
        ("a.geojson", b'{"type": "Polygon", "coordinates": [[[0, 0], [1, NaN], [2, 2]]]}'),
        ("a.json", b'{"settings": 1}'),
    ],
    ids=range(8),
)
def test_damaged_files_are_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        read_rois(tmp_path / name)


def test_a_zip_bomb_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.roi", bytes(2**24))
    with pytest.raises(ValueError, match="unpacks to more"):
        read_rois(tmp_path / "a.zip")
