"""Running a job off the GUI thread, with progress, Cancel and a message at the end."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import QApplication, QProgressBar, QWidget

from mldcbp.project.jobs import Steps, Work
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, note, row

#: What bad input raises. Anything else is our fault, and napari shows its traceback.
REFUSALS = ValueError, TypeError, OSError, MemoryError, ImportError
REFUSAL_STYLE = "border-left: 3px solid #e5484d; padding-left: 4px"
#: Given a job's result, it may return a message. With None, the last one stays.
OnDone = Callable[[Any], str | None]
_SECONDS_BEFORE_PROGRESS = 0.3


class _Cancelled(Exception):
    pass


@dataclass(eq=False)
class _Run:
    """What the two threads share. It holds no widget, so the dock may close at any time."""

    name: str
    steps: Steps[Any]
    on_done: OnDone | None
    topic: str
    began: float = field(default_factory=time.monotonic)
    cancelled: bool = False
    working: bool = False
    progress: tuple[int, int] = (0, 0)
    result: Any = None
    error: Exception | None = None

    def work(self, task: Work) -> None:
        try:
            self.result = task.do(self._report)
        except Exception as error:
            self.error = error
        finally:
            self.working = False

    def abandon(self, *_: object) -> None:
        self.cancelled = True
        self.steps.close()

    def _report(self, done: int, total: int) -> None:
        self.progress = done, total
        if self.cancelled:
            raise _Cancelled


class JobBar(QWidget):
    """Jobs take turns. Asking again for one that is still waiting runs it once.

    A refusal that has a topic stays on show until work on that topic succeeds.
    """

    finished = Signal()

    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.message = note()
        self.failed = False
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._bar = QProgressBar()
        self.cancel_button = Button("Cancel", "Stop the work. Nothing is lost.", self._cancel_all)
        self.setLayout(row(self.message, self._bar, self.cancel_button))
        self._run: _Run | None = None
        self._waiting: dict[str, tuple[Steps[Any], OnDone | None, str]] = {}
        self._refusals: dict[str, str] = {}
        # Polled, so that the worker never touches Qt and may outlive the window.
        self._timer = QTimer(self)
        self._timer.setInterval(3)
        self._timer.timeout.connect(self._poll)
        QApplication.instance().aboutToQuit.connect(self.cancel)
        self.say("")

    @property
    def busy(self) -> bool:
        return self._run is not None

    def has_job(self, name: str) -> bool:
        """Say whether it is running, or waiting for its turn."""
        return name in self._waiting or (self._run is not None and self._run.name == name)

    def start(
        self, name: str, steps: Steps[Any], on_done: OnDone | None = None, *, topic: str = ""
    ) -> None:
        self._waiting[name] = steps, on_done, topic
        self._start_next()

    def save_as(self, name: str, suffix: str, job: Callable[..., Steps[Any]]) -> None:
        """Ask where to save, and start a job that takes the path and `overwrite`."""
        if path := controls.ask_to_save(self, f"Save the {name}", name, suffix):
            # Named by its file, so that it takes the place of no other save that is waiting.
            self.start(str(path), job(path, overwrite=True), lambda _: f"Saved {path.name}.")

    def cancel(self, name: str = "") -> None:
        """Stop one job, or all."""
        self._waiting = {key: job for key, job in self._waiting.items() if name and key != name}
        if self._run is not None and name in {"", self._run.name}:
            self._run.cancelled = True

    def _cancel_all(self) -> None:
        self.cancel()

    def say(self, text: str, *, failed: bool = False) -> None:
        standing = "" if failed else next(reversed(self._refusals.values()), "")
        self.failed = failed or bool(standing)
        self.message.setText(standing or text)
        self.message.setStyleSheet(REFUSAL_STYLE if self.failed else "")
        self._show_message()

    def cure(self, topic: str) -> None:
        if self._refusals.pop(topic, None):
            self.say("")

    @contextmanager
    def reporting(self, topic: str = "") -> Iterator[None]:
        """Show a refusal from quick work on the GUI thread."""
        try:
            yield
        except REFUSALS as error:
            self._refuse(error, topic)
        else:
            self.cure(topic)

    def _refuse(self, error: Exception, topic: str) -> None:
        text = str(error) or "There is not enough memory. Use a crop."
        if topic:
            self._refusals[topic] = text
        self.say(text, failed=True)

    def _show_message(self) -> None:
        # First, or the message is laid out in the narrow room beside them.
        self._bar.hide()
        self.cancel_button.hide()
        self.message.setVisible(bool(self.message.text()))

    def _start_next(self) -> None:
        if self._run is None and self._waiting:
            name = next(iter(self._waiting))
            self._run = _Run(name, *self._waiting.pop(name))
            self.destroyed.connect(self._run.abandon)
            self._advance(self._run)

    def _poll(self) -> None:
        if (run := self._run) is not None and not run.working:
            self._advance(run)
        elif run is not None and time.monotonic() - run.began > _SECONDS_BEFORE_PROGRESS:
            self._bar.setRange(0, max(run.progress[1], 1))
            self._bar.setValue(run.progress[0])
            self.message.hide()
            self._bar.show()
            self.cancel_button.show()

    def _advance(self, run: _Run) -> None:
        task = None
        self._timer.stop()  # a job may open a dialog, whose event loop must not come back here
        try:
            task = self._next_task(run)
        except REFUSALS as error:
            self._refuse(error, run.topic)
        finally:
            if task is None:
                self._finish(run)
        if task is not None:
            run.progress = (0, 0)
            run.error = None
            run.working = True
            self._bar.setFormat(f"{task.title}  %p%")
            threading.Thread(target=run.work, args=[task], name="mldcbp job").start()
            self._timer.start()

    def _next_task(self, run: _Run) -> Work | None:
        if run.cancelled:
            self.say("Cancelled.")
            return None
        try:
            return run.steps.throw(run.error) if run.error else run.steps.send(run.result)
        except StopIteration as stop:
            if (text := run.on_done and run.on_done(stop.value)) is not None:
                self._refusals.pop(run.topic, None)
                self.say(text)
        return None

    def _finish(self, run: _Run) -> None:
        run.steps.close()
        self.destroyed.disconnect(run.abandon)
        self._show_message()
        self._run = None
        self._start_next()
        self.finished.emit()
