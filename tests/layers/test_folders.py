"""A folder of images in the viewer: stepping through it, its results, and going on another day."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile
from command_line import run
from napari.components import ViewerModel
from textures import cells, mosaic

import mldcbp
from mldcbp.io.tables import read_table
from mldcbp.layers import opening
from mldcbp.project import jobs, saving

_, LABELS, CLASSES = cells()
EXAMPLES = {n: CLASSES[n] for n in range(1, 7)}
CALIBRATED = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}


@pytest.fixture
def plate(tmp_path):
    for seed, name in enumerate(["A1_1", "A1_2", "B1_1"]):
        (tmp_path / "plate").mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / f"plate/{name}.tif", cells(seed=seed)[0], **CALIBRATED)
        tifffile.imwrite(tmp_path / f"plate/{name}_labels.tif", LABELS)
    return tmp_path / "plate"


@pytest.fixture
def begun(space, plate):
    assert space.open_folder(plate) == 3
    space.annotate("A1_1", "A1_1 objects", EXAMPLES)
    space.train()


def test_the_viewer_the_arrays_and_the_command_line_give_one_table(space, plate, begun, tmp_path):
    space.group_by_name("^[^_]+")
    space.export(tmp_path / "viewer.csv", measures=True)
    space.export_shares(tmp_path / "viewer shares.csv")
    classes = pd.DataFrame(
        {"file": "A1_1.tif", "label": EXAMPLES.keys(), "class": EXAMPLES.values()}
    )
    classes.to_csv(tmp_path / "classes.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        run("train plate --regions plate --table classes.csv -o m.mldcbp")
        run(
            "predict m.mldcbp plate --table classes.csv --group-pattern ^[^_]+ --measures "
            "-o command.csv --summary 'command shares.csv'"
        )
    for name in (".csv", " shares.csv"):
        seen, commanded = (pd.read_csv(tmp_path / (way + name)) for way in ("viewer", "command"))
        pd.testing.assert_frame_equal(seen, commanded, atol=1e-4)
    model = mldcbp.TextureClassifier().fit_regions(cells()[0], LABELS, EXAMPLES, pixel_size=0.5)
    expected = model.predict_regions(cells(seed=2)[0], LABELS, pixel_size=0.5)
    seen = space.table().query("file == 'B1_1.tif'").reset_index(drop=True)
    pd.testing.assert_frame_equal(
        seen[list(expected)],
        expected,
        atol=1e-4,
    )


def test_one_image_is_open_at_a_time_and_is_classified_as_it_appears(viewer, space, begun):
    space.next_image()
    assert [layer.name for layer in viewer.layers] == [
        "A1_2",
        "A1_2 objects",
        "A1_2 objects examples",
        "A1_2 objects predicted",
    ]
    space.next_image(-1)
    assert viewer.layers["A1_1 objects"].features["class"][1:7].tolist() == list(EXAMPLES.values())


def test_rows_of_closed_images_can_be_corrected_and_visited(viewer, space, begun):
    space.correct(space.table().query("file == 'B1_1.tif' and label == 9"), "odd")
    assert space.table().query("annotated == 'odd'")["label"].tolist() == [9]
    space.go_to("B1_1.tif", label=9)
    assert viewer.layers["B1_1 objects"].get_value(viewer.scene.camera.center[-2:], world=True) == 9


def test_a_spot_check_is_blind_is_not_trained_on_and_is_saved(space, begun, tmp_path):
    sample = space.start_spot_check(20)
    assert list(sample) == ["file", "plane", "label"]
    for place, label in enumerate(sample["label"]):
        check = space.judge([place], CLASSES[label] if place else "debris")
    assert check.shares().set_index("class").at["debris", "corrected"] > 0
    assert space.project.task.lesson.counts.total() == 6
    space.save_examples(tmp_path / "e")
    later = mldcbp.workspace(viewer := ViewerModel())
    later.open_examples(tmp_path / "e")
    later.train()
    assert "Spot check" in later.export(tmp_path / "report.html").read_text("utf-8")
    assert "A1_1" in viewer.layers


@pytest.mark.parametrize("moved", ["nothing", "everything", "the images"])
def test_another_day_brings_back_the_layers_the_score_and_the_table(
    space, plate, begun, moved, tmp_path
):
    space.next_image()
    space.annotate("A1_2", "A1_2 objects", {7: "fine", 8: "fine", 9: "streaked"})
    space.set_group("A1_2", "mouse 2")
    score, table, saved = space.train(), space.table(), tmp_path / "e"
    space.save_examples(saved)
    if moved != "nothing":
        (tmp_path / "new").mkdir()
        shutil.move(plate, tmp_path / "new")
    saved = shutil.move(saved, tmp_path / "new") if moved == "everything" else saved

    later = mldcbp.workspace(viewer := ViewerModel())
    if moved == "the images":
        assert len(later.open_examples(saved)) == 6
    assert not later.open_examples(
        saved, folder=tmp_path / "new" if moved == "the images" else None
    )
    assert [layer.name for layer in viewer.layers][:2] == ["A1_2", "A1_2 objects"]
    assert str(later.train()) == str(score)
    pd.testing.assert_frame_equal(later.table(), table, atol=1e-4)


def test_a_file_that_was_replaced_is_not_taken_for_the_annotated_one(space, plate, begun, tmp_path):
    space.save_examples(tmp_path / "e")
    tifffile.imwrite(plate / "A1_1.tif", cells(seed=9)[0], **CALIBRATED)
    later = mldcbp.workspace(viewer := ViewerModel())
    later.open_examples(tmp_path / "e")
    assert later.train().confusion.to_numpy().sum() == 6
    assert not viewer.layers
    assert "no longer holds the same pixels" in later.table()["note"].iat[-1]


def test_an_image_that_fails_keeps_a_row_with_the_reason(space, plate, begun, tmp_path):
    (plate / "B1_1.tif").write_bytes(b"II")
    table = read_table(space.export(tmp_path / "t.csv"))
    assert table["file"].value_counts().tolist() == [24, 24, 1]
    assert "B1_1.tif" in table["note"].iat[-1]


def test_next_image_goes_past_a_damaged_file(viewer, space, plate, begun):
    (plate / "A1_2.tif").write_bytes(b"II")
    assert "A1_2.tif" in space.next_image()
    assert viewer.layers[0].name == "B1_1"


def test_the_results_are_of_the_last_folder_and_the_first_keeps_its_edits(
    viewer, space, plate, begun
):
    viewer.layers["A1_1 objects"].fill((112, 176), 0)
    space.open_folder(shutil.copytree(plate, plate.with_name("copy")))
    space.train()
    assert space.table()["file"].value_counts().tolist() == [24] * 3
    assert space.project.task.lesson.counts.total() == 6
    space.open_folder(plate)
    assert space.table()["file"].value_counts().tolist() == [24, 24, 23]


def test_an_image_that_the_finder_does_not_suit_opens_without_objects(viewer, space, tmp_path):
    space.find_objects(viewer.add_image(cells()[0]))
    tifffile.imwrite(tmp_path / "two.tif", np.stack([cells()[0]] * 2), imagej=True)
    space.open_folder(tmp_path)
    assert space.find_objects(viewer.layers[-1]).data.max() > 0


def test_opening_a_project_in_place_of_this_one_goes_back_to_it(viewer, space, begun, tmp_path):
    before = space.table()
    space.save_examples(tmp_path / "e")
    space.annotate("A1_1", "A1_1 objects", {1: "odd", 9: "odd"})
    space.open_examples(tmp_path / "e", replace=True)
    space.train()
    pd.testing.assert_frame_equal(space.table(), before, atol=1e-4)
    space.new_project()
    assert not (
        viewer.layers
        or space.model
        or space.project.document.entries
        or len(space.project.task.classes)
    )


def test_unsaved_examples_leave_a_recovery_copy_until_they_are_saved(space, begun, tmp_path):
    space.recovery.write(wait=True)
    assert not saving.abandoned()  # its viewer is still running
    space.recovery.close()
    (copy,) = saving.abandoned()
    later = mldcbp.workspace(viewer := ViewerModel())
    later.open_examples(copy)
    assert (later.project.task.lesson.counts.total(), len(viewer.layers)) == (6, 3)
    space.save_examples(tmp_path / "e")
    assert not saving.abandoned()


@pytest.mark.parametrize(
    ("name", "value"), [("without_border", True), ("reference", "DMSO"), ("distance_to", "tumour")]
)
def test_a_setting_of_the_results_is_unsaved_work(space, begun, tmp_path, name, value):
    space.save_examples(tmp_path / "e")
    assert not space.recovery.has_unsaved_work
    space.project.edit(replace(space.project.document, **{name: value}))
    assert space.recovery.has_unsaved_work


def test_exported_maps_are_all_of_the_present_model_and_names(viewer, space):
    pixels, _, scribbles = mosaic()
    strokes = space.strokes(viewer.add_image(pixels, name="a"))
    strokes.data[:] = scribbles
    space.train()
    space.predict_map(viewer.add_image(pixels.copy(), name="b"))
    strokes.data = np.where(scribbles == 2, 1, scribbles)
    space.train("a", strokes)
    space.rename_class("class 1", "stroma")
    space.change_class("class 3", background=True)
    space.table()
    viewer.layers.remove("b")
    space.rename_class("stroma", "tumour")
    first, second = (rows.set_index("class") for _, rows in space.table().groupby("file"))
    assert first["pixels"].to_dict() == second["pixels"].to_dict()
    assert first["share"].dropna().to_dict() == {"tumour": 1}
    strokes.data = scribbles
    space.train("a", strokes)
    assert "closed, and came from no file" in space.table()["note"].iat[-1]


def test_a_map_can_be_confined_and_turned_into_objects(viewer, space):
    pixels, _, scribbles = mosaic()
    space.strokes(image := viewer.add_image(pixels)).data[:] = scribbles
    space.train()
    space.confine(image, viewer.add_shapes([[(0, 0), (19, 39)], [(100, 150), (129, 179)]]))
    areas = space.table().query("pixels > 0")[["region", "class", "pixels"]]
    assert areas.to_numpy().tolist() == [[1, "class 1", 800], [2, "class 3", 900]]
    assert np.count_nonzero(space.objects_from_map(image, "class 3").data) == 900


def test_overlapping_regions_count_once_and_a_maps_settings_are_saved(viewer, space, tmp_path):
    pixels, _, scribbles = mosaic()
    tifffile.imwrite(tmp_path / "m.tif", pixels)
    space.open_folder(tmp_path)
    space.strokes("m").data[:] = scribbles
    space.configure(min_area=50)
    space.confine("m", viewer.add_shapes([[(0, 0), (19, 39)], [(10, 0), (29, 39)]]))
    space.train()
    table = space.table()
    assert table.query("pixels > 0")[["region", "pixels"]].to_numpy().tolist() == [
        [1, 800],
        [2, 800],
        [0, 1200],
    ]
    assert (
        space.shares().query("level == 'all'")["area"].sum()
        == space.summary()["area"].sum()
        == 1200
    )
    space.save_model(tmp_path / "model")
    assert mldcbp.load_model(tmp_path / "model").min_area_ == 50
    space.save_examples(tmp_path / "e")
    space.open_examples(tmp_path / "e", replace=True)
    space.train()
    assert space.model.min_area_ == 50
    pd.testing.assert_frame_equal(space.table(), table)


def test_strokes_on_a_slide_train_alike_from_the_saved_crops(viewer, space, tmp_path):
    pixels, _, scribbles = mosaic(600)
    space.strokes(viewer.add_image(pixels)).data[:] = scribbles
    space.train()
    space.save_examples(tmp_path / "e")
    later = mldcbp.workspace(viewer := ViewerModel())
    later.open_examples(tmp_path / "e")
    later.train()
    assert (later.model.predict_map(pixels) == space.model.predict_map(pixels)).mean() > 0.995


def test_the_next_image_takes_over_the_layers_and_nothing_of_the_last(viewer, space, begun):
    space.predict("A1_1", "A1_1 objects")
    before = list(viewer.layers)
    space.next_image()
    assert list(viewer.layers) == before
    np.testing.assert_array_equal(viewer.layers["A1_2"].data, cells(seed=1)[0])
    assert not viewer.layers["A1_2 objects examples"].data.any()
    assert set(viewer.layers["A1_2 objects"].features["class"]) == {""}


def test_an_image_that_changes_after_it_was_read_ahead_is_read_again(viewer, space, plate, begun):
    jobs.run(opening.read_ahead(space.project))
    assert space.project.cells.predicted(space.project.cells.images["A1_2.tif"])
    changed = cells(seed=7)[0]
    tifffile.imwrite(plate / "A1_2.tif", changed, **CALIBRATED)
    space.next_image()
    np.testing.assert_array_equal(viewer.layers["A1_2"].data, changed)
    expected = space.model.predict_regions(changed, LABELS, pixel_size=0.5)
    seen = space.table().query("file == 'A1_2.tif'")
    np.testing.assert_allclose(seen["confidence"], expected["confidence"], atol=1e-4)


def test_a_new_project_has_no_listing_of_the_last_folder(space, plate):
    space.open_folder(plate)
    assert space.listing.source == plate
    space.new_project()
    assert space.listing is None
