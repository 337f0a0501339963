import threading

import numpy as np
import pytest
import shapely
import tifffile
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from stored_jobs import with_markers
from textures import cells, mosaic

import mldcbp
from mldcbp.core.messages import MissingWeightsError
from mldcbp.features.networks import Network
from mldcbp.io.tables import read_table
from mldcbp.project.memo import Memo
from mldcbp.widgets.common import controls
from mldcbp.widgets.folders.fields import ListingView

IMAGE, LABELS, CLASSES = cells()


def add_cells(user):
    user.viewer.add_image(IMAGE, name="image")
    user.viewer.add_labels(LABELS.copy(), name="cells")


@pytest.mark.parametrize(
    ("sample", "result"), [("cells", "cells predicted"), ("tissue", "tissue map")]
)
@pytest.mark.parametrize("dock_first", [False, True])
def test_a_sample_is_classified_at_once(user, sample, result, dock_first):
    if dock_first:
        user.open("Classifier")
    user.viewer.open_sample("napari-mldcbp", sample)
    widget = user.open("Classifier")
    assert widget.on_image.isVisible()
    assert set(np.unique(user.viewer.layers[result].data)) >= {1, 2, 3}
    if sample == "cells":
        user.more(widget, "Settings")
        widget.menus.settings.tabs.setCurrentWidget(score := widget.menus.settings.score)
        user.wait(widget)
        assert "% right" in score.headline.text()
        assert "Without the codes" in score.details.text()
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
    assert [widget.on_image.classes.item(2, n).text() for n in range(1, 4)] == [
        "<b>x</b>",
        "1",
        predicted,
    ]
    assert layers["cells"].mode == "pan_zoom"

    user.drag((48, 16), (48, 30), (48, 48))  # a pan, not a click
    user.viewer.reset_view()
    user.drag((80, 16))
    assert set(np.unique(LABELS[layers["cells examples"].data > 0])) == {1, 2, 3, 13}
    user.key("z", Qt.KeyboardModifier.ControlModifier)
    user.wait(widget)
    assert not layers["cells examples"].data[LABELS == 13].any()

    user.more(widget, "Export", "Table (CSV)")
    saved = read_table(dialogs / "saved.csv")
    assert saved["predicted"][2] == "<b>x</b>"
    assert "volume" not in saved
    assert mldcbp.summarise(saved)["count"].iloc[-3:].sum() == LABELS.max()


def test_painting_makes_a_map(user):
    image, truth, _ = mosaic()
    user.viewer.add_image(image, name="m")
    widget = user.open("Classifier")
    user.choose_job(widget, "Tissue")
    user.more(widget, "Settings")
    user.window.activateWindow()
    user.add_classes(widget, "a", "b", "c")
    for number in range(3):
        user.key(str(number + 1))
        user.drag(*[(row, 32 + 64 * number) for row in (30, 90, 160)])
        user.wait(widget)
        assert not widget.jobs.failed
    assert (user.viewer.layers["m map"].data == truth).mean() > 0.95
    widget.menus.settings.map_options.confidence.click()
    widget.menus.settings.map_options.sizes.controls["window"].setValue(30)
    user.wait(widget)
    assert user.space.model.window_ == 30
    assert "m confidence" in user.viewer.layers
    user.press(widget, widget.on_image.undo_button)
    assert (
        widget.menus.settings.map_options.sizes.values()["window"] == user.space.model.window_ != 30
    )
    user.press(widget, widget.on_image.undo_button)
    assert user.viewer.layers["m map"].data.max() == 2


def test_shapes_that_are_added_while_mapping_can_be_strokes_or_confine_the_map(user):
    user.viewer.add_image(mosaic()[0], name="m")
    widget = user.open("Classifier")
    user.choose_job(widget, "Tissue")
    user.more(widget, "Settings")
    user.window.activateWindow()
    user.teach(widget, widget.on_image)
    boxes = [[(20, left), (170, left + 8)] for left in (28, 92)]
    user.viewer.add_shapes(boxes, name="drawn", features={"class": ["a", "b"]})
    user.wait(widget)
    user.more(widget, "Examples", "Take classes from drawn")
    widget.menus.settings.map_options.within.setCurrentText("drawn")
    user.wait(widget)
    assert np.bincount(user.viewer.layers["m map"].data.ravel())[1:].tolist() == [151 * 9] * 2


def test_drawn_shapes_are_examples_until_no_class_is_chosen(user):
    def draw(number):
        user.drag((6, 6 + 32 * number), (16, 16 + 32 * number), (26, 26 + 32 * number))
        user.wait(widget)

    user.viewer.add_image(IMAGE)
    widget = user.open("Classifier")
    user.choose_job(widget, "Shapes that I draw")
    shapes, page = user.viewer.layers[-1], widget.on_image
    user.type_name(widget, "a")
    draw(0)
    user.add_classes(widget, "b")
    draw(2)
    user.press(widget, page.undo_button)
    draw(1)
    user.press(widget, page.classify_button)
    draw(3)
    assert shapes.features["class"].tolist() == ["a", "b", ""]
    assert shapes.features["predicted"].tolist() == ["a", "b", "a"]
    user.key("2")
    user.drag((16, 112))  # a click, though the tool for boxes is in hand
    user.wait(widget)
    assert shapes.features["class"].tolist() == ["a", "b", "b"]
    shapes.add([[(40, 6), (60, 26)]])  # by a program
    user.wait(widget)
    assert user.space.project.task.lesson.counts.total() == 3

    user.press(widget, page.histogram_button)
    user.wait(histograms := widget.open_dock("Histograms"))
    assert len(histograms.regions.view.frame) == 4 and histograms.views.chart.order
    numbers = user.viewer.layers["region numbers"].data
    assert (numbers[:3, 0] > 26).all()  # below their boxes
    widget.open_dock("Classifier")
    user.press(widget, page.codes_button)
    user.wait(widget.open_dock("Code maps"))
    widget.open_dock("Classifier")
    codes = user.viewer.layers["IMAGE codes above noise"]
    assert codes.visible
    user.press(widget, page.codes_button)
    assert not codes.visible


def test_shapes_are_drawn_in_any_image_of_a_folder_and_only_those_count(user, dialogs):
    (dialogs / "images").mkdir()
    for seed in range(4):
        tifffile.imwrite(dialogs / "images" / f"{seed}.tif", cells(seed=seed)[0])
    widget = user.open("Classifier")
    user.press(widget, widget.opening.folder_button)
    user.choose_job(widget, "Shapes that I draw")
    user.type_name(widget, "a")
    user.drag((6, 6), (16, 16), (26, 26))
    user.add_classes(widget, "b")
    widget.picker.images.setCurrentIndex(2)
    user.wait(widget)
    user.press(widget, widget.previous_button)
    user.drag((6, 38), (16, 48), (26, 58))
    user.wait(widget)
    assert user.space.table()[["file", "class"]].values.tolist() == [["0.tif", "a"], ["1.tif", "b"]]

    dialog = widget.menus.show_files()
    user.qtbot.waitUntil(lambda: len(dialog.findChild(ListingView).view.frame) == 4)
    dialog.close()


def test_everything_survives_closing_the_dock_and_can_be_saved(user, dialogs):
    add_cells(user)
    user.space.annotate("image", "cells", {n: CLASSES[n] for n in range(1, 7)})
    widget = user.open("Classifier")
    widget.menus.settings.method.preset.controls["preset"].setCurrentIndex(1)
    user.wait(widget)
    user.close(widget)
    user.drag((80, 16))

    widget = user.open("Classifier")
    assert (
        widget.menus.settings.method.preset.values()["preset"],
        user.space.project.task.lesson.counts.total(),
    ) == (
        "paper",
        6,
    )
    for menu in ("Model", "Project"):
        user.more(widget, menu, "Save")
    assert mldcbp.load_model(dialogs / "saved.mldcbp").preset == "paper"
    user.more(widget, "Examples", "Clear all")
    assert not widget.steps["Check"].isEnabled()
    assert user.space.model is None
    user.more(widget, "Project", "New")
    assert (len(user.viewer.layers), len(user.space.project.task.classes)) == (2, 0)
    assert widget.picker.target.layer.name == "cells"
    user.more(widget, "Project", "Open…")
    assert user.space.project.task.lesson.counts.total() == 6


def test_a_lasso_round_like_cells_names_them_all_before_there_is_a_class(user, monkeypatch):
    add_cells(user)
    widget = user.open("Classifier")
    page = user.teach(widget, widget.overview)
    is_coarse = page.table["label"].map(CLASSES) == "coarse"
    hull = shapely.MultiPoint(page.table.loc[is_coarse, ["x", "y"]].values).convex_hull
    page.pick(list(hull.buffer(0.01).exterior.coords))
    monkeypatch.setattr(controls, "ask_for_text", lambda *_: "coarse")
    QTest.keyClick(page.view, "1")
    user.wait(widget)
    assert (page.table["annotated"] == "coarse").equals(is_coarse)
    user.qtbot.waitUntil(lambda: widget.stage.close_up is not None)
    assert widget.stage.isVisible()
    user.teach(widget, widget.on_image)
    assert not widget.stage.isVisible()


def test_the_overview_finds_the_cells_that_are_highest_in_a_marker(user):
    user.viewer.add_image(with_markers(IMAGE, LABELS), name="image", axis_labels=("C", "Y", "X"))
    user.viewer.add_labels(LABELS, name="cells")
    widget = user.open("Classifier")
    page = user.teach(widget, widget.overview)
    page.marker.select("mean_channel 3")
    page.marker.activated.emit(page.marker.currentIndex())
    marked = set(range(1, LABELS.max() + 1, 3))
    assert set(page.table["label"].iloc[page.view.rows[: len(marked)]]) == marked


@pytest.mark.parametrize("interruption", ["cancel", "delete", "close"])
def test_slow_work_is_off_the_gui_thread_and_can_be_interrupted(user, monkeypatch, interruption):
    add_cells(user)
    widget = user.open("Classifier")
    threads, go, measure = [], threading.Event(), Memo.measure

    def held(*given):
        threads.append(threading.current_thread())
        go.wait(30)
        return measure(*given)

    monkeypatch.setattr(Memo, "measure", held)
    user.space.annotate("image", "cells", {1: "a", 2: "b"})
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
    user.teach(widget, widget.on_image)
    user.space.annotate("image", "cells", {1: "fine", 2: "coarse"})
    user.wait(widget)
    assert len(user.space.model.classes_) == 3
    assert "taught elsewhere" in widget.on_image.hint.text()
    user.press(widget, widget.on_image.retrain_button)
    assert len(user.space.model.classes_) == 2


def test_a_refusal_stays_until_its_cause_is_gone(user):
    add_cells(user)
    user.space.annotate("image", "cells", {1: "a", 2: "b"})
    user.space.train()
    widget = user.open("Classifier")
    user.viewer.add_image(np.dstack([IMAGE, ~IMAGE, IMAGE]))
    user.viewer.add_labels(LABELS)
    user.wait(widget)
    user.teach(widget, widget.on_image)
    assert widget.jobs.failed
    assert "have 1 channel(s), but this one has 3" in widget.jobs.message.text()
    user.space.add_class("c")
    user.press(widget, widget.on_image.undo_button)
    assert widget.jobs.failed
    del user.viewer.layers[-2:]
    user.wait(widget)
    assert not widget.jobs.failed


def test_buttons_stay_in_place_when_messages_come(user):
    add_cells(user)
    widget = user.open("Classifier")

    def places():
        user.wait(widget)
        parts = widget.on_image.add_button, widget.menus
        return [part.mapTo(widget, part.rect().topLeft()) for part in parts]

    user.teach(widget, widget.on_image)
    before = places()
    widget.jobs.say("A message that is long enough to take a second line of the dock, or a third.")
    widget.on_image.hint.setText("Short.")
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


def test_the_network_is_downloaded_and_used_only_after_asking(user, monkeypatch):
    def find(wish):
        if not downloads:
            raise MissingWeightsError("It is missing.")
        return Network(source="small", function=lambda pictures: pictures[:, ::20, 40, 0])

    downloads, questions, answers = [], [], [False, True, True]
    monkeypatch.setattr(Network, "of", find)
    monkeypatch.setattr("mldcbp.widgets.common.settings.get_network", lambda: downloads.append(1))
    monkeypatch.setattr(
        controls, "confirm", lambda _, text: questions.append(text) or answers.pop(0)
    )
    add_cells(user)
    widget = user.open("Classifier")
    tick = widget.menus.settings.method.of_default.controls["network"]
    for is_wanted in (False, True):
        tick.click()
        user.wait(widget)
        assert (
            tick.isChecked()
            == bool(downloads)
            == user.space.project.document.options.network
            == is_wanted
        )
    assert f"for {LABELS.max()} objects" in questions[-1]


def test_the_status_bar_leaves_out_empty_columns(user):
    user.open("Classifier")
    status = {"layer_name": "a", "layer_base": "a", "source_type": "", "plugin": ""}
    user.viewer.status = status | {"coordinates": "[1, 1]: 7; class: , predicted: b, note: "}
    user.qtbot.waitUntil(lambda: user.viewer.status["coordinates"] == "[1, 1]: 7, predicted: b")
