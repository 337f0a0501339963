import threading

import pytest
from qtpy.QtCore import QEvent, QPoint, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QLineEdit

import mldcbp
from mldcbp.widgets.common import controls


class User:
    """Works a real viewer through Qt's own mouse and key events."""

    def __init__(self, viewer, qtbot):
        self.viewer, self.qtbot, self.space = viewer, qtbot, mldcbp.workspace(viewer)
        self.window.resize(1366, 740)
        self.window.activateWindow()

    @property
    def window(self):
        return self.viewer.window._qt_window

    @property
    def canvas(self):
        return self.viewer.window._qt_viewer.canvas

    def open(self, name):
        widget = self.viewer.window.add_plugin_dock_widget("napari-mldcbp", name)[1]
        self.wait(widget)
        return widget

    def close(self, widget):
        self.viewer.window.remove_dock_widget(widget.parent())

    def wait(self, widget):
        idle_turns = 0
        while idle_turns < 3:  # the end of one job may set off the next, through timers
            self.qtbot.waitUntil(lambda: not widget.jobs.busy, timeout=120_000)
            self.qtbot.wait(8)
            idle_turns = 0 if widget.jobs.busy else idle_turns + 1

    def join_workers(self):
        for thread in threading.enumerate():
            if thread.name == "mldcbp job":
                thread.join(60)

    def press(self, widget, button):
        assert button.isEnabled(), button.toolTip()
        QTest.mouseClick(button, Qt.MouseButton.LeftButton)
        self.wait(widget)

    def pick(self, widget, menu_button, *texts):
        menu = menu_button.menu()
        menu.aboutToShow.emit()
        for text in texts:
            (action,) = [a for a in menu.actions() if a.text().startswith(text)]
            menu = action.menu()
        assert action.isEnabled(), action.toolTip()
        action.trigger()
        self.wait(widget)

    def more(self, widget, *texts):
        self.pick(widget, widget.menus.button, *texts)

    def choose_job(self, widget, name):
        self.press(widget, widget.steps["Open"])
        self.press(widget, widget.opening.job_buttons[name])

    def teach(self, widget, page):
        widget.go_to_step("Teach", page)
        self.wait(widget)
        return page

    def check(self):
        widget = self.open("Classifier")
        self.press(widget, widget.steps["Check"])
        return widget.results

    def type_name(self, widget, name):
        editor = [e for e in widget.on_image.findChildren(QLineEdit) if e.isVisible()][-1]
        QTest.keyClicks(editor, name)
        QTest.keyClick(editor, Qt.Key.Key_Return)
        self.wait(widget)

    def add_classes(self, widget, *names):
        page = self.teach(widget, widget.on_image)
        for name in names:
            self.press(widget, page.add_button)
            self.type_name(widget, name)
        self.viewer.reset_view()

    def delete_closed_widgets(self):
        self.qtbot.wait(50)
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)

    def key(self, key, modifier=Qt.KeyboardModifier.NoModifier):
        self.canvas.native.setFocus()
        QTest.keyClick(self.canvas.native, key, modifier)

    def drag(self, *points, modifier=Qt.KeyboardModifier.NoModifier):
        """Through world positions; a single one is a click."""
        camera, native = self.viewer.scene.camera, self.canvas.native
        (*_, row, column), zoom = camera.center, camera.zoom
        first, *others = [
            QPoint(
                round(native.width() / 2 + (x - column) * zoom),
                round(native.height() / 2 + (y - row) * zoom),
            )
            for y, x in points
        ]
        QTest.mousePress(native, Qt.MouseButton.LeftButton, modifier, first)
        for point in others:
            places = QPointF(point), QPointF(native.mapToGlobal(point))
            held = Qt.MouseButton.NoButton, Qt.MouseButton.LeftButton, modifier
            QApplication.sendEvent(native, QMouseEvent(QEvent.Type.MouseMove, *places, *held))
            self.qtbot.wait(15)
        QTest.mouseRelease(native, Qt.MouseButton.LeftButton, modifier, [first, *others][-1])


@pytest.fixture
def user(make_napari_viewer, qtbot, npe2pm):
    npe2pm.register("napari-mldcbp")
    return User(make_napari_viewer(show=True), qtbot)


@pytest.fixture
def dialogs(monkeypatch, tmp_path):
    """File dialogs answer with the file "saved" of the suffix asked for, and questions with yes."""
    monkeypatch.setattr(controls, "ask_to_save", lambda *given: tmp_path / f"saved{given[-1]}")
    monkeypatch.setattr(
        controls, "ask_to_open", lambda *given: next(tmp_path.glob(given[-1].split()[-1]))
    )
    monkeypatch.setattr(controls, "ask_for_folder", lambda *_: tmp_path / "images")
    monkeypatch.setattr(controls, "confirm", lambda *_: True)
    return tmp_path
