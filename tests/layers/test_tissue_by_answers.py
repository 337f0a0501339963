"""Teach asks about points, and random points check the areas."""

import dask.array
import numpy as np
import pandas as pd
import pytest
import tifffile
from command_line import run
from napari.components import ViewerModel
from textures import BLURS, mosaic, texture

import mldcbp
from mldcbp.project import review
from mldcbp.results.checks import AreaCheck

NAMES = np.array(["", *BLURS])
TRUTH = mosaic()[1]


def true_names(rows, truth=TRUTH):
    return NAMES[truth[rows["centroid_row"], rows["centroid_column"]]]


def answer(space, rounds=1, truth=TRUTH):
    for _ in range(rounds):
        rows = space.suggest()
        for name in sorted(set(names := true_names(rows, truth))):
            space.correct(rows[names == name], name)
    return rows


def judge(space, size, truth=TRUTH):
    names = true_names(space.start_spot_check(size), truth)
    for name in set(names):
        space.judge(np.flatnonzero(names == name), name)
    return space.judge([], None)


def answers(space):
    return {one for some in space.project.document.tissue.examples.values() for one in some}


@pytest.fixture
def strokes(viewer, space, tmp_path):
    (tmp_path / "images").mkdir()
    for seed in range(3):
        calibration = {"resolution": (2e4, 2e4), "resolutionunit": "centimeter"}
        tifffile.imwrite(tmp_path / "images" / f"{seed}.tif", mosaic(seed=seed)[0], **calibration)
    space.open_folder(tmp_path / "images")
    return space.strokes(viewer.layers[0])


def test_answers_alone_give_a_map_and_an_accuracy_that_is_the_maps(viewer, space, strokes):
    first = answer(space)
    assert first["file"].nunique() == 3
    assert first["predicted"].isna().all()
    assert "label" not in first
    answer(space, 3)
    rows = space.suggest().query("file == '0.tif'")
    found = space.predict_map(viewer.layers[0]).data
    names = space.project.tissue.classes.names()
    mapped = np.vectorize(names.get)(found)
    at_points = mapped[rows["centroid_row"], rows["centroid_column"]]
    assert rows["predicted"].tolist() == at_points.tolist()
    right = np.mean(mapped == NAMES[TRUTH])
    assert right > 0.85
    assert space.accuracy().low < right <= space.accuracy().high
    before = space.project.task.forecasts().predicted
    space.change_class(names[before[0]], background=True)
    assert space.project.task.forecasts().predicted.tolist() == before[before != before[0]].tolist()


def test_answers_outlast_painting_and_go_with_the_eraser(space, strokes):
    answer(space, 3)
    before = answers(space)
    here = space.project.tissue.annotations(space.project.current)
    strokes.brush_size = 1
    free = next(at for at in np.ndindex(20, 20) if not strokes.data[at[0] : at[0] + 3, :24].any())
    strokes.paint((free[0] + 1, 2), 1)
    space.train()
    assert len(answers(space) - before) == 1
    assert before < answers(space)
    strokes.brush_size = 7
    strokes.paint(here[0].point, 0)
    space.train()
    assert before - answers(space) == {here[0]}


def test_an_answer_can_be_changed_taken_back_and_saved(space, strokes, tmp_path):
    rows = answer(space, 4)
    space.correct(rows[:1], "other")
    space.correct(rows[1:2], None)
    assert len(answers(space)) == 47
    space.remove_class("other")
    space.save_examples(tmp_path / "project")
    later = mldcbp.workspace(viewer := ViewerModel())
    later.open_examples(tmp_path / "project")
    assert viewer.layers
    pd.testing.assert_frame_equal(later.table(), space.table())
    assert answers(later) == answers(space)
    assert later.accuracy() == space.accuracy()


def test_points_lie_inside_the_regions_and_on_recorded_pixels(viewer, space):
    pixels = mosaic()[0].astype(float)
    pixels[:60] = np.nan
    image = viewer.add_image(pixels)
    space.confine(image, viewer.add_shapes([[(0, 0), (0, 99), (191, 99), (191, 0)]]))
    rows = space.suggest(100)
    assert rows["centroid_row"].min() >= 60
    assert rows["centroid_column"].max() <= 99
    with pytest.raises(ValueError, match="lies outside"):
        space.correct(rows.assign(centroid_row=500), "a")


def test_a_slide_is_asked_about_in_its_own_pixels_and_keeps_its_answers(viewer, space):
    small = dask.array.from_array(mosaic()[0])
    image = viewer.add_image([small.repeat(64, 0).repeat(64, 1), small], contrast_limits=(0, 255))
    space.read_as(image, level=1)
    strokes = space.strokes(image)
    for _ in range(3):
        rows = space.suggest()
        names = NAMES[TRUTH[0, rows["centroid_column"] // 64]]
        for name in set(names):
            space.correct(rows[names == name], name)
    before = answers(space)
    strokes.paint((2, 2), 1)
    space.train()
    assert before < answers(space)
    np.testing.assert_allclose(space.table()["share"], 1 / 3, atol=0.1)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_teach_measures_the_accuracy_of_any_opened_model(space, strokes, preset):
    image, _, scribbles = mosaic(seed=9)
    model = mldcbp.TextureClassifier(preset).fit_scribbles(image, scribbles)
    model.classes_ = NAMES[1:]
    space.model = model
    answer(space, 3)
    assert space.accuracy().value > 0.7


def test_a_spot_check_corrects_the_areas_and_is_saved_and_reported(space, strokes, tmp_path):
    strokes.data = mosaic()[2].copy()
    for value, name in enumerate(BLURS, 1):
        space.rename_class(f"class {value}", name)
    truth = np.where(np.arange(192) < 40, 2, TRUTH)  # which the map cannot know
    shares = judge(space, 300, truth).shares().set_index("class").loc[list(BLURS)]
    true = np.bincount(truth.ravel())[1:]
    assert abs(shares["raw"] - true / truth.size).max() > 0.15
    np.testing.assert_allclose(shares["corrected"], true / truth.size, atol=0.09)
    np.testing.assert_allclose(shares["area_um2"], shares["corrected"] * 3 * truth.size / 4)
    space.change_class("fine", name="glass", background=True)
    check = space.project.tissue.spot_check_of(space.results())
    assert check.shares().set_index("class")["corrected"].isna().tolist() == [False, True, False]
    report = space.export(tmp_path / "report.html").read_text()
    assert "300 points of the spot check" in report
    assert "when held out" not in report
    space.save_examples(tmp_path / "project")
    later = mldcbp.workspace(viewer := ViewerModel())
    later.open_examples(tmp_path / "project")
    assert viewer.layers
    assert later.project.tissue.spot_check_of(later.results()) == check
    answer(space)
    assert space.project.tissue.spot_check_of(space.results()) is None


@pytest.mark.parametrize("background", [False, True])
def test_the_intervals_of_areas_hold(space, strokes, background):
    strokes.data = mosaic()[2].copy()
    space.train()
    space.change_class("class 3", background=background)
    truth = np.where(np.arange(192)[:, None] < 30, 1, TRUTH)
    true = np.bincount(truth.ravel())[1 : 4 - background]
    results = space.results()
    held = []
    for seed in range(25):
        check = AreaCheck.draw_points(results, space.project.tissue.model_classes, 60, seed)
        rows = check.sample(results.rows)
        values = truth[rows["centroid_row"], rows["centroid_column"]]
        for value in set(values):
            check = check.judge(np.flatnonzero(values == value), f"class {value}")
        low, high = check.shares().dropna()[["low", "high"]].to_numpy().T
        held.append((low <= true / true.sum()) & (true / true.sum() <= high))
        assert (high - low).max() < 0.5
    assert np.mean(held) >= 0.92


def test_the_contact_sheet_begins_with_the_field_that_is_unlike_the_examples(viewer, space):
    image, _, scribbles = mosaic()
    space.strokes(viewer.add_image(image, name="painted")).data = scribbles.copy()
    blend = sum(texture(name, image.shape).astype(float) for name in BLURS)
    for name, pixels in ("blend", blend), ("like it", mosaic(seed=1)[0]):
        space.predict_map(viewer.add_image(pixels, name=name))
    table, picture = review.contact_sheet(space.project.task, space.results(), space.project.look)
    assert table["file"][0] == "blend"
    thirds = picture(2)[80, [20, 80, 140]].astype(int)
    assert len({tuple(pixel - pixel.min()) for pixel in thirds}) == 3


def test_a_stack_has_volumes_with_a_typed_step_on_every_interface(viewer, space, tmp_path):
    stack = np.stack([mosaic(seed=seed)[0] for seed in range(4)])
    tifffile.imwrite(path := tmp_path / "stack.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    space.open_folder(tmp_path)
    image = viewer.layers[0]
    space.strokes(image)
    assert answer(space, 2)["plane"].nunique() > 1
    assert space.shares().query("level == 'all'")["volume"].sum() == stack.size
    space.read_as(image, pixel_size=0.5, z_spacing=3)
    shares = space.shares().query("level == 'all'")
    assert "area_um2" not in shares
    volume = stack.size * 0.75
    for table in shares, space.summary(), judge(space, 30).shares():
        assert table["volume_um3"].sum() == pytest.approx(volume)
    space.save_model(model := tmp_path / "model.mldcbp")
    options = f"--pixel-size 0.5 --z-spacing 3 --areas {tmp_path}/areas.csv"
    run(f"map {model} {path} -o {tmp_path}/maps {options}")
    saved = mldcbp.summarise(pd.read_csv(tmp_path / "areas.csv")).query("level == 'all'")
    assert sorted(saved["volume_um3"]) == sorted(shares["volume_um3"])
    with pytest.raises(ValueError, match="above 0"):
        space.read_as(image, z_spacing=-1)
