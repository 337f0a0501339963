"""From a folder of raw images to the report, by mouse and keys, with a quit in the middle."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import tifffile
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from scipy.ndimage import center_of_mass

from mldcbp.layers.samples import CLASSES, make_cells

FIELDS = {f"{well}/{well}.tif": make_cells(seed) for seed, well in enumerate(["control", "drug"])}


def click_nuclei(user, widget, file, per_class):
    _, labels, classes = FIELDS[file]
    for key, name in enumerate(CLASSES, 1):
        user.key(str(key))
        for label in [n for n in classes if classes[n] == name][:per_class]:
            user.drag(center_of_mass(labels == label))
            user.wait(widget)


def true_classes(table):
    places = table[["file", "centroid_row", "centroid_column"]].itertuples(index=False)
    return [FIELDS[f][2].get(FIELDS[f][1][round(y), round(x)], CLASSES[0]) for f, y, x in places]


def test_from_raw_images_to_the_report(user, dialogs, make_napari_viewer, qtbot):
    for file, (image, *_) in FIELDS.items():
        (dialogs / "images" / file).parent.mkdir(parents=True)
        tifffile.imwrite(dialogs / "images" / file, image)
    widget = user.open("Classifier")
    user.press(widget, widget.opening.folder_button)
    user.choose_job(widget, "Cells")
    user.add_classes(widget, *CLASSES)
    click_nuclei(user, widget, "control/control.tif", 3)
    user.viewer.close()  # without saving
    user.join_workers()
    user.delete_closed_widgets()

    user = type(user)(make_napari_viewer(show=True), qtbot)
    widget = user.open("Classifier")
    user.press(widget, widget.recovery.restore_button)
    assert user.space.project.task.lesson.counts.total() == 9
    assert "control objects predicted" in user.viewer.layers
    user.press(widget, widget.next_button)
    assert "drug objects predicted" in user.viewer.layers
    click_nuclei(user, widget, "drug/drug.tif", 1)
    user.press(widget, widget.on_image.check_button)

    results = widget.results
    gallery = results.gallery.view
    qtbot.waitUntil(lambda: len(results.gallery.table) > 90)
    gallery.setFocus()
    QTest.keyClick(gallery, "1")
    user.wait(results)
    user.space.undo()
    assert user.space.project.task.lesson.counts.total() == 12
    qtbot.wait(400)
    user.wait(results)

    assert "unchecked" in results.shares.remark.text()
    results.tabs.setCurrentWidget(page := results.squares)
    user.press(results, page.start_button)
    marks = user.space.square_view
    while not marks.cells:
        user.key(Qt.Key.Key_Return)
        user.wait(results)
    number, (*first, name), others = page.number, marks.cells[0], marks.cells[1:]
    user.drag(first)  # which leaves the pointer there
    user.key("X")
    assert marks.cells == others
    user.key(str(CLASSES.index(name) + 1))
    user.drag(first)
    for _ in range(3):
        user.key(Qt.Key.Key_Return)
        user.wait(results)
    *kept, added = user.space.project.document.count_check.squares[number].cells
    assert kept == others
    assert added == (pytest.approx(first[0], abs=1), pytest.approx(first[1], abs=1), name)
    user.press(results, page.stop_button)
    qtbot.waitUntil(lambda: len(page.view.frame) == 3, timeout=60_000)
    assert "would halve" in page.outcome.text()
    assert "marks" not in user.viewer.layers
    assert user.space.images.current.regions.visible
    assert user.space.project.task.lesson.counts.total() == 12

    for button in (results.table_button, results.report_button):
        user.press(results, button)
    saved = pd.read_csv(dialogs / "saved.csv")
    assert saved["group"].value_counts().to_dict() == pytest.approx(
        {"control": 49, "drug": 49}, abs=2
    )
    assert np.mean(saved["predicted"] == true_classes(saved)) > 0.9
    report = html.unescape(re.sub("<[^>]*>", " ", (dialogs / "saved.html").read_text("utf-8")))
    assert all(words in report for words in ("recounted", "Methods", "watershed", "drug"))
