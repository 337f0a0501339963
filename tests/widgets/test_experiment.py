"""Conditions and compartments, from the step Check."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import studies
import tifffile

import mldcbp
from mldcbp.widgets.common import controls

WELLS = "A01", "A02", "B01", "B02"


@pytest.fixture
def taught(user, dialogs):
    (folder := dialogs / "images").mkdir()
    for number, well in enumerate(WELLS):
        image, labels = studies.slide(number)
        is_dropped = (labels % 2 == 0) & (labels > 170 - 40 * number)
        tifffile.imwrite(folder / f"{well}.tif", image)
        tifffile.imwrite(folder / f"{well}_mask.tif", labels * ~is_dropped)
    user.space.open_folder(folder)
    user.space.annotate("A01", "A01 objects", studies.CLASSES)
    user.space.train()
    return user.space


def settle(user, results):
    user.qtbot.wait(400)  # the dock waits for edits to end
    user.wait(results)


def test_conditions_are_typed_or_opened_and_reach_the_files(user, taught, dialogs):
    results = user.check()
    results.tabs.setCurrentWidget(page := results.conditions)
    settle(user, results)
    assert "plate map" in page.remark.text() and not page.save_button.isEnabled()
    for number, name in enumerate(["DMSO", "dmso ", "<b>drug"]):
        page.groups.item(number, 1).setText(name)
    user.qtbot.waitUntil(lambda: "<b>drug has only one replicate" in page.remark.text())

    (dialogs / "map.txt").write_text("\t1\t2\nA\tcontrol\tcontrol\nB\t<b>drug\t<b>drug\n")
    user.press(results, page.map_button)
    settle(user, results)
    assert page.comparison["replicates"].tolist() == [2, 2] and page.reference.value == "control"
    pd.testing.assert_frame_equal(page.comparison, taught.compare_conditions())
    user.press(results, page.figure_button), user.press(results, results.report_button)
    assert "&lt;b&gt;drug" in (dialogs / "saved.svg").read_text("utf-8")
    report = (dialogs / "saved.html").read_text("utf-8")
    assert "Welch" in report and "<b>drug" not in report

    taught.save_examples(dialogs / "project.mldcbp-examples")
    taught.open_examples(dialogs / "project.mldcbp-examples", replace=True)
    assert taught.project.task.reference == "control"
    assert list(taught.table().groupby("file")["condition"].first())[1:3] == [
        "control",
        "<b>drug",
    ]


def test_tissue_and_cells_give_the_command_lines_densities(user, taught, dialogs, monkeypatch):
    classifier = user.open("Classifier")
    monkeypatch.setattr(controls, "ask_for_text", lambda *_: "0,5 µm")
    user.pick(classifier, classifier.picker.axes, "Pixel size")
    taught.choose("A01", user.viewer.add_labels(studies.strokes()), strokes=True)
    taught.train()
    taught.choose("A01", "A01 objects")
    taught.train()
    taught.measure_distance("class 1")
    results = user.check()
    settle(user, results)
    assert (
        "Per mm²" in results.shares.view.frame and results.shares.plots.value[0] == "compartments"
    )
    options = {"within": taught.project.tissue.model, "distance_to": "class 1", "pixel_size": 0.5}
    expected = mldcbp.predict_files(taught.model, dialogs / "images", **options)
    pd.testing.assert_frame_equal(
        *(t.drop(columns="annotated") for t in (taught.table(), expected))
    )


def test_drawn_regions_are_compartments_and_are_saved(user, taught, dialogs):
    corners = np.array([[0, 0], [0, 383], [383, 383], [383, 0]])
    user.viewer.add_shapes([corners], name="drawn", features={"name": ["left"]})
    taught.set_compartments("A01", "drawn")
    taught.save_examples(path := Path(dialogs, "project.mldcbp-examples"))
    taught.open_examples(path, replace=True)
    taught.train()
    rows = taught.table().query("file == 'A01.tif'")
    assert (rows["compartment"] == np.where(rows["centroid_column"] < 384, "left", "")).all()


def test_a_drawn_shape_does_not_take_the_place_of_an_images_cells(user, taught):
    classifier = user.open("Classifier")
    user.press(classifier, classifier.next_button)
    counts = taught.table()["file"].value_counts()
    user.viewer.add_shapes([[(5, 5), (60, 60)]], shape_type="rectangle")
    settle(user, classifier)
    pd.testing.assert_series_equal(taught.table()["file"].value_counts(), counts)


def test_an_image_that_is_open_before_its_project_gets_its_cells(user, taught, dialogs):
    counts = taught.table()["file"].value_counts()
    classifier = user.open("Classifier")
    user.more(classifier, "Project", "Save")
    assert not taught.recovery.has_unsaved_work
    taught.new_project()
    user.viewer.open(dialogs / "images/A01.tif", plugin="napari-mldcbp")
    user.viewer.add_shapes([[(5, 5), (60, 60)]], shape_type="rectangle")
    user.more(classifier, "Project", "Open…")
    settle(user, classifier)
    assert classifier.picker.target.layer.name == "A01 objects"
    pd.testing.assert_series_equal(taught.table()["file"].value_counts(), counts)
    taught.set_group("A01", "mouse 1")
    assert taught.recovery.has_unsaved_work


def test_a_typed_pixel_size_outlasts_next_image_and_an_image_that_is_open(user, taught, dialogs):
    classifier, histograms = user.open("Classifier"), user.open("Histograms")
    shapes = user.viewer.add_shapes([[(5, 5), (60, 60)]], shape_type="rectangle")
    settle(user, histograms)
    taught.set_compartments("A01", shapes)
    taught.read_as("A01", pixel_size=0.25)
    for _ in WELLS:
        user.press(classifier, classifier.next_button)
    assert len(taught.project.document.entries) == len(WELLS)
    assert taught.table()["area_um2"].notna().all()
    taught.save_examples(dialogs / "saved.mldcbp-examples")
    taught.new_project()
    user.viewer.open(dialogs / "images/A01.tif", plugin="napari-mldcbp")
    user.more(classifier, "Project", "Open…")
    settle(user, classifier)
    assert taught.table()["area_um2"].notna().all()
