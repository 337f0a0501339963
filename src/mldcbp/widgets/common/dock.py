"""What every dock is: a scrolling panel that hears the viewer for as long as it is open."""

import re
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Shapes
from qtpy.QtCore import QEvent, QObject, QPoint, QRect, QSize, Qt, Signal
from qtpy.QtGui import QCursor
from qtpy.QtWidgets import (
    QApplication,
    QDockWidget,
    QLayout,
    QMainWindow,
    QRubberBand,
    QScrollArea,
    QWidget,
)

from mldcbp.layers.demo import open_dock
from mldcbp.layers.workspace import Workspace, workspace
from mldcbp.widgets.common.controls import column, single_shot, stack
from mldcbp.widgets.common.jobs import JobBar

#: Fits beside napari's canvas on a screen of 1366×768.
_SIZE = QSize(400, 640)
_STEADY_HAND = 5  # screen pixels
_EMPTY_FIELD = re.compile(r"[;,] (?:mldcbp_)?(?:class|predicted|note): (?=,|$)")


class ViewerSignals(QObject):
    """The viewer's and the workspace's events as Qt signals, which end with the dock."""

    changed = Signal()
    edited = Signal()
    look_changed = Signal()
    layers_changed = Signal()
    layer_selected = Signal()
    plane_changed = Signal()
    view_moved = Signal()
    pointer_moved = Signal()
    theme_changed = Signal()
    help_changed = Signal()
    status_changed = Signal()
    #: With the world position of a left click that is no drag, while no drawing tool is in use.
    clicked = Signal(object)
    #: With the world positions at which a drag with Shift began and ended.
    boxed = Signal(object, object)
    #: With the world positions along a drag that `takes_drag`.
    dragged = Signal(list)
    #: The user has drawn a shape in the layer that is selected.
    drawn = Signal()

    def __init__(self, dock: "Dock") -> None:
        super().__init__(dock)
        project = dock.project
        viewer = dock.workspace.viewer
        layers = viewer.layers
        self._relays = [
            (source, _Relay(self, name))
            for name, sources in {
                "changed": [project.changed],
                "edited": [project.edited],
                "look_changed": [project.look_changed],
                "layers_changed": [
                    layers.events.inserted,
                    layers.events.removed,
                    layers.events.renamed,
                ],
                "layer_selected": [layers.selection.events.active],
                "plane_changed": [viewer.dims.events.current_step],
                "view_moved": [viewer.scene.camera.events.center],
                "pointer_moved": [viewer.cursor.events.position],
                "theme_changed": [viewer.events.theme],
                "help_changed": [viewer.events.help],
                "status_changed": [viewer.events.status],
            }.items()
            for source in sources
        ]
        for source, relay in self._relays:
            source.connect(relay.emit)
        self.destroyed.connect(partial(_disconnect, self._relays))
        self._callbacks = viewer.mouse_drag_callbacks
        #: Says whether a drag from a world position is the dock's, in which case it does not pan.
        self.takes_drag: Callable[[Any], bool] = lambda _: False
        #: How many shapes a layer had when the user began to draw another.
        self._shapes_before: int | None = None
        self._after_drawing = single_shot(self, self._on_drawn)

    def listen_for_clicks(self, wanted: bool) -> None:
        if self._on_press in self._callbacks:
            self._callbacks.remove(self._on_press)
        if wanted:
            self._callbacks.append(self._on_press)

    def _on_press(self, viewer: Any, event: Any) -> Iterator[None]:
        layer = viewer.layers.selection.active
        tool = getattr(layer, "mode", "pan_zoom")
        docks = [getattr(callback, "__self__", None) for callback in self._callbacks]
        latest = [dock for dock in docks if isinstance(dock, ViewerSignals)][-1]
        is_drawing = isinstance(layer, Shapes) and tool.startswith("add_") and latest is self
        if is_drawing and self._shapes_before is None:
            self._shapes_before = layer.nshapes
            layer.events.data.connect(self._on_shapes)
        if event.button != 1 or tool != "pan_zoom" or latest is not self:
            return
        start = np.array(event.pos)
        position = event.position
        travelled = 0.0
        is_box = "Shift" in event.modifiers  # with which napari does not pan
        canvas = QApplication.widgetAt(QCursor.pos()) if is_box else None
        band = canvas and QRubberBand(QRubberBand.Shape.Rectangle, canvas)
        camera = viewer.scene.camera
        pans = camera.mouse_pan
        path = [position] if not is_box and self.takes_drag(position) else []
        camera.mouse_pan = pans and not path
        yield
        while event.type == "mouse_move":
            path += [event.position] if path else []
            travelled = max(travelled, float(np.hypot(*(event.pos - start))))
            if band:
                corners = (QPoint(int(x), int(y)) for x, y in (start, event.pos))
                band.setGeometry(QRect(*corners).normalized())
                band.show()
            yield
        camera.mouse_pan = pans
        if band:
            band.deleteLater()
        if travelled < _STEADY_HAND:
            self.clicked.emit(position)
        elif is_box:
            self.boxed.emit(position, event.position)
        elif path:
            self.dragged.emit(path)

    def _on_shapes(self, event: Any) -> None:
        if event.action == "added":
            event.source.events.data.disconnect(self._on_shapes)
            self._after_drawing.start()  # once napari has finished

    def _on_drawn(self) -> None:
        """Announce a new shape. The tiny one that a mere click makes counts as a click."""
        viewer = self.parent().workspace.viewer
        layer = viewer.layers.selection.active
        before, self._shapes_before = self._shapes_before, None
        if isinstance(layer, Shapes) and layer.nshapes > (before or 0):
            corners = np.array(list(map(layer.data_to_world, layer.data[-1])))
            if np.ptp(corners, axis=0).max() * viewer.scene.camera.zoom > 2 * _STEADY_HAND:
                self.drawn.emit()
            else:
                layer.remove([layer.nshapes - 1])
                self.clicked.emit(corners[0])


class Dock(QScrollArea):
    closing = Signal()
    #: It has come to the front, or another tab has covered it.
    tab_changed = Signal()
    #: Of several such docks, the one that was used last gets the clicks on the canvas.
    takes_clicks = True

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.workspace = workspace(viewer)
        self.project = self.workspace.project
        self.signals = ViewerSignals(self)
        self.jobs = JobBar()
        #: False while another tab covers it.
        self.is_in_front = True
        self._parent_timer = single_shot(self, self._on_new_parent)
        QApplication.instance().focusChanged.connect(self._on_focus)
        self.signals.status_changed.connect(self._tidy_status, Qt.ConnectionType.QueuedConnection)
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(_SIZE.width())

    def fill(self, *parts: QWidget | QLayout, stretch: QWidget | None = None) -> None:
        self.setWidget(column(*parts, stretch=stretch))

    def open_dock(self, name: str) -> Any:
        """Open another of the plugin's docks, or bring it to the front."""
        return open_dock(self.workspace.viewer, name)

    def sizeHint(self) -> QSize:
        return _SIZE

    def showEvent(self, event: QEvent) -> None:
        self.signals.listen_for_clicks(self.takes_clicks)

    def hideEvent(self, event: QEvent) -> None:
        self.signals.listen_for_clicks(False)

    def changeEvent(self, event: QEvent) -> None:
        # A closed dock gets no close event; it loses its parent.
        if event.type() == QEvent.Type.ParentChange:
            self.signals.blockSignals(self.parent() is None)
            self._parent_timer.start(0)
        super().changeEvent(event)

    def _tidy_status(self) -> None:
        """Leave our empty columns out of napari's status bar."""
        viewer = self.workspace.images.viewer
        if viewer is not None and isinstance(status := viewer.status, dict):
            viewer.status = {
                name: _EMPTY_FIELD.sub("", text) if isinstance(text, str) else text
                for name, text in status.items()
            }

    def _on_focus(self, _: QWidget | None, widget: QWidget | None) -> None:
        if widget is not None and self.isVisible() and self.isAncestorOf(widget):
            self.signals.listen_for_clicks(self.takes_clicks)

    def _on_new_parent(self) -> None:
        frame = self.parent()
        if frame is None:
            # Left to Python's collector, widgets may be deleted on a worker thread, which crashes.
            self.closing.emit()
            self.deleteLater()
        elif isinstance(frame, QDockWidget) and isinstance(window := frame.parent(), QMainWindow):
            frame.visibilityChanged.connect(self._on_tab)
            # Without the plugin's name, the tabs of all docks fit side by side.
            frame.setWindowTitle(frame.windowTitle().partition(" (")[0])
            # A laptop's screen has no room for one above another.
            others = [dock.parent() for dock in window.findChildren(Dock) if dock is not self]
            for other in [o for o in others if o.isVisible() and not o.isFloating()][:1]:
                window.tabifyDockWidget(other, frame)
                frame.show()
                frame.raise_()

    def _on_tab(self, in_front: bool) -> None:
        self.signals.listen_for_clicks(in_front and self.takes_clicks)
        self.is_in_front = in_front
        self.tab_changed.emit()


class Panel(QWidget):
    """A part of a dock, which shows the dock's project and starts its jobs."""

    def __init__(self, dock: Any) -> None:
        super().__init__()
        self.dock = dock
        self.workspace: Workspace = dock.workspace
        self.project = self.workspace.project
        self.jobs: JobBar = dock.jobs
        self.signals: ViewerSignals = dock.signals

    @property
    def is_seen(self) -> bool:
        """Say whether it is on show, and not on another page or behind another dock."""
        return bool(self.isVisible() and self.dock.is_in_front)

    def fill(self, *parts: QWidget | QLayout, stretch: QWidget | None = None) -> None:
        """Show some parts, one above another."""
        self.setLayout(stack(*parts, stretch=stretch, margin=4))


class _Relay:
    """napari and psygnal hold bound methods weakly, which a Qt signal's `emit` is not."""

    def __init__(self, signals: QObject, name: str) -> None:
        self._signals = weakref.ref(signals)
        self._name = name

    def emit(self) -> None:
        if signals := self._signals():
            getattr(signals, self._name).emit()


def _disconnect(relays: list[tuple[Any, _Relay]], *_: object) -> None:
    for source, relay in relays:
        source.disconnect(relay.emit)
