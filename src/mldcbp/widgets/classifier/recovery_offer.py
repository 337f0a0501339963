"""Keeping a recovery copy while the Classifier is open, and offering the last one."""

import time
from functools import partial
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QWidget

from mldcbp.project import recovery
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, note, row

_MILLISECONDS_BETWEEN_COPIES = 2000
#: A copy gives way to other work, but not for ever.
_MOST_TURNS_WAITED = 3


class RecoveryOffer(QWidget):
    def __init__(self, dock: Any) -> None:
        super().__init__()
        self._dock = dock
        self.copy = dock.workspace.recovery
        self._text = note()
        self._turns_waited = 0
        self.restore_button = Button(
            "Restore", "Bring back those examples and their images.", self._restore
        )
        self.discard_button = Button("Discard", "Delete those examples for good.", self._discard)
        self.setLayout(row(self._text, self.restore_button, self.discard_button))
        self.layout().setStretch(0, 1)
        self._timer = QTimer(self)
        self._timer.setInterval(_MILLISECONDS_BETWEEN_COPIES)
        self._timer.timeout.connect(self._keep)
        self._timer.start()
        # Not a method of ours: by then this widget is gone.
        self.destroyed.connect(partial(_write_now, self.copy))
        QApplication.instance().aboutToQuit.connect(self._leave)
        self._offer()

    def _leave(self) -> None:
        self.copy.close()

    def _offer(self) -> None:
        self._found = [
            path
            for path in recovery.abandoned()
            if path not in {self.copy.path, self.copy.replaces}
        ]
        self.setHidden(not self._found or self.copy.replaces is not None)
        if self._found:
            when = time.strftime("%d %b, %H:%M", time.localtime(self._found[0].stat().st_mtime))
            self._text.setText(f"Unsaved examples from {when}.")

    def _keep(self) -> None:
        self._turns_waited += 1
        if not self._dock.jobs.busy or self._turns_waited > _MOST_TURNS_WAITED:
            self._turns_waited = 0
            self.copy.write()
        if error := self.copy.error:
            self.copy.error = ""
            self._dock.jobs.say(error, failed=True)

    def _restore(self) -> None:
        self._dock.open_examples(self._found[0], self._on_restored)

    def _on_restored(self) -> None:
        self.copy.replaces = self._found[0]
        self._offer()

    def _discard(self) -> None:
        if controls.confirm(self, "Delete the unsaved examples? This cannot be undone."):
            recovery.discard(self._found[0])
            self._offer()


def _write_now(copy: recovery.Recovery, *_: object) -> None:
    copy.close()
