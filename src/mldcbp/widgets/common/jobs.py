"""Running a job off the GUI thread, with progress, Cancel and a message at the end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from napari.qt.threading import FunctionWorker
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QProgressBar, QWidget

from mldcbp.layers.steps import Steps, Task
from mldcbp.widgets.common.controls import Button, note, row

#: What bad input raises. Anything else is our fault, and napari shows its traceback.
REFUSALS = ValueError, TypeError, OSError, MemoryError

#: Given a job's result, it may return a message. A job without one leaves the last standing.
OnDone = Callable[[Any], str | None]


class _Cancelled(Exception):
    pass


@dataclass(eq=False)
class _Run:
    """What the two threads share. It holds no widget, so the dock may close at any time."""

    steps: Steps[Any]
    on_done: OnDone | None
    cancelled: bool = False
    progress: tuple[int, int] = (0, 0)
    result: Any = None
    error: Exception | None = None

    def work(self, task: Task) -> None:
        try:
            self.result = task.work(self._report)
        except Exception as error:  # napari's workers mishandle some that leave them
            self.error = error

    def abandon(self, *_: object) -> None:
        self.cancelled = True
        self.steps.close()

    def _report(self, done: int, total: int) -> None:
        self.progress = done, total
        if self.cancelled:
            raise _Cancelled


class JobBar(QWidget):
    """Jobs take turns. Asking again for one that is still waiting runs it once."""

    def __init__(self) -> None:
        super().__init__()
        self.message, self.failed = note(), False
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._bar = QProgressBar()
        self.cancel_button = Button("Cancel", "Stop the work. Nothing is lost.", self.cancel)
        self.setLayout(row(self.message, self._bar, self.cancel_button))
        self._run: _Run | None = None
        self._waiting: dict[str, tuple[Steps[Any], OnDone | None]] = {}
        # Polled, so that quick jobs do not flicker and the worker never touches Qt.
        self._timer = QTimer(self)
        self._timer.setInterval(200)
        self._timer.timeout.connect(self._show_progress)
        QApplication.instance().aboutToQuit.connect(self.cancel)
        self.say("")

    @property
    def busy(self) -> bool:
        return self._run is not None

    def start(self, name: str, steps: Steps[Any], on_done: OnDone | None = None) -> None:
        self._waiting[name] = steps, on_done
        self._start_next()

    def cancel(self) -> None:
        self._waiting.clear()
        if self._run is not None:
            self._run.cancelled = True

    def say(self, text: str, *, failed: bool = False) -> None:
        self.failed = failed
        self.message.setText(text)
        self.message.setStyleSheet(
            "border-left: 3px solid #e5484d; padding-left: 4px" if failed else ""
        )
        self.message.setVisible(bool(text))
        self._bar.hide()
        self.cancel_button.hide()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Show a refusal from quick work on the GUI thread."""
        try:
            yield
        except REFUSALS as error:
            self.say(str(error) or "There is not enough memory. Use a crop.", failed=True)

    def _start_next(self) -> None:
        if self._run is None and self._waiting:
            self._run = _Run(*self._waiting.pop(next(iter(self._waiting))))
            self.destroyed.connect(self._run.abandon)
            self._timer.start()
            self._advance()

    def _advance(self) -> None:
        run, task = self._run, None
        assert run is not None
        try:
            with self.reporting():
                task = self._next_task(run)
        finally:
            if task is None:
                self._finish(run)
        if task is not None:
            run.progress, run.error = (0, 0), None
            self._bar.setFormat(f"{task.title}  %p%")
            # Not by create_worker, whose list of tasks would keep every job and its arrays.
            worker = FunctionWorker(run.work, task)
            worker.finished.connect(self._advance)
            worker.start()

    def _next_task(self, run: _Run) -> Task | None:
        if run.cancelled:
            self.say("Cancelled.")
        else:
            try:
                return run.steps.throw(run.error) if run.error else run.steps.send(run.result)
            except StopIteration as stop:
                if run.on_done is None:
                    self.say(self.message.text(), failed=self.failed)
                else:
                    self.say(run.on_done(stop.value) or "")
        return None

    def _finish(self, run: _Run) -> None:
        run.steps.close()
        self.destroyed.disconnect(run.abandon)
        self._timer.stop()
        self._run = None
        self._start_next()

    def _show_progress(self) -> None:
        if self._run is not None:
            done, total = self._run.progress
            self._bar.setRange(0, max(total, 1))
            self._bar.setValue(done)
            self.message.hide()
            self._bar.show()
            self.cancel_button.show()
