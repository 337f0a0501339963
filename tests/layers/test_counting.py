"""From found cells to counts that are right: recounts, learning, mending and ignored classes."""

import dask.array
import numpy as np
import pandas as pd
import pytest
import tifffile
from napari.components import ViewerModel
from scipy.ndimage import center_of_mass, gaussian_filter
from skimage.draw import disk
from textures import cells

import mldcbp
from mldcbp.project import counting
from mldcbp.project.jobs import run
from mldcbp.results.counts import CountCheck

FILES = [f"{condition}/{well}/f.tif" for condition in ("control", "drug") for well in "123"]
IMAGE, LABELS, CLASSES = cells((12, 12), 12)
CENTRES = np.array(center_of_mass(LABELS > 0, LABELS, list(CLASSES)))
TRUTH = pd.DataFrame({"row": CENTRES[:, 0], "column": CENTRES[:, 1], "class": CLASSES.values()})


def box(left, right, bottom=192):
    return np.array([(0, left), (0, right), (bottom, right), (bottom, left)]) - 0.5


@pytest.fixture
def experiment(viewer, space, tmp_path):
    """The masks miss a fifth of the cells, and with the drug also half of the fine ones."""
    for seed, file in enumerate(FILES):
        chances = np.where((TRUTH["class"] == "fine") & ("drug" in file), 0.6, 0.2)
        is_kept = np.r_[0, np.random.default_rng(seed).random(144) > chances]
        is_kept[1:13] = True
        (path := tmp_path / "images" / file).parent.mkdir(parents=True)
        tifffile.imwrite(path, IMAGE, resolution=(1e4, 1e4), resolutionunit="centimeter")
        tifffile.imwrite(path.with_stem("f_mask"), LABELS * is_kept[LABELS])
    space.open_folder(tmp_path / "images")
    space.annotate(viewer.layers[0], viewer.layers[1], {n: CLASSES[n] for n in range(1, 13)})


def recount(space, size, seed=0, truth=TRUTH, results=None, **aim):
    steps = counting.draw_squares(
        space.project, results or space.results(), size, CountCheck(**aim), seed
    )
    squares = run(steps).table()
    recount_all(space, squares, truth)
    return squares


def recount_all(space, squares, truth=TRUTH):
    for number, (_, top, left, bottom, right) in squares.iterrows():
        is_inside = truth["row"].between(top, bottom, "left")
        space.recount(number, truth[is_inside & truth["column"].between(left, right, "left")])


@pytest.mark.usefixtures("experiment")
def test_a_census_is_exact_in_every_output(viewer, space, tmp_path):
    space.set_compartments(viewer.layers[0], viewer.add_shapes([box(0, 96)]))
    recount_all(space, space.start_count_check(1000))
    counts = space.checked_counts().set_index(["compartment", "class"])
    limits = counts[["corrected", "low", "high"]]
    np.testing.assert_allclose(limits.loc[""], 6 * 48, atol=1e-4)
    np.testing.assert_allclose(limits.loc["region 1"], 24, atol=1e-4)
    np.testing.assert_allclose(counts["corrected_per_mm2"], 48 / 0.192**2, rtol=1e-5)
    assert counts["raw"][""].sum() == len(space.table())
    checked = space.shares().query("checked")
    assert set(checked["level"]) == {"condition", "all"}
    np.testing.assert_allclose(checked[["share", "share_low", "share_high"]], 1 / 3, atol=1e-6)
    fine = space.compare_conditions().set_index("class").loc["fine"]
    assert fine["difference"] < -0.05
    assert fine["corrected"] == pytest.approx(0, abs=1e-6)
    report = space.export(tmp_path / "report.html").read_text("utf-8")
    assert "288 (288 to 288)" in report
    assert "All 864 cells in" in report


@pytest.mark.usefixtures("experiment")
def test_a_condition_that_the_summary_leaves_unchecked_gets_no_corrected_difference(space):
    squares = space.start_count_check(1000)
    conditions = space.table().groupby("file")["condition"].first()[squares["file"]].to_numpy()
    is_first = conditions == conditions[0]
    recount_all(space, squares[is_first | (np.cumsum(~is_first) == 1)])
    assert set(space.shares().query("checked")["condition"]) == {"", conditions[0]}
    comparison = space.compare_conditions()
    assert comparison.reindex(columns=["corrected"])["corrected"].isna().all()


@pytest.mark.usefixtures("experiment")
def test_the_intervals_hold_and_an_aim_narrows_them(viewer, space):
    space.set_compartments(viewer.layers[0], viewer.add_shapes([box(0, 96)]))
    results = space.results()
    runs = []
    for seed in range(12):
        aim = {"of": "fine", "within": "region 1"} if seed % 2 else {}
        recount(space, 16, seed, results=results, **aim)
        runs.append(space.checked_counts().assign(aimed=bool(aim)))
    counts = pd.concat(runs).dropna()
    true = np.where(counts["compartment"] == "", 288, 24)
    assert np.mean((counts["low"] <= true) & (true <= counts["high"])) > 0.92
    whole = counts.query("compartment == '' and not aimed")
    assert whole["corrected"].mean() == pytest.approx(288, rel=0.05)
    assert whole["raw"].max() < 250
    rare = counts.query("compartment != '' and `class` == 'fine'")
    widths = (rare["high"] - rare["low"]).groupby(rare["aimed"]).mean()
    assert widths[True] < widths[False] / 2


@pytest.mark.usefixtures("experiment")
def test_a_check_grows_and_outlasts_all_but_other_images(viewer, space, tmp_path):
    first = recount(space, 8)
    before = space.checked_counts()
    more = space.add_squares(space.project.document.count_check.squares_to_halve())
    pd.testing.assert_frame_equal(more[:8], first)
    recount_all(space, more)
    after = space.checked_counts()
    assert (after["high"] - after["low"]).sum() < 0.65 * (before["high"] - before["low"]).sum()

    space.merge_classes(["fine", "coarse"], "round")
    assert space.project.cells.lesson.counts == {1: 8, 3: 4}
    merged = space.checked_counts().set_index("class").loc["round"]
    assert merged["low"] < 576 < merged["high"]
    space.undo()
    space.save_examples(tmp_path / "project")
    later = mldcbp.workspace(other := ViewerModel())
    later.open_examples(tmp_path / "project")
    pd.testing.assert_frame_equal(later.checked_counts(), after)

    later.annotate(other.add_image(IMAGE[::-1]), other.add_labels(LABELS), {1: "fine"})
    assert "checked" not in later.shares()
    with pytest.raises(ValueError, match="drawn from other images"):
        later.checked_counts()


@pytest.mark.usefixtures("experiment")
def test_bad_input_is_refused_with_its_cause(space):
    with pytest.raises(ValueError, match="no count check"):
        space.recount(0, TRUTH)
    for aim, cause in ({"of": "x"}, "no class 'x'"), ({"within": "x"}, "no compartments"):
        with pytest.raises(ValueError, match=cause):
            space.start_count_check(**aim)
    space.start_count_check(4)
    for given, cause in ((4, []), "0 to 3"), ((0, TRUTH), "outside square"), ((0, [1]), "columns"):
        with pytest.raises(ValueError, match=cause):
            space.recount(*given)
    space.recount(0, [])
    with pytest.raises(ValueError, match="at least two squares"):
        space.checked_counts()
    with pytest.raises(ValueError, match="not the finder's"):
        space.learn_to_find()


def spots(seed, side=480):
    """Cells, and as many smaller specks that are just as bright: the image and the cells."""
    random = np.random.default_rng(seed)
    centres = (
        15
        + 30 * np.argwhere(np.ones((side // 30,) * 2))
        + random.integers(-2, 3, ((side // 30) ** 2, 2))
    )
    kinds = random.choice(["dim", "bright", "speck", "speck"], len(centres))
    light = np.zeros((side, side))
    for centre, kind in zip(centres, kinds, strict=True):
        light[disk(centre, 6 if kind == "speck" else 10)] = 150 if kind == "dim" else 400
    table = pd.DataFrame({"row": centres[:, 0], "column": centres[:, 1], "class": kinds})
    return random.poisson(gaussian_filter(light, 1) + 20).astype("u2"), table[kinds != "speck"]


def annotate_spots(space, image, layer, truth):
    some = truth.groupby("class").head(3)
    labels = np.asarray(layer.data[0] if layer.multiscale else layer.data)[
        some["row"], some["column"]
    ]
    space.annotate(image, layer, dict(zip(labels.tolist(), some["class"], strict=True)))


def test_the_finder_learns_from_squares_for_the_folder_and_the_model(viewer, space, tmp_path):
    image, truth = spots(0)
    (folder := tmp_path / "images").mkdir()
    for name in "ab":
        tifffile.imwrite(folder / f"{name}.tif", image)
    space.open_folder(folder)
    annotate_spots(space, viewer.layers[0], space.find_objects(viewer.layers[0]), truth)
    assert len(space.table()) > 3 * len(truth)
    assert space.shares()["note"].str.startswith("unchecked").all()
    recount(space, 12, truth=truth)
    assert not space.shares().query("level == 'all'")["note"].str.contains("unchecked").any()

    finder = space.learn_to_find()
    assert len(space.table()) == pytest.approx(2 * len(truth), rel=0.1)
    assert space.project.cells.lesson.counts.total() == 6
    with pytest.raises(ValueError, match="has not learnt from"):
        space.checked_counts()
    space.save_model(tmp_path / "model")
    assert mldcbp.load_model(tmp_path / "model").object_finder_ == finder
    space.find_objects(viewer.layers[0], diameter=finder.diameter + 1)
    assert space.project.document.collection.finder.weights == finder.weights


def test_on_a_slide_only_what_was_searched_is_counted(viewer, space, tmp_path):
    pixels, truth = spots(1, 1500)
    image = viewer.add_image(dask.array.from_array(pixels, chunks=512))
    found = space.find_objects(image, within=viewer.add_shapes([box(0, 300, 600)]))
    inside = truth.query("row < 600 and column < 300")
    annotate_spots(space, image, found, inside)
    squares = recount(space, 40, truth=truth)
    assert squares["left"].max() < 400
    counts = space.checked_counts().set_index("class")
    assert counts["corrected"].sum() == pytest.approx(len(inside), rel=0.2)
    space.learn_to_find()
    assert len(space.table()) == pytest.approx(len(inside), rel=0.2)


def test_a_click_outlines_a_cell_and_a_drag_joins_pieces(viewer, space):
    pixels, truth = spots(0, 120)
    whole = mldcbp.find_objects(pixels)
    missed, split = truth[["row", "column"]].to_numpy()[:2]
    labels = whole * (whole != whole[*missed])
    labels[split[0] :][labels[split[0] :] == whole[*split]] = 99
    labels[split[0]][labels[split[0]] == 99] = 0
    layer = viewer.add_labels(labels.copy())
    space.choose(image := viewer.add_image(pixels), layer)
    for at, label in (
        (missed, space.outline_object(image, missed + 1)),
        (split, space.join_objects(image, split + np.array([(-5, 0), (5, 0)]))),
    ):
        new, true = layer.data == label, whole == whole[*at]
        assert np.sum(new & true) / np.sum(new | true) > 0.75
    assert space.project.document.entries[space.project.current].has_edited_regions
    assert space.outline_object(image, split) == layer.data[*split] == 0
    with pytest.raises(ValueError, match="drag from one"):
        space.join_objects(image, [missed])
    for _ in range(3):
        space.undo()
    assert np.array_equal(layer.data, labels)


@pytest.mark.usefixtures("experiment")
def test_a_class_with_a_star_is_in_no_share(space):
    space.rename_class("streaked", "not a cell*")
    shares = space.shares().query("level == 'all'").set_index("class")
    assert np.isnan(shares["share"]["not a cell*"])
    assert (
        shares["share"]["fine"]
        == shares["count"]["fine"] / shares["count"][["fine", "coarse"]].sum()
    )
    names = space.start_spot_check(60)["label"].map(CLASSES).replace("streaked", "not a cell*")
    for name in set(names):
        check = space.judge(np.flatnonzero(names == name), name)
    checked = space.shares().query("level == 'all'").set_index("class")
    assert checked["share"].sum() == pytest.approx(1)
    assert (
        checked["share"].dropna().to_dict()
        == check.shares().set_index("class")["corrected"].dropna().to_dict()
    )
    assert (checked["per_mm2_low"] < checked["per_mm2_high"]).all()


def test_overlapping_regions_each_keep_their_cells_border_and_scanned_area(viewer, space):
    pixels = IMAGE.astype(float)
    pixels[144:] = np.nan
    image = viewer.add_image(pixels)
    space.read_as(image, pixel_size=1)
    labels = viewer.add_labels(LABELS * (LABELS <= 108))
    space.annotate(image, labels, {n: CLASSES[n] for n in range(1, 13)})
    names = {"name": ["tumour", "margin", "vessel"]}
    shapes = viewer.add_shapes([box(0, 128), box(96, 192), box(0, 32, 32)], features=names)
    space.set_compartments(image, shapes)
    with pytest.raises(ValueError, match="Choose from tumour, margin, vessel"):
        space.measure_distance("tumor")
    space.measure_distance("tumour")
    table = space.table()
    np.testing.assert_allclose(table["border_distance"], table["centroid_column"] - 127.5, atol=0.1)
    for results in (space.results(), table):
        sums = mldcbp.summarise(results).query("level == 'all'").groupby("compartment")
        assert sums["count"].sum().to_dict() == {"": 108, "tumour": 68, "margin": 54, "vessel": 4}
        np.testing.assert_allclose(sums["per_mm2"].sum(), 1e6 / 16**2, rtol=1e-4)
