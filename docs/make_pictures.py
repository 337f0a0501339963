"""Regenerates docs/images from a real viewer. It needs a screen of 1366×768 or more."""

import os
import tempfile
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import napari
from PIL import Image
from qtpy.QtTest import QTest
from scipy.ndimage import find_objects

import mldcbp
from mldcbp.layers import samples

FOLDER = Path(__file__).resolve().with_name("images")
GROUPS = "control", "treated"


class Scene:
    def __init__(self, sample: str | None, dock: str) -> None:
        os.environ["MLDCBP_RECOVERY"] = tempfile.mkdtemp(dir=Path.cwd())
        self.viewer = napari.Viewer()
        self.viewer.window.resize(1366, 740)
        self.widget: Any = self.viewer.window.add_plugin_dock_widget("napari-mldcbp", dock)[1]
        self.settle()
        if sample:
            self.viewer.open_sample("napari-mldcbp", sample)
        self.settle()

    def settle(self) -> None:
        QTest.qWait(1000)
        while self.widget.jobs.busy:
            QTest.qWait(1000)

    def press(self, button: Any) -> None:
        button.click()
        self.settle()

    def save(self, name: str) -> None:
        self.settle()
        picture = Image.fromarray(self.viewer.screenshot(canvas_only=False, flash=False)[..., :3])
        picture.quantize(256, Image.Quantize.FASTOCTREE).save(FOLDER / f"{name}.png", optimize=True)


def regions() -> None:
    fields = {
        f"{group}/{group}_{n}.png": 3 * g + n for g, group in enumerate(GROUPS) for n in (1, 2)
    }
    for name, seed in fields.items():
        Path("nuclei", name).parent.mkdir(parents=True, exist_ok=True)
        iio.imwrite(Path("nuclei", name), samples.make_cells(seed)[0])
    scene = Scene(None, "Classifier")
    space = mldcbp.workspace(scene.viewer)
    space.open_folder("nuclei")
    scene.settle()
    scene.press(scene.widget.finding.button)
    scene.save("regions-found")
    classifier, scene.widget = scene.widget, scene.widget.open_dock("Teach")
    for name in samples.CLASSES:
        space.add_class(name)
    for number in range(4 * 12 + 7):
        scene.settle() if number % 12 == 0 else QTest.qWait(50)
        row = scene.widget.shown_rows.iloc[number % 12]
        _, labels, classes = samples.make_cells(fields[row["file"]])
        name = classes[labels[round(row["centroid_row"]), round(row["centroid_column"])]]
        QTest.keyClick(scene.widget.view, str(list(samples.CLASSES).index(name) + 1))
    scene.save("regions-teach")
    scene.widget = classifier.open_dock("Classifier")
    scene.save("regions-predicted")
    scene.widget = scene.widget.menus.open_results()
    scene.save("regions-gallery")
    scene.widget.tabs.setCurrentWidget(scene.widget.shares)
    scene.save("regions-shares")
    scene.widget.tabs.setCurrentWidget(scene.widget.squares)
    scene.press(scene.widget.squares.start_button)
    scene.save("regions-check")
    scene.viewer.close()


def maps() -> None:
    scene = Scene("tissue", "Classifier")
    scene.save("map-result")
    scene.widget = scene.widget.open_dock("Teach")
    scene.save("map-teach")
    scene.viewer.close()


def histograms() -> None:
    scene = Scene("cells", "Histograms")
    mldcbp.workspace(scene.viewer).choose("sample", "cells")
    scene.widget.tabs.setCurrentIndex(1)
    scene.widget.views.scale.setCurrentIndex(1)
    scene.press(scene.widget.classes.means_button)
    scene.viewer.layers["cells examples"].visible = False
    scene.press(scene.widget.classes.evidence_button)
    scene.save("histograms")
    scene.viewer.close()


def folders() -> None:
    image, labels, classes = samples.make_cells()
    for label, box in enumerate(find_objects(labels), 1):
        Path("cells", classes[label]).mkdir(parents=True, exist_ok=True)
        iio.imwrite(Path("cells", classes[label], f"{label}.png"), image[box])
    scene = Scene(None, "Folders")
    scene.widget.learn.folder.line_edit.value = "cells"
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
