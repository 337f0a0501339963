import imageio.v3 as iio
import numpy as np
import pytest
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
from textures import cells, image_set

import mldcbp
from mldcbp.io.tables import read_table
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
    user.pick(widget, widget.picker.axes, "Axis")
    assert "2 channels" in widget.picker.axes.text()
    user.press(widget, widget.run_button)
    layer = user.viewer.layers[-1]
    assert (layer.data == mldcbp.codes(IMAGE)[1]).all()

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
    user.press(widget, widget.run_button)
    counts = mldcbp.region_histograms(IMAGE, LABELS)
    shares = counts.div(counts.sum(axis=1), axis=0)
    labels.selected_label = 5
    np.testing.assert_allclose(widget.plot.curves, shares.loc[[5]])
    widget.overlay.click()
    user.drag((48, 48))
    np.testing.assert_allclose(widget.plot.curves, shares.loc[[5, 8]])

    widget.plot.setXRange(250, 260)
    user.qtbot.wait(100)
    view = widget.plot.getViewBox()
    spot = widget.plot.mapFromScene(view.mapViewToScene(QPointF(255, np.mean(view.viewRange()[1]))))
    QTest.mouseClick(widget.plot.viewport(), Qt.MouseButton.LeftButton, pos=spot)
    user.wait(widget)
    assert (
        user.viewer.layers["image code 255 of encoder 1"].data == (mldcbp.codes(IMAGE)[0] == 255)
    ).all()

    user.press(widget, widget.export_button)
    assert (read_table(dialogs / "saved.csv").iloc[:, -1024:].to_numpy() == counts.to_numpy()).all()

    user.space.annotate("image", "cells", CLASSES)
    widget.tabs.setCurrentIndex(1)
    user.press(widget, widget.means_button)
    assert widget.plot.curves.shape == (3, 1024)
    user.press(widget, widget.patterns.buttons[0])
    assert f"code {widget.patterns.buttons[0].text().split()[0]} " in widget.jobs.message.text()


def test_clicks_go_to_the_dock_that_was_used_last(user):
    user.viewer.add_image(IMAGE)
    user.viewer.add_labels(LABELS)
    user.space.add_class("a")
    user.open("Classifier")
    user.open("Histograms")
    user.viewer.reset_view()
    user.drag((16, 16))
    assert not user.space.state.example_counts()
    user.key("1")
    user.drag((16, 16))
    assert user.space.state.example_counts().total() == 1


def test_a_saved_name_with_a_dot_still_gets_its_suffix(qtbot, monkeypatch, tmp_path):
    monkeypatch.setattr(QFileDialog, "exec", lambda _: True)
    monkeypatch.setattr(QFileDialog, "selectedFiles", lambda _: [str(tmp_path / "at 0.5um")])
    assert ask_to_save(None, "Save", "classes", ".csv").name == "at 0.5um.csv"


def test_histograms_follow_shapes_as_they_are_drawn(user):
    user.viewer.add_image(IMAGE)
    shapes = user.viewer.add_shapes([[(4, 4), (28, 28)]])
    widget = user.open("Histograms")
    user.press(widget, widget.run_button)
    shapes.add([[(4, 36), (28, 60)]])
    user.wait(widget)
    shapes.selected_data = {1}
    expected = mldcbp.histogram(IMAGE[2:31, 34:63])
    np.testing.assert_allclose(widget.plot.curves, [expected / expected.sum()])


def test_folders_from_class_folders_to_a_table(user, dialogs):
    for number, (image, name) in enumerate(zip(*image_set(), strict=True)):
        (dialogs / "set" / name).mkdir(parents=True, exist_ok=True)
        iio.imwrite(dialogs / "set" / name / f"{number}.png", image)
    widget = user.open("Folders")
    widget.folder.set_path(dialogs / "set")
    widget.splits.setValue(2)
    user.wait(widget)
    assert widget.counts.text() == "12 images: coarse 4, fine 4, streaked 4."
    user.press(widget, widget.evaluate_button)
    matrix = widget.score.matrix
    for name, cell in {"coarse": 0, "fine": 1}.items():
        QTest.mouseClick(
            matrix.viewport(),
            Qt.MouseButton.LeftButton,
            pos=matrix.visualItemRect(matrix.item(cell, cell)).center(),
        )
        user.wait(widget)
        assert {layer.name.split("/")[0] for layer in user.viewer.layers} == {name}

    user.press(widget, widget.train_button)
    user.press(widget, widget.save_button)
    widget.tabs.setCurrentWidget(widget.compare)
    user.press(widget, widget.compare.run_button)
    assert "LBP" in widget.compare.results.frame["method"].tolist()

    widget.tabs.setCurrentIndex(0)
    user.press(widget, widget.sample_button)
    assert user.space.train().accuracy == 1

    (dialogs / "set" / "broken.tif").write_bytes(b"II")
    widget.tabs.setCurrentWidget(widget.apply)
    widget.apply.model.set_path(dialogs / "saved.mldcbp")
    widget.apply.folder.set_path(dialogs / "set")
    user.press(widget, widget.apply.run_button)
    assert "broken.tif" in widget.jobs.message.text()
    user.press(widget, widget.apply.save_button)
    table = read_table(dialogs / "saved.csv")[:12]
    assert table["predicted"].tolist() == [file.split("/")[0] for file in table["file"]]
