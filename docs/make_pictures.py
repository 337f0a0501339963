"""Regenerates docs/images from a real viewer. It needs a screen of 1366×768 or more."""

import os
import tempfile
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import napari
import numpy as np
from PIL import Image
from qtpy.QtTest import QTest

import mldcbp
from mldcbp.layers import samples

FOLDER = Path(__file__).resolve().with_name("images")


class Scene:
    def __init__(self, sample: str | None, dock: str) -> None:
        self.viewer = napari.Viewer()
        self.viewer.window.resize(1366, 740)
        self.widget: Any = self.viewer.window.add_plugin_dock_widget("napari-mldcbp", dock)[1]
        self.settle()
        if sample:
            self.viewer.open_sample("napari-mldcbp", sample)
        self.settle()

    def settle(self) -> None:
        QTest.qWait(300)
        while self.widget.jobs.busy:
            QTest.qWait(300)

    def press(self, button: Any) -> None:
        button.click()
        self.settle()

    def save(self, name: str) -> None:
        self.settle()
        picture = Image.fromarray(self.viewer.screenshot(canvas_only=False, flash=False)[..., :3])
        picture.quantize(256, Image.Quantize.FASTOCTREE).save(FOLDER / f"{name}.png", optimize=True)


def regions() -> None:
    scene = Scene("cells", "Classifier")
    scene.save("regions-examples")
    scene.press(scene.widget.train_button)
    scene.save("regions-predicted")
    scene.widget.tabs.setCurrentWidget(scene.widget.scatter)
    scene.settle()
    scene.press(scene.widget.next_button)
    scene.save("regions-uncertain")
    scene.viewer.close()


def maps() -> None:
    scene = Scene("tissue", "Classifier")
    scene.save("map-strokes")
    scene.press(scene.widget.train_button)
    scene.save("map-result")
    scene.viewer.close()


def histograms() -> None:
    scene = Scene("cells", "Histograms")
    mldcbp.workspace(scene.viewer).choose("sample", "cells")
    scene.widget.tabs.setCurrentIndex(1)
    scene.press(scene.widget.means_button)
    scene.viewer.layers["cells examples"].visible = False
    scene.press(scene.widget.patterns.buttons[0])
    scene.save("histograms")
    scene.viewer.close()


def folders() -> None:
    image, truth, _ = samples.make_tissue()
    for row, column in np.ndindex(16, 16):
        box = np.s_[32 * row : 32 * row + 32, 32 * column : 32 * column + 32]
        if not np.ptp(truth[box]):
            folder = Path("cells", samples.CLASSES[truth[box].max() - 1])
            folder.mkdir(parents=True, exist_ok=True)
            iio.imwrite(folder / f"{row}_{column}.png", image[box])
    scene = Scene(None, "Folders")
    scene.widget.learn.folder.value = "cells"
    scene.settle()
    scene.press(scene.widget.learn.evaluate_button)
    scene.widget.learn.score.matrix.cellClicked.emit(1, 1)
    scene.save("folders")
    scene.viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for draw in (regions, maps, histograms, folders):
            draw()
        os.chdir(FOLDER)
