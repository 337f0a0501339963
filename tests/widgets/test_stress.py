"""Random sequences of user actions. pytest-qt fails a test on any exception in Qt's loop, and
napari's fixture on a leaked viewer or widget."""

import gc
import os
import random
import threading
import weakref

import numpy as np
import pytest
from qtpy.QtWidgets import QApplication
from textures import cells

from mldcbp.widgets.common.jobs import JobBar

DOCKS = "Classifier", "Histograms", "Code maps"


class Monkey:
    def __init__(self, user, seed):
        self.user, self.viewer, self.random = user, user.viewer, random.Random(seed)
        self.open, self.docks, self.opened = user.space.images, {}, weakref.WeakSet()
        self.annotated, self.images = {}, 0

    def some_layer(self):
        return self.random.choice([*self.viewer.layers, None])

    def add_image(self):
        self.images += 1
        image, labels, _ = cells((2, 3), seed=self.images)
        if self.random.random() < 0.4:
            image, labels = np.stack([image, image[::-1]]), np.stack([labels, labels])
        self.viewer.add_image(image, metadata={"number": self.images})
        regions = self.random.choice(["labels", "labels", "shapes", "strokes"])
        if regions == "labels":
            self.viewer.add_labels(labels)
        elif regions == "shapes":
            self.viewer.add_shapes([[(4, 4 + 32 * n), (27, 27 + 32 * n)] for n in range(3)])
        else:
            self.viewer.add_labels(labels * (labels < 4) * (image % 2), name="strokes")

    def rename(self):
        if layer := self.some_layer():
            layer.name = self.random.choice(["a", "<b>x</b>", "β", "cells predicted"])

    def reorder(self):
        if count := len(self.viewer.layers):
            self.viewer.layers.move(self.random.randrange(count), self.random.randrange(count))

    def delete(self):
        if layer := self.some_layer():
            self.viewer.layers.remove(layer)

    def select(self):
        self.viewer.layers.selection.active = self.some_layer()

    def switch_slice(self):
        if self.viewer.dims.ndim > 2:
            self.viewer.dims.set_current_step(0, self.random.randrange(2))

    def annotate(self):
        shown = self.open.current
        if shown is not None and shown.layer is not None and shown.layer is shown.regions:
            label, name = self.random.randint(1, 3), self.random.choice("abc")
            try:
                self.user.space.annotate(shown.source.layer, shown.layer, {label: name})
            except ValueError:  # layers of another image
                return
            self.annotated[shown.source.layer.metadata["number"], self.open.plane(shown)] = name

    def choose(self):
        if pickers := [dock.picker for dock in self.docks.values() if hasattr(dock, "picker")]:
            picker = self.random.choice(pickers)
            box = self.random.choice([picker.images, picker.targets])
            box.setCurrentIndex(self.random.randrange(max(box.count(), 1)))

    def press(self):
        for dock in self.docks.values():
            buttons = [*getattr(dock, "steps", {}).values(), getattr(dock, "run_button", None)]
            if button := self.random.choice(buttons):
                button.click()
            if hasattr(dock, "teaching"):
                dock.teaching.setCurrentIndex(self.random.randrange(3))

    def cancel(self):
        for dock in self.docks.values():
            dock.jobs.cancel()

    def toggle_dock(self):
        name = self.random.choice(DOCKS)
        if name in self.docks:
            self.user.close(self.docks.pop(name))
        else:
            self.docks[name] = self.viewer.window.add_plugin_dock_widget("napari-mldcbp", name)[1]
            self.opened.add(self.docks[name])

    def act(self):
        usual = [self.add_image, self.rename, self.reorder, self.delete, self.select, self.choose]
        usual += [
            self.switch_slice,
            self.cancel,
            self.toggle_dock,
            self.delete,
            self.press,
            self.press,
        ]
        if "Classifier" not in self.docks:
            usual.append(self.toggle_dock)
        self.random.choice([*usual, *[self.annotate] * 5])()
        self.user.qtbot.wait(self.random.choice([1, 1, 30]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("MLDCBP_STRESS_SEEDS", 1))))
def test_nothing_is_raised_lost_or_leaked(user, seed, monkeypatch):
    messages, say = [], JobBar.say
    monkeypatch.setattr(
        JobBar, "say", lambda bar, text, **how: messages.append(text) or say(bar, text, **how)
    )
    monkey = Monkey(user, seed)
    monkey.docks["Classifier"] = user.open("Classifier")
    monkey.add_image()
    for _ in range(90):
        monkey.act()
        assert user.space.project.task.lesson.counts.total() >= len(monkey.annotated)
    assert not [text for text in messages if text and not text.endswith(".")]  # ours are sentences

    monkey.press()
    monkey.docks.clear()
    user.viewer.close()
    user.join_workers()
    user.delete_closed_widgets()
    gc.collect()
    user.qtbot.waitUntil(
        lambda: not any(t.name.startswith("mldcbp") for t in threading.enumerate())
    )
    assert not [widget for widget in QApplication.allWidgets() if isinstance(widget, JobBar)]
