"""What is on show always follows from what the user has said, and from the files as they are."""

import json
import re
import shutil
import zipfile
from pathlib import PurePosixPath, PureWindowsPath
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import studies
import tifffile
import zarr
from napari.components import ViewerModel
from textures import cells

import mldcbp
from mldcbp.io.tables import read_table, write_table
from mldcbp.layers import samples

_, LABELS, CLASSES = cells()
EXAMPLES = {n: CLASSES[n] for n in range(1, 7)}


def write_images(folder, names, first_seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    for seed, name in enumerate(names, first_seed):
        tifffile.imwrite(folder / f"{name}.tif", cells(seed=seed)[0])
        tifffile.imwrite(folder / f"{name}_mask.tif", LABELS)
    return folder


def teach(space, rounds):
    for _ in range(rounds):
        rows = space.suggest()
        for name, some in rows.groupby(rows["label"].map(CLASSES)):
            space.correct(some, name)


def another_workspace():
    space = mldcbp.workspace(viewer := ViewerModel())
    space.kept_viewer = viewer
    return space


@pytest.fixture
def folder(space, tmp_path):
    space.open_folder(write_images(tmp_path / "work/images", "abcd"))
    space.annotate("a", "a objects", EXAMPLES)
    return tmp_path / "work/images"


@pytest.mark.parametrize("addition", ["images", "a class"])
def test_an_accuracy_speaks_only_for_what_it_was_drawn_from(space, folder, addition):
    teach(space, 3)
    assert space.accuracy()
    if addition == "images":
        space.open_folder(write_images(folder, "e", 9))
    else:
        space.add_class("debris")
    assert space.accuracy() is None


def test_a_colleagues_project_brings_examples_and_nothing_else(space, folder, tmp_path):
    hers = another_workspace()
    hers.open_folder(write_images(tmp_path / "hers", "wxyz", 10))
    teach(hers, 3)
    hers.shares(without_border=True)
    assert hers.accuracy()
    hers.save_examples(tmp_path / "her project")
    for _ in range(2):
        space.open_examples(tmp_path / "her project")
        assert space.model.provenance_["examples"] == 6 + 36
        assert space.accuracy() is None
        assert not space.project.document.without_border
        assert space.table()["file"].unique().tolist() == [f"{name}.tif" for name in "abcd"]


def test_an_answer_follows_its_pixels_when_masks_are_replaced(space, folder):
    rows = space.table().query("file == 'b.tif' and label == 3")
    tifffile.imwrite(folder / "b_mask.tif", np.where(LABELS, 25 - LABELS, 0))
    space.correct(rows, "odd")
    assert space.table().query("annotated == 'odd'")["label"].tolist() == [22]


def test_a_zarr_mask_that_is_edited_on_disk_is_read_again(space, folder):
    (folder / "b_mask.tif").unlink()
    mask = zarr.create_array(folder / "b_mask.zarr", data=LABELS)
    space.open_folder(folder)
    assert len(space.table()) == 96
    mask[:32] = 0
    assert len(space.table()) == 90


def test_an_opened_model_keeps_the_order_of_its_keys(space, folder, tmp_path):
    space.save_model(tmp_path / "model")
    later = another_workspace()
    later.open_model(tmp_path / "model")
    assert later.project.task.classes == space.project.task.classes


def test_judgements_and_conditions_outlive_a_quit_with_an_opened_model(space, folder, tmp_path):
    space.save_model(tmp_path / "model")
    space.new_project()
    space.open_model(tmp_path / "model")
    space.open_folder(folder)
    space.start_spot_check(10)
    check = space.judge(range(10), "fine")
    space.set_condition("b.tif", "drug")
    space.recovery.close()
    later = another_workspace()
    later.open_examples(space.recovery.path)
    assert later.project.task.spot_check_of(later.results()) == check
    pd.testing.assert_frame_equal(later.table(), space.table())


def test_compartments_come_back_and_methods_says_how_they_were_made(space, tmp_path):
    for number in range(2):
        image, labels = studies.slide(number)
        tifffile.imwrite(tmp_path / f"{number}.tif", image)
        tifffile.imwrite(tmp_path / f"{number}_mask.tif", labels)
    space.open_folder(tmp_path)
    space.annotate("0", "0 objects", studies.CLASSES)
    space.strokes("0").data = studies.strokes()
    space.next_image()
    assert "1 objects" in space.viewer.layers
    space.choose("1", "1 objects")
    space.save_examples(tmp_path / "project")
    later = another_workspace()
    later.open_examples(tmp_path / "project")
    assert later.table()["compartment"].nunique() > 1
    pd.testing.assert_frame_equal(later.table(), space.table(), atol=1e-3)
    assert (
        "strokes" in later.export(tmp_path / "report.html").read_text("utf-8").split("Methods")[-1]
    )


def test_a_typed_pixel_size_holds_for_images_that_are_added(space, folder):
    space.read_as("a", pixel_size=0.5)
    space.open_folder(write_images(folder, "e", 9))
    table = space.table()
    assert (table["area_um2"] == table["area"] / 4).all() and table["file"].nunique() == 5


def test_a_sample_never_enters_the_users_work(viewer, space):
    for data, arguments, kind in samples.cells():
        getattr(viewer, f"add_{kind}")(data, **arguments)
    space.train("sample", "cells")
    image, labels = viewer.add_image(cells()[0], name="mine"), viewer.add_labels(LABELS)
    space.annotate(image, labels, {1: "a", 2: "b"})
    assert space.model.classes_.tolist() == ["a", "b"]
    assert set(space.table()["file"]) == {"mine"}
    with pytest.raises(ValueError, match="A sample would mix"):
        space.train("sample", "cells")


def test_an_image_that_a_copy_lacks_is_not_read_from_the_original(space, folder, tmp_path):
    space.save_examples(folder.parent / "project")
    copy = shutil.copytree(folder.parent, tmp_path / "copy")
    (copy / "images/c.tif").unlink()
    assert another_workspace().open_examples(copy / "project") == [copy / "images/c.tif"]


@pytest.mark.parametrize("written", [PureWindowsPath, PurePosixPath])
def test_a_project_moves_between_systems(space, folder, tmp_path, written):
    space.save_examples(path := folder.parent / "project")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    root = "D:/my data" if written is PureWindowsPath else "/home/data"

    def moved(match):
        return json.dumps(str(written(root + match[1])))

    header = members["header.json"].decode()
    members["header.json"] = re.sub(f'"{re.escape(folder.parent.as_posix())}(.*?)"', moved, header)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    later = another_workspace()
    assert not later.open_examples(path)
    pd.testing.assert_frame_equal(later.table(), space.table(), atol=1e-3)


def test_a_closed_example_follows_a_mask_that_changed_since_it_was_saved(space, folder, tmp_path):
    space.next_image()
    space.save_examples(tmp_path / "project")
    tifffile.imwrite(folder / "a_mask.tif", smaller := LABELS * (np.arange(192) % 32 < 20))
    later = another_workspace()
    later.open_examples(tmp_path / "project")
    model = mldcbp.TextureClassifier().fit_regions(cells()[0], smaller, EXAMPLES)
    expected = model.predict_regions(cells()[0], smaller)["confidence"]
    for each in (space, later):
        np.testing.assert_allclose(each.table()["confidence"][:24], expected, atol=1e-3)


def test_areas_are_stored_once_and_a_column_of_ones_own_is_no_map(space, folder, tmp_path):
    space.read_as("a", pixel_size=0.5)
    squares = [
        [(row, column), (row + 7, column + 7)]
        for row in range(0, 128, 8)
        for column in range(0, 192, 8)
    ]
    names = {"name": [f"region {number}" for number in range(len(squares))]}
    space.set_compartments("a", space.viewer.add_shapes(squares, features=names))
    table = space.table()
    assert (table["compartments_mm2"] != "").sum() == 1
    write_table(table.assign(pixels=1), tmp_path / "table.csv")
    pd.testing.assert_frame_equal(
        mldcbp.summarise(read_table(tmp_path / "table.csv")), space.shares()
    )


def test_what_cannot_be_done_is_refused_at_once(space, folder, tmp_path):
    with pytest.raises(ValueError, match="min_area"):
        space.configure(min_area=-5)
    with pytest.raises(ValueError, match="measures"):
        space.export(tmp_path / "a.geojson", measures=True)
    space.save_examples(tmp_path / "project")


def test_renaming_a_class_keeps_what_was_worked_out(space, folder):
    before = space.table()
    rows = space.project.cells.predicted(space.project.cells.images["b.tif"]).rows
    space.rename_class("fine", "grainy")
    cells_task = space.project.cells
    assert cells_task.predicted(cells_task.images["b.tif"]).rows["confidence"] is rows["confidence"]
    expected = before.replace("fine", "grainy").rename(
        columns={"probability_fine": "probability_grainy"}
    )
    pd.testing.assert_frame_equal(space.table(), expected)
    assert "grainy" in space.score().confusion


def test_a_renamed_class_stays_one_although_files_have_its_old_name(space, folder):
    for name in "abcd":
        space.export(folder.parent / f"{name}.geojson")
        space.next_image()
    for name in "abcd":
        (folder / f"{name}_mask.tif").unlink()
        shutil.move(folder.parent / f"{name}.geojson", folder)
    later = another_workspace()
    later.open_folder(folder)
    later.rename_class("fine", "smooth")
    later.next_image()
    later.correct(later.table().query("file == 'c.tif' and label == 2"), "coarse")
    assert set(later.table()["class"]) == {"smooth", "coarse", "streaked"}
    later.save_examples(folder.parent / "renamed.mldcbp-examples")
    reopened = another_workspace()
    reopened.open_examples(folder.parent / "renamed.mldcbp-examples")
    assert set(reopened.table()["class"]) == {"smooth", "coarse", "streaked"}


def test_what_was_said_of_a_folder_outlasts_another_and_holds_for_new_images(space, tmp_path):
    for well in ("w1", "w2"):
        write_images(tmp_path / "plate" / well, "ab")
    space.open_folder(tmp_path / "plate")
    space.annotate("a", "a objects", EXAMPLES)
    space.set_condition("w2", "drug")
    space.read_as("a", pixel_size=0.5)
    space.open_folder(write_images(tmp_path / "other", "x", 7))
    assert space.table()["area_um2"].isna().all()
    space.save_examples(tmp_path / "project")
    space.open_examples(tmp_path / "project", replace=True)
    write_images(tmp_path / "plate/w2", "c")
    space.open_folder(tmp_path / "plate")
    table = space.table()
    assert table["condition"].tolist() == [""] * 48 + ["drug"] * 72
    assert table["area_um2"].notna().all()


def test_undo_brings_back_closed_images_but_not_into_another_folder(space, folder, tmp_path):
    space.next_image()
    space.viewer.layers["b objects"].fill((16, 16), 0)
    space.next_image()
    before = space.table()
    space.forget_closed()
    space.undo()
    pd.testing.assert_frame_equal(space.table(), before)
    space.forget()
    space.open_folder(write_images(tmp_path / "other", "x", 7))
    space.undo()
    assert set(space.table()["file"]) == {"x.tif"}


def test_a_map_by_the_model_of_the_objects_follows_that_model(space, folder):
    before = space.predict_map("a").data.copy()
    space.annotate("a", "a objects", {1: "coarse", 4: "coarse", 2: "fine", 5: "fine"})
    assert (space.predict_map("a").data != before).mean() > 0.3


def test_a_recovery_copy_that_failed_is_written_on_quitting(space, folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("mldcbp.project.saving.write_project", Mock(side_effect=OSError("full")))
        space.recovery.write(wait=True)
    assert "full" in space.recovery.error
    space.recovery.close()
    assert space.recovery.path.exists()
