"""Teaching with the keyboard."""

import numpy as np
import pytest
import tifffile
from qtpy.QtCore import Qt
from qtpy.QtGui import QImage
from qtpy.QtTest import QTest
from textures import BLURS, cells, mosaic

from mldcbp.widgets.common import controls


@pytest.fixture
def classifier(user, dialogs):
    (dialogs / "images").mkdir()
    for seed in range(6):
        image, labels, _ = cells(seed=seed)
        tifffile.imwrite(dialogs / "images" / f"{seed}.tif", image)
        tifffile.imwrite(dialogs / "images" / f"{seed}_mask.tif", labels)
    widget = user.open("Classifier")
    user.press(widget, widget.opening.folder_button)
    return widget


def test_from_a_folder_to_an_accuracy_with_number_keys(user, classifier, monkeypatch):
    user.choose_job(classifier, "Cells")
    user.press(classifier, classifier.opening.next_button)
    teach, truth = classifier.questions, cells()[2]

    def press(key):
        QTest.keyClick(teach.view, key)

    def answer(label):
        names = [kind.name for kind in user.space.project.task.classes]
        monkeypatch.setattr(controls, "ask_for_text", lambda *_: truth[label])
        press(str([*names, truth[label]].index(truth[label]) + 1))

    first = teach.shown_rows
    press(Qt.Key.Key_Space)
    press("7")  # no class has it
    for label in first["label"][1:]:
        answer(label)
    assert teach.question.text() == "Choosing the next twelve…"
    press(Qt.Key.Key_Space)  # too early, and must not take back the last answer
    user.wait(teach)
    assert user.space.project.task.lesson.counts.total() == 11
    assert teach.shown_rows is not first
    assert "%" not in teach.accuracy.headline.text()

    user.press(teach, teach.back_button)
    assert [teach.view.caption(n)[0] for n in range(2)] == ["(skipped)", truth[first["label"][1]]]
    answer(first["label"][0])
    user.press(teach, teach.next_button)
    answer(teach.shown_rows["label"][0])
    for _ in range(2):  # at once, while that answer is still being taken in
        QTest.keyClick(teach.view, Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
    user.wait(teach)
    assert teach.shown_rows is first
    assert user.space.project.task.lesson.counts.total() == 11
    answer(first["label"][0])
    for _ in range(2):
        for label in teach.shown_rows["label"]:
            answer(label)
        user.wait(teach)
    assert user.space.project.task.lesson.counts.total() == 36
    assert f"{user.space.accuracy().value:.0%}" in teach.accuracy.headline.text()
    user.wait(classifier)
    assert classifier.verticalScrollBar().maximum() == 0

    kind = truth[teach.shown_rows["label"][0]]
    user.press(teach, teach.like_button)
    assert {truth[label] for label in teach.shown_rows["label"]} == {kind}
    user.qtbot.waitUntil(lambda: not (teach.measuring.busy or teach.view.busy), timeout=60_000)
    user.wait(classifier)


def test_a_marker_that_is_clicked_stays_in_view(user, dialogs):
    image, labels, _ = cells()
    (dialogs / "images").mkdir()
    panel = np.random.default_rng(0).poisson(image, (12, *image.shape)).astype("u2")
    tifffile.imwrite(dialogs / "images/a.tif", panel, metadata={"axes": "CYX"})
    tifffile.imwrite(dialogs / "images/a_mask.tif", labels)
    widget = user.open("Classifier")
    user.press(widget, widget.opening.folder_button)
    user.teach(widget, widget.questions)
    user.qtbot.waitUntil(lambda: len(widget.stage._marker_boxes) == 10, timeout=60_000)
    number, box = list(widget.stage._marker_boxes.items())[3]
    QTest.mouseClick(widget.stage, Qt.MouseButton.LeftButton, pos=box.center().toPoint())
    QTest.keyClick(widget.questions.view, " ")
    user.qtbot.waitUntil(lambda: "★" in widget.stage.close_up.markers[0][1], timeout=60_000)
    assert [one.channel for one in user.space.project.look.channels] == [number]
    assert widget.stage.close_up.markers[0][0] == number
    user.qtbot.waitUntil(lambda: not (widget.stage.jobs.busy or widget.questions.view.busy))


def test_a_drag_with_shift_gives_a_class_to_all_in_the_box(user, classifier):
    user.add_classes(classifier, "a")
    centre = user.viewer.scene.camera.center
    user.drag((2, 2), (30, 60), (62, 94), modifier=Qt.KeyboardModifier.ShiftModifier)
    user.wait(classifier)
    project = user.space.project
    assert sorted(project.cells.class_values(project.current, ())) == [1, 2, 3, 7, 8, 9]
    assert user.viewer.scene.camera.center == centre


def test_a_doubted_answer_waits_for_a_key_beside_the_cells_that_it_resembles(user, classifier):
    truth = cells()[2]
    wrong = next(name for name in truth.values() if name != truth[1])
    user.space.annotate(*user.viewer.layers[:2], truth | {1: wrong})
    user.wait(classifier)
    teach = user.teach(classifier, classifier.questions)
    assert f"your other {wrong}" in teach.question.text()
    assert {teach.resembling.caption(n)[0] for n in range(4)} == {truth[1]}
    teach.view.setFixedHeight(teach.view.minimumHeight())
    for gallery, count in ((teach.view, 12), (teach.resembling, 4)):
        tile = gallery.gridSize()
        room = gallery.viewport().size()
        assert (room.width() // tile.width()) * (room.height() // tile.height()) >= count
    assert classifier.verticalScrollBar().maximum() == 0
    names = list(user.space.project.task.classes.values())
    for key in (str(names.index(truth[1]) + 1), Qt.Key.Key_Space, str(names.index(wrong) + 1)):
        QTest.keyClick(teach.view, key)
        QTest.keyClick(teach.view, Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
        user.wait(teach)
        assert teach.view.selected_places() == [0]
        assert f"your other {wrong}" in teach.question.text()
        assert user.space.project.task.lesson.counts.total() == len(truth)
    QTest.keyClick(teach.view, str(names.index(truth[1]) + 1))
    user.wait(teach)
    assert teach.resembling.isHidden()
    assert user.space.table()["annotated"][0] == truth[1]
    user.qtbot.waitUntil(lambda: not (teach.measuring.busy or teach.view.busy), timeout=60_000)
    user.wait(classifier)


def test_tissue_is_taught_looked_over_and_checked_with_number_keys(user, dialogs):
    (dialogs / "images").mkdir()
    for seed in range(3):
        tifffile.imwrite(dialogs / "images" / f"{seed}.tif", mosaic(seed=seed)[0])
    classifier = user.open("Classifier")
    user.press(classifier, classifier.opening.folder_button)
    user.space.strokes(user.viewer.layers[0])
    user.add_classes(classifier, *BLURS)
    teach, truth = user.teach(classifier, classifier.questions), mosaic()[1]
    for _ in range(4):
        user.wait(teach)
        for column in teach.shown_rows["centroid_column"]:
            QTest.keyClick(teach.view, str(truth[0, column]))
    user.wait(teach)
    assert user.space.project.tissue.lesson.counts.total() == 48
    assert f"{user.space.accuracy().value:.0%}" in teach.accuracy.headline.text()
    user.qtbot.waitUntil(lambda: isinstance(teach.view.picture(0), QImage), timeout=60_000)
    user.wait(classifier)
    results = user.check()
    user.qtbot.waitUntil(lambda: len(results.maps.table) == 3, timeout=60_000)
    assert results.tabs.currentWidget() is results.maps
    results.maps.view.opened.emit(int(results.maps.table["file"].argmax()))
    user.wait(results)
    assert user.space.images.current.entry.name == "2.tif"
    user.check().tabs.setCurrentWidget(page := results.sample)
    user.wait(results)
    user.press(results, page.start_button)
    QTest.keyClick(page.view, " ")
    for *_, column in user.space.project.task.spot_check.objects[1:]:
        QTest.keyClick(page.view, str(truth[0, int(column)]))
    assert "1 that you skipped" in page.outcome.text()
    results.tabs.setCurrentWidget(results.shares)
    user.wait(results)
    assert " to " in results.shares.view.frame["Share"].iloc[0]
    user.wait(classifier)
