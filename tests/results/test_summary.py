import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from mldcbp.core.columns import NO_REGIONS
from mldcbp.results.shares import NO_CLASS, Summary, summarise
from mldcbp.results.table import Results

NOTE_COLUMNS = ["file", "note", "label", "predicted"]
OBJECTS = pd.DataFrame(
    [
        ("a.tif", "treated", 1, 10, 2.5, False, "NA"),
        ("a.tif", "treated", 2, 20, 5.0, True, "NA"),
        ("a.tif", "treated", 3, 30, 7.5, False, "007"),
        ("a.tif", "treated", 4, 1, 0.25, False, None),
        ("b.tif", "treated", 1, 40, 10.0, False, "007"),
        ("c.tif", "control", 1, 50, np.nan, True, "NA"),
    ],
    columns=["file", "group", "label", "area", "area_um2", "touches_border", "predicted"],
)


def figures(summary, query, column):
    rows = summary.query(query)
    return dict(zip(rows["class"], rows[column].astype(float).fillna(-1), strict=True))


def test_objects_are_counted_per_image_per_group_and_in_all():
    summary = summarise(OBJECTS, ["NA", "007", "absent"])
    assert list(summary)[:-5] == [
        "level",
        "group",
        "file",
        "images",
        "class",
        "count",
        "share",
        "area",
        "area_um2",
    ]
    first, treated = "file == 'a.tif'", "level == 'group' and group == 'treated'"
    assert figures(summary, first, "count") == {"NA": 2, "007": 1, "absent": 0, NO_CLASS: 1}
    assert figures(summary, treated, "share") == {"NA": 0.5, "007": 0.5, "absent": 0, NO_CLASS: -1}
    assert figures(summary, treated, "area_um2")["007"] == 17.5
    assert figures(summary, treated, "images")["007"] == 2
    assert figures(summary, "level == 'all'", "area")["NA"] == 80
    # One image has no pixel size, so no total that includes it can be given in µm².
    assert set(figures(summary, "level == 'all'", "area_um2").values()) == {-1}


def test_objects_at_the_border_can_be_left_out_and_their_image_stays():
    summary = summarise(OBJECTS, without_border=True)
    assert figures(summary, "level == 'all'", "count") == {"007": 2, "NA": 1, NO_CLASS: 1}
    assert set(figures(summary, "file == 'c.tif'", "count").values()) == {0}
    assert set(figures(summary, "file == 'c.tif'", "share").values()) == {-1}


def test_adding_row_by_row_gives_the_same_and_an_empty_image_has_rows():
    summary = Summary()
    for row in range(len(OBJECTS)):
        summary.add(Results.from_table(OBJECTS[row : row + 1]))
    assert_frame_equal(summary.table(), summarise(OBJECTS))
    empty = pd.DataFrame([("empty.tif", NO_REGIONS, None, None)], columns=NOTE_COLUMNS)
    summary.add(Results.from_table(empty))
    assert figures(summary.table(), "file == 'empty.tif'", "count")["NA"] == 0
    assert summarise(OBJECTS[:0], ["NA"])["count"].tolist() == [0]


def test_whole_images_are_counted_by_group():
    summary = summarise(pd.DataFrame({"file": list("abc"), "group": list("ggh"), "predicted": 1}))
    assert summary[["level", "class", "count"]].to_numpy().tolist() == [
        ["group", "1", 2],
        ["group", "1", 1],
        ["all", "1", 3],
    ]


def test_a_map_is_shared_out_by_area_without_its_background():
    areas = pd.DataFrame(
        {
            "file": list("aaabbb"),
            "class": ["tumour", "stroma", "glass"] * 2,
            "pixels": [10, 30, 500, 50, 10, 0],
            "share": [0.25, 0.75, np.nan, 5 / 6, 1 / 6, np.nan],
        }
    )
    summary = summarise(areas)
    assert "count" not in summary
    assert figures(summary, "level == 'all'", "area")["glass"] == 500
    shares = figures(summary, "level == 'all'", "share")
    assert shares == pytest.approx({"tumour": 0.6, "stroma": 0.4, "glass": -1})


FILM = pd.DataFrame(
    {"label": [1, 2] * 3, "plane": [0, 0, 1, 1, 2, 2], "area": [10, 5, 20, 5, 30, 5]}
).assign(predicted=list("ab" * 3), frame=lambda table: table["plane"])


def test_a_track_counts_once_at_its_mean_size():
    rows = summarise(FILM.assign(track=FILM["label"])).query("level == 'all'")
    assert rows[["class", "count", "area"]].to_numpy().tolist() == [["a", 1, 20], ["b", 1, 5]]
    assert "frame" not in rows


def test_frames_without_tracks_are_counted_one_by_one():
    rows = summarise(FILM).query("level == 'all' and `class` == 'a'")
    assert rows[["frame", "count", "area"]].to_numpy().tolist() == [
        [0, 1, 10],
        [1, 1, 20],
        [2, 1, 30],
    ]


def test_images_without_a_group_are_not_pooled_into_one():
    table = pd.DataFrame({"file": list("abc"), "group": ["well", "", ""], "label": 1})
    summary = summarise(table.assign(predicted="x"))
    assert summary.query("level == 'group'")["group"].tolist() == ["well", "b", "c"]
