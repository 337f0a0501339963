import numpy as np
import pytest
from napari._qt._qplugins._qnpe2 import _toggle_or_get_widget
from qtpy.QtCore import QPointF, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import (
    QAbstractSpinBox,
    QCheckBox,
    QComboBox,
    QFileDialog,
    QLineEdit,
    QPushButton,
)
from textures import cells

import mldcbp
from mldcbp.io.tables import read_table
from mldcbp.layers.demo import open_dock
from mldcbp.widgets.common.controls import ask_to_save

IMAGE, LABELS, CLASSES = cells()


@pytest.mark.parametrize("name", ["Classifier", "Code maps", "Histograms", "Folders"])
def test_each_dock_fits_and_explains_itself(user, name):
    widget = user.open(name)
    user.viewer.theme = "light"
    assert widget.verticalScrollBar().maximum() == 0
    assert user.window.minimumSizeHint().height() <= 740
    assert widget.widget().minimumSizeHint().width() <= widget.viewport().width() < 450
    kinds = QPushButton, QCheckBox, QComboBox, QAbstractSpinBox, QLineEdit
    for control in [child for kind in kinds for child in widget.findChildren(kind)]:
        assert control.toolTip() or isinstance(control.parent(), QAbstractSpinBox), control
        assert control.isEnabled() or control.toolTip().startswith("Waiting for")


def test_code_maps_show_512_colours_and_how_the_axes_are_read(user):
    widget = user.open("Code maps")
    user.viewer.add_image(np.stack([IMAGE, IMAGE]))
    user.wait(widget)
    assert "2 planes" in widget.picker.axes.text()
    user.pick(widget, widget.picker.axes, "Axis -3 (2) is channels")
    assert "2 channels" in widget.picker.axes.text()
    user.press(widget, widget.run_button)
    layer = user.viewer.layers[-1]
    assert (layer.data == mldcbp.codes(IMAGE)[1]).all() and not layer.visible
    widget.shown_map.setCurrentIndex(2)
    assert layer.visible

    user.viewer.reset_view()
    user.viewer.cursor.position = 0, 40, 50
    code = mldcbp.codes(IMAGE)[1, 40, 50]
    user.qtbot.waitUntil(lambda: f"<b>{code:09b}</b>" in widget.pixel.text())
    widget.signals.clicked.emit((0, 40, 50))
    user.wait(widget)
    assert (user.viewer.layers.pop().data == (mldcbp.codes(IMAGE)[1] == code)).all()

    for other in user.viewer.layers[:-1]:
        other.visible = False
    layer.data = np.resize(np.arange(512, dtype=np.uint16), layer.data.shape)
    user.viewer.reset_view()
    seen = user.viewer.screenshot(flash=False)[..., :3].reshape(-1, 3)
    assert len(np.unique(seen[seen.any(axis=1)], axis=0)) >= 512


def test_histograms_follow_the_selection_overlay_and_light_up(user, dialogs):
    user.viewer.add_image(IMAGE, name="image")
    labels = user.viewer.add_labels(LABELS.copy(), name="cells")
    widget = user.open("Histograms")
    user.viewer.reset_view()
    widget.views.kind.setCurrentIndex(2)
    user.wait(widget)
    counts = mldcbp.region_histograms(IMAGE, LABELS)
    shares = counts.div(counts.sum(axis=1), axis=0)
    labels.selected_label = 5
    np.testing.assert_allclose(widget.views.plot.curves, shares.loc[[5]])
    widget.regions.overlay.click()
    user.drag((48, 48))
    np.testing.assert_allclose(widget.views.plot.curves, shares.loc[[5, 8]])

    widget.views.plot.setXRange(250, 260)
    user.qtbot.wait(100)
    view = widget.views.plot.getViewBox()
    spot = widget.views.plot.mapFromScene(
        view.mapViewToScene(QPointF(255, np.mean(view.viewRange()[1])))
    )
    QTest.mouseClick(widget.views.plot.viewport(), Qt.MouseButton.LeftButton, pos=spot)
    user.wait(widget)
    assert (
        user.viewer.layers["image code 255 of encoder 1"].data == (mldcbp.codes(IMAGE)[0] == 255)
    ).all()

    user.press(widget, widget.regions.export_button)
    assert (
        read_table(dialogs / "saved.csv").filter(like="bin_").to_numpy() == counts.to_numpy()
    ).all()

    user.space.annotate("image", "cells", CLASSES)
    widget.tabs.setCurrentIndex(1)
    user.press(widget, widget.classes.means_button)
    assert widget.views.plot.curves.shape == (2, 1024)
    user.press(widget, widget.views.save_button)
    assert ">fine</text>" in (dialogs / "saved.svg").read_text("utf-8")

    widget.views.kind.setCurrentIndex(1)
    user.wait(widget)
    chart = widget.views.chart
    first, second = chart.shares[:, chart.order[:2]].T
    assert first[0] > first[1] and second[1] > second[0] and chart.order[0] in chart.pictures
    user.press(widget, widget.views.save_button)
    assert "<image" in (dialogs / "saved.svg").read_text("utf-8")
    user.press(widget, widget.classes.evidence_button)
    assert widget.classes.legend.ends[1].text() == "Like fine"
    widget.tabs.setCurrentWidget(widget.nearest)
    user.drag((48, 48))
    user.wait(widget)
    assert [widget.nearest.view.caption(n)[0] for n in range(2)] == ["This cell", CLASSES[8]]


def test_clicks_go_to_the_dock_that_was_used_last(user):
    user.viewer.add_image(IMAGE)
    user.viewer.add_labels(LABELS)
    user.space.add_class("a")
    user.teach(widget := user.open("Classifier"), widget.on_image)
    user.open("Histograms")
    user.viewer.reset_view()
    user.drag((16, 16))
    assert not user.space.project.task.lesson.counts
    user.key("1")
    user.drag((16, 16))
    assert user.space.project.task.lesson.counts.total() == 1


def test_a_saved_name_with_a_dot_still_gets_its_suffix(qtbot, monkeypatch, tmp_path):
    monkeypatch.setattr(QFileDialog, "exec", lambda _: True)
    monkeypatch.setattr(QFileDialog, "selectedFiles", lambda _: [str(tmp_path / "at 0.5um")])
    assert ask_to_save(None, "Save", "classes", ".csv").name == "at 0.5um.csv"


def test_histograms_follow_shapes_as_they_are_drawn_and_dragged(user):
    user.viewer.add_image(IMAGE)
    shapes = user.viewer.add_shapes([[(4, 4), (28, 28)]])
    widget = user.open("Histograms")
    widget.views.kind.setCurrentIndex(2)
    user.wait(widget)
    shapes.add([[(4, 36), (28, 60)]])
    user.qtbot.waitUntil(lambda: len(widget.regions.view.frame) == 2)
    shapes.selected_data = {1}
    expected = mldcbp.histogram(IMAGE[2:31, 34:63])
    np.testing.assert_allclose(widget.views.plot.curves, [expected / expected.sum()])
    assert user.viewer.layers["region numbers"].text.values.tolist() == ["1", "2"]

    user.viewer.layers.selection.active, shapes.mode = shapes, "select"
    user.viewer.reset_view()
    seen = []
    widget.regions.changed.connect(lambda: seen.append(widget.views.plot.curves.tobytes()))
    user.drag((16, 48), *((16 + step, 48) for step in range(2, 40, 2)))
    assert len(set(seen)) > 2


def test_the_menu_finds_a_dock_that_the_plugin_opened(user):
    dock = open_dock(user.viewer, "Classifier")
    menu_title = "Classifier (MLD-CBP texture)"
    assert _toggle_or_get_widget("napari-mldcbp", "Classifier", menu_title) is None
    assert open_dock(user.viewer, "Classifier") is dock
    assert list(user.viewer.window.dock_widgets) == [menu_title]


def test_the_gallery_is_sorted_anew_when_the_model_changes(user):
    image, labels, classes = cells()
    layers = user.viewer.add_image(image), user.viewer.add_labels(labels)
    user.space.annotate(*layers, {1: "fine", 2: "coarse"})
    user.space.train()
    page = (results := user.check()).gallery
    before = page.table
    user.space.annotate(*layers, {n: classes[n] for n in range(3, 9)})
    user.space.train()
    user.qtbot.waitUntil(lambda: page.table is not before and not results.jobs.busy)
    assert page.table["confidence"].iloc[page.view.rows].is_monotonic_increasing
