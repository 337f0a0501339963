"""The plugin asks, and the user answers."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from command_line import run
from napari.components import ViewerModel
from scipy.ndimage import gaussian_filter
from textures import BLURS, cells, image_set, texture

import mldcbp
from mldcbp.project import memo, pool
from mldcbp.project.teach import Teacher
from mldcbp.results.checks import Forecasts


def write_folder(root, images=6, grid=(5, 6), rare=0.0):
    """Gives the class of each (file, label). With `rare`, that share of the cells is streaked."""
    root.mkdir(exist_ok=True)
    truth, random = {}, np.random.default_rng(0)
    labels = cells(grid, 24)[1]
    for number in range(images):
        odds = [0.5 - rare / 2, 0.5 - rare / 2, rare] if rare else None
        kinds = random.choice(3, labels.max() + 1, p=odds)
        textures = [texture(name, labels.shape, number) for name in BLURS]
        tifffile.imwrite(root / f"{number}.tif", np.choose(kinds[labels], textures) * (labels > 0))
        tifffile.imwrite(root / f"{number}_mask.tif", labels)
        truth |= {(f"{number}.tif", n): list(BLURS)[kinds[n]] for n in range(1, len(kinds))}
    return truth


def keys(rows):
    return list(zip(rows["file"], rows["label"], strict=True))


def answer(space, truth, rounds=1):
    for _ in range(rounds):
        rows = space.suggest()
        names = np.array([truth[key] for key in keys(rows)])
        for name in sorted(set(names)):
            space.correct(rows[names == name], name)
    return rows


@pytest.fixture
def truth(space, tmp_path):
    found = write_folder(tmp_path / "images")
    space.open_folder(tmp_path / "images")
    return found


def test_the_first_twelve_show_every_kind_and_need_no_example(space, truth):
    rows = space.suggest()
    assert len(set(keys(rows))) == 12
    assert {truth[key] for key in keys(rows)} == set(BLURS)
    assert rows["file"].nunique() > 2
    assert rows["predicted"].isna().all()
    assert space.accuracy() is None


def test_later_rows_are_those_of_the_table(space, truth):
    answer(space, truth)
    rows = space.suggest().set_index(["file", "label"])
    table = space.table().set_index(["file", "label"])
    pd.testing.assert_frame_equal(rows, table.loc[rows.index], atol=1e-4)
    assert (rows["annotated"] == "").all()


def test_a_skipped_cell_comes_again_only_when_no_other_is_left(space, truth):
    shown = [key for _ in range(15) for key in keys(space.suggest())]
    assert sorted(shown) == sorted(truth)
    rows = space.suggest(180)
    space.correct(rows[1:], "a")
    assert keys(space.suggest()) == keys(rows[:1])
    space.correct(rows[:1], "a")
    assert space.suggest().empty


def test_a_kind_that_is_two_cells_in_a_hundred_turns_up_and_leads_to_more(space, tmp_path):
    truth = write_folder(tmp_path / "images", 8, (10, 10), rare=0.02)
    space.open_folder(tmp_path / "images")
    rows = pd.concat([answer(space, truth) for _ in range(2)])
    rare = rows[[truth[key] == "streaked" for key in keys(rows)]]
    assert len(rare)
    alike = space.suggest(5, like=rare.iloc[0])
    assert [truth[key] for key in keys(alike)].count("streaked") >= 4
    assert not set(keys(alike)) & set(keys(rows))


def test_the_accuracy_counts_only_predictions_that_were_made_before_the_answer(space, truth):
    answer(space, truth, 2)
    assert space.accuracy() is None
    assert "%" not in space.project.task.describe_accuracy()
    answer(space, truth)
    assert space.accuracy().value > 0.8
    # From here on the user contradicts the model, which then learns those very answers.
    answer(space, {key: "fine" if name != "fine" else "coarse" for key, name in truth.items()})
    space.train()
    assert space.project.task.forecasts().were_right.sum() <= 11
    assert len(space.project.task.forecasts().were_right) == 17
    assert space.accuracy().low < space.accuracy().value < 0.7


def test_the_accuracy_is_saved_and_is_of_these_settings_and_this_folder(space, truth, tmp_path):
    answer(space, truth, 3)
    found = space.accuracy()
    space.save_examples(tmp_path / "saved")
    space.export(tmp_path / "report.html")
    assert f"{found.low:.1%} to {found.high:.1%}" in (tmp_path / "report.html").read_text()
    again = mldcbp.workspace(_viewer := ViewerModel())
    again.open_examples(tmp_path / "saved")
    assert again.accuracy() == found
    again.train()
    assert (
        again.table().set_index(["file", "label"])["annotated"][keys(again.suggest())] == ""
    ).all()

    space.configure(features=["shape"])
    assert space.accuracy() is None
    space.configure(features=None)
    assert space.accuracy() == found
    write_folder(tmp_path / "others")
    space.open_folder(tmp_path / "others")
    assert space.accuracy() is None
    space.export(tmp_path / "other.html")
    assert "has not been measured" in (tmp_path / "other.html").read_text()


def test_a_model_from_elsewhere_is_tested_and_left_alone(space, truth):
    space.model = mldcbp.TextureClassifier().fit_regions(*cells(diameter=24))
    opened = space.model
    answer(space, truth, 3)
    assert space.model is opened
    assert space.accuracy().value > 0.8


@pytest.mark.parametrize("rate", [0.5, 0.75, 0.9])
def test_the_interval_holds_the_accuracy_of_a_model_that_is_still_learning(rate):
    random, shares = np.random.default_rng(0), np.repeat([0.25, 0.5, 0.75], [5, 6, 6])
    then = 1 - (1 - rate) / shares**0.3
    found = [
        Forecasts(random.random(17) < then, np.ones(17), shares).accuracy() for _ in range(300)
    ]
    assert np.mean([low <= rate <= high for _, low, high in found]) > 0.92


def test_it_says_when_answers_have_stopped_helping(space, truth):
    answer(space, truth, 2)
    assert space.project.task.advise(space.project.question_log) == ""
    answer(space, truth, 4)
    assert "stopped helping" in space.project.task.advise(space.project.question_log)


def test_it_says_when_the_classes_are_not_told_apart(space, truth):
    random = np.random.default_rng(0)
    answer(space, {key: random.choice(list("abcde")) for key in truth}, 8)
    assert "not yet told apart" in repr(space.train())
    assert "not yet told apart" in space.project.task.advise(space.project.question_log)


def test_each_image_is_measured_once_and_the_first_are_enough(space, tmp_path, monkeypatch):
    truth = write_folder(tmp_path / "images", 20)
    (tmp_path / "images" / "7.tif").write_bytes(b"II")
    space.open_folder(tmp_path / "images")
    measured, measure = [], memo.measure_regions

    def counted(families, annotated, *given, **named):
        measured.append(annotated.name)
        return measure(families, annotated, *given, **named)

    monkeypatch.setattr(memo, "measure_regions", counted)
    assert len(space.suggest(wait=False)) == 12
    assert len(measured) <= 4
    answer(space, truth, 3)
    space.table()
    assert sorted(measured) == sorted({file for file, _ in truth} - {"7.tif"})


def test_a_large_folder_is_sampled_evenly(space, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "_MOST_OBJECTS", 100)
    write_folder(tmp_path / "images", 10, (8, 8))
    space.open_folder(tmp_path / "images")
    rows = space.suggest(500)
    assert len(rows) == 100
    assert rows["file"].nunique() == 10
    assert 25 < rows["label"].mean() < 40


def test_an_unsorted_folder_of_whole_images(space, tmp_path):
    images, classes = image_set(16)
    for number, image in enumerate(images):
        tifffile.imwrite(tmp_path / f"{number}.tif", image)
    space.open_folder(tmp_path)
    for _ in range(3):
        rows = space.suggest()
        for number, file in enumerate(rows["file"]):
            space.correct(rows.iloc[[number]], classes[int(file[:-4])])
    assert space.accuracy().value == 1
    table = space.table()
    assert list(rows) == list(table)
    assert table["class"].tolist() == [classes[int(file[:-4])] for file in table["file"]]


def test_next_uncertain_searches_the_whole_folder(space, truth, tmp_path):
    image = tifffile.imread(tmp_path / "images" / "4.tif")
    own = tifffile.imread(tmp_path / "images" / "4_mask.tif") == 8
    image[own] = (0.6 * texture("coarse", own.shape) + 0.4 * texture("fine", own.shape))[own]
    tifffile.imwrite(tmp_path / "images" / "4.tif", image)
    space.annotate(*space.viewer.layers[:2], {n: truth["0.tif", n] for n in range(1, 31)})
    space.train()
    visited = [(space.next_uncertain()[1], space.images.current.entry.name) for _ in range(4)]
    assert (8, "4.tif") in visited
    assert len(set(visited)) == 4


def test_a_box_gives_its_class_to_the_objects_in_it(space, truth):
    space.viewer.layers[0].scale = space.viewer.layers[1].scale = 2, 2
    space.add_class("a")
    assert space.box((115, 170), (0, 50)) == 4
    assert sorted(space.project.cells.class_values(space.project.current, ())) == [2, 3, 8, 9]
    space.undo()
    assert not space.project.task.lesson.counts


def test_a_wrong_answer_is_asked_about_once_more_and_never_changed(space, truth):
    slip = answer(space, truth, 2)[:1]
    wrong = next(name for name in BLURS if name != truth[keys(slip)[0]])
    space.correct(slip, wrong)
    rows = space.suggest()
    assert len(rows) == 12
    assert keys(rows[rows["annotated"] != ""]) == keys(rows[:1]) == keys(slip)
    alike = Teacher(space.project.cells, space.project.question_log).resembling(rows.iloc[0])
    assert set(alike["annotated"]) == {truth[keys(slip)[0]]}
    assert (space.suggest()["annotated"] == "").all()
    assert space.table().set_index(["file", "label"])["class"][keys(slip)[0]] == wrong


def test_a_new_batch_is_named_everywhere_and_asked_about_first(space, truth, tmp_path):
    answer(space, truth, 3)
    assert set(space.shares()["note"]) == {""}
    folder = tmp_path / "images"
    labels = tifffile.imread(folder / "0_mask.tif")
    blurred = gaussian_filter(tifffile.imread(folder / "0.tif"), 1.5)
    tifffile.imwrite(folder / "new.tif", blurred)
    tifffile.imwrite(folder / "new_mask.tif", labels)
    space.open_folder(folder)
    assert set(space.suggest()["file"][:6]) == {"new.tif"}
    assert set(space.shares().query("note != ''")["file"]) == {"new.tif"}
    space.export(tmp_path / "report.html")
    assert "may be wrong: new.tif (" in (tmp_path / "report.html").read_text("utf-8")
    space.save_model(tmp_path / "model")
    assert "may be wrong: new.tif (" in run(f"predict '{tmp_path}/model' '{folder}'").stderr
