import threading

import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from textures import cells, mosaic

import mldcbp
from mldcbp.io.tables import read_table
from mldcbp.project.memo import Memo

IMAGE, LABELS, CLASSES = cells()


def add_cells(user):
    user.viewer.add_image(IMAGE, name="image")
    user.viewer.add_labels(LABELS.copy(), name="cells")


@pytest.mark.parametrize(
    ("sample", "result"), [("cells", "cells predicted"), ("tissue", "tissue map")]
)
@pytest.mark.parametrize("dock_first", [False, True])
def test_train_works_on_the_first_click(user, sample, result, dock_first):
    if dock_first:
        user.open("Classifier")
    user.viewer.open_sample("napari-mldcbp", sample)
    widget = user.open("Classifier")
    user.press(widget, widget.train_button)
    assert set(np.unique(user.viewer.layers[result].data)) >= {1, 2, 3}
    assert ("% right" in widget.score.headline.text()) == (sample == "cells")
    if sample == "cells":
        assert "Without the codes" in widget.score.details.text()
        assert "γ = " in widget.score.details.text()
    assert widget.verticalScrollBar().maximum() == 0


def test_keys_and_clicks_annotate_and_retrain(user, dialogs):
    add_cells(user)
    widget = user.open("Classifier")
    user.add_classes(widget, "fine 1", "coarse", "<b>x</b>")
    for number in range(3):
        user.key(str(number + 1))
        user.drag((16, 16 + 32 * number))
        user.wait(widget)
    layers, expected = user.viewer.layers, np.where(LABELS, (LABELS - 1) % 3 + 1, 0)
    assert (layers["cells predicted"].data == expected)[LABELS > 0].mean() > 0.7
    predicted = str(len(np.unique(LABELS[layers["cells predicted"].data == 3])))
    assert [widget.classes.item(2, n).text() for n in range(1, 4)] == ["<b>x</b>", "1", predicted]
    assert layers["cells"].mode == "pan_zoom"
    assert "Too little data" in widget.score.details.text()

    user.drag((48, 16), (48, 30), (48, 48))  # a pan, not a click
    user.viewer.reset_view()
    user.drag((80, 16))
    assert set(np.unique(LABELS[layers["cells examples"].data > 0])) == {1, 2, 3, 13}
    user.key("z", Qt.KeyboardModifier.ControlModifier)
    user.wait(widget)
    assert not layers["cells examples"].data[LABELS == 13].any()

    user.press(widget, widget.next_button)
    assert "In the middle" in widget.jobs.message.text()
    user.pick(widget, widget.menus.export, "Table (CSV)")
    assert read_table(dialogs / "saved.csv")["predicted"][2] == "<b>x</b>"


def test_painting_makes_a_map(user):
    image, truth, _ = mosaic()
    user.viewer.add_image(image, name="m")
    widget = user.open("Classifier")
    widget.picker.targets.setCurrentText("Tissue, from new strokes")
    user.add_classes(widget, "a", "b", "c")
    for number in range(3):
        user.key(str(number + 1))
        user.drag(*[(row, 32 + 64 * number) for row in (30, 90, 160)])
        user.wait(widget)
        assert not widget.jobs.failed
    assert (user.viewer.layers["m map"].data == truth).mean() > 0.95
    widget.map_options.confidence.click()
    widget.map_options.sizes.controls["window"].setValue(30)
    user.wait(widget)
    assert user.space.model.window_ == 30
    assert "m confidence" in user.viewer.layers
    user.press(widget, widget.undo_button)
    assert widget.map_options.sizes.values()["window"] == user.space.model.window_ != 30
    user.press(widget, widget.undo_button)
    assert user.viewer.layers["m map"].data.max() == 2


def test_shapes_that_are_added_while_mapping_can_be_strokes_or_confine_the_map(user):
    user.viewer.add_image(mosaic()[0], name="m")
    widget = user.open("Classifier")
    widget.picker.targets.setCurrentText("Tissue, from new strokes")
    boxes = [[(20, left), (170, left + 8)] for left in (28, 92)]
    user.viewer.add_shapes(boxes, name="drawn", features={"class": ["a", "b"]})
    user.wait(widget)
    user.pick(widget, widget.menus.examples, "Take classes from drawn")
    widget.map_options.within.setCurrentText("drawn")
    user.wait(widget)
    assert np.bincount(user.viewer.layers["m map"].data.ravel())[1:].tolist() == [151 * 9] * 2


def test_drawn_shapes_take_a_class_by_a_click(user):
    user.viewer.add_image(IMAGE)
    widget = user.open("Classifier")
    shapes = user.viewer.add_shapes()
    user.wait(widget)
    user.add_classes(widget, "a", "b")
    for number in (0, 1, 3):
        shapes.mode = "add_rectangle"
        user.drag((6, 6 + 32 * number), (16, 16 + 32 * number), (26, 26 + 32 * number))
        if number < 2:
            user.key(str(number + 1))
            user.drag((16, 16 + 32 * number))
        user.wait(widget)
    assert shapes.features["class"].tolist() == ["a", "b", ""]
    assert shapes.features["predicted"].tolist() == ["a", "b", "a"]


def test_everything_survives_closing_the_dock_and_can_be_saved(user, dialogs):
    add_cells(user)
    user.space.annotate("image", "cells", {n: CLASSES[n] for n in range(1, 7)})
    widget = user.open("Classifier")
    widget.method.preset.controls["preset"].setCurrentIndex(1)
    user.wait(widget)
    user.close(widget)
    user.drag((80, 16))

    widget = user.open("Classifier")
    assert (
        widget.method.preset.values()["preset"],
        user.space.project.task.lesson.counts.total(),
    ) == (
        "paper",
        6,
    )
    for menu in (widget.menus.model, widget.menus.project_menu):
        user.pick(widget, menu, "Save")
    assert mldcbp.load_model(dialogs / "saved.mldcbp").preset == "paper"
    user.pick(widget, widget.menus.examples, "Clear all")
    assert not widget.train_button.isEnabled()
    assert user.space.model is None and "After training" in widget.score.details.text()
    user.pick(widget, widget.menus.project_menu, "New")
    assert (len(user.viewer.layers), widget.classes.rowCount()) == (2, 0)
    assert widget.picker.targets.currentText() == "Cells, from cells"
    user.pick(widget, widget.menus.project_menu, "Open…")
    assert user.space.project.task.lesson.counts.total() == 6


def test_a_point_of_the_scatter_leads_to_its_region(user):
    add_cells(user)
    user.space.annotate("image", "cells", {n: CLASSES[n] for n in range(1, 7)})
    user.space.train()
    widget = user.open("Classifier")
    widget.tabs.setCurrentWidget(widget.scatter)
    user.wait(widget)
    user.qtbot.wait(100)
    plot, point = widget.scatter.plot, widget.scatter.points.points()[1]
    spot = plot.mapFromScene(plot.getViewBox().mapViewToScene(point.pos()))
    QTest.mouseClick(plot.viewport(), Qt.MouseButton.LeftButton, pos=spot)
    row, column = user.viewer.scene.camera.center[-2:]
    assert (row, CLASSES[LABELS[int(row), int(column)]]) == (15.5, "coarse")


@pytest.mark.parametrize("interruption", ["cancel", "delete", "close"])
def test_slow_work_is_off_the_gui_thread_and_can_be_interrupted(user, monkeypatch, interruption):
    add_cells(user)
    user.space.annotate("image", "cells", {1: "a", 2: "b"})
    user.space.train()
    widget = user.viewer.window.add_plugin_dock_widget("napari-mldcbp", "Classifier")[1]
    widget.live.setChecked(False)
    user.wait(widget)
    threads, go, measure = [], threading.Event(), Memo.measure

    def held(*given):
        threads.append(threading.current_thread())
        go.wait(30)
        return measure(*given)

    monkeypatch.setattr(Memo, "measure", held)
    widget.predict_button.click()
    user.qtbot.waitUntil(widget.jobs.cancel_button.isVisible)
    if interruption == "cancel":
        widget.jobs.cancel_button.click()
    elif interruption == "delete":
        user.viewer.layers.remove("cells")
    else:
        user.close(widget)
    user.qtbot.wait(20)
    go.set()
    user.join_workers()
    user.qtbot.wait(50)
    assert threading.main_thread() not in threads
    assert "cells predicted" not in user.viewer.layers
    assert not widget.jobs.failed
    assert user.space.project.task.lesson.counts.total() == 2


def test_the_chosen_image_is_the_one_seen_and_a_deleted_channel_is_survived(user):
    add_cells(user)
    widget = user.open("Classifier")
    other = user.viewer.add_image(~IMAGE), user.viewer.add_labels(LABELS.copy())
    user.wait(widget)
    for index, shown in ((0, False), (1, True)):
        widget.picker.images.setCurrentIndex(index)
        assert [layer.visible for layer in other] == [shown] * 2
    user.space.read_as(other[0], companions=["image"])
    user.viewer.layers.remove("image")
    user.wait(widget)
    assert user.space.images.current.layer is other[1]


def test_live_leaves_a_model_from_elsewhere_alone(user):
    add_cells(user)
    widget = user.open("Classifier")
    user.space.model = mldcbp.TextureClassifier().fit_regions(IMAGE, LABELS, CLASSES)
    user.press(widget, widget.predict_button)
    user.space.annotate("image", "cells", {1: "fine", 2: "coarse"})
    user.wait(widget)
    assert len(user.space.model.classes_) == 3
    assert "Live is paused" in widget.hint.text()
    user.press(widget, widget.train_button)
    assert len(user.space.model.classes_) == 2


def test_a_refusal_stays_until_its_cause_is_gone(user):
    add_cells(user)
    user.space.annotate("image", "cells", {1: "a", 2: "b"})
    user.space.train()
    widget = user.open("Classifier")
    user.viewer.add_image(np.dstack([IMAGE, ~IMAGE, IMAGE]))
    user.viewer.add_labels(LABELS)
    user.wait(widget)
    user.press(widget, widget.predict_button)
    assert widget.jobs.failed
    assert "have 1 channel(s), but this one has 3" in widget.jobs.message.text()
    user.space.add_class("c")
    user.press(widget, widget.undo_button)
    assert widget.jobs.failed
    del user.viewer.layers[-2:]
    user.wait(widget)
    assert not widget.jobs.failed


def test_buttons_stay_in_place_when_messages_come(user):
    add_cells(user)
    widget = user.open("Classifier")

    def places():
        user.wait(widget)
        parts = widget.train_button, widget.tabs, widget.menus
        return [part.mapTo(widget, part.rect().topLeft()) for part in parts]

    before = places()
    widget.jobs.say("A message that is long enough to take a second line of the dock, or a third.")
    widget.hint.setText("Short.")
    assert places() == before


def test_the_status_bar_says_that_number_keys_choose_classes(user):
    add_cells(user)
    widget = user.open("Classifier")
    user.add_classes(widget, "fine", "coarse")
    user.viewer.layers["cells"].mode = "pick"
    user.wait(widget)
    assert user.viewer.help.startswith("use <1> to <2> to choose a class")
    assert "eraser" not in user.viewer.help
    assert "<4>" in user.viewer.help
    user.close(widget)
    assert "eraser" in user.viewer.help
