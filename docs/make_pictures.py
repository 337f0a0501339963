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
from scipy.ndimage import find_objects

import mldcbp
from mldcbp.layers import samples

FOLDER = Path(__file__).resolve().with_name("images")
GROUPS = "control", "treated"
#: Those of the animation.
FRAMES: list[Image.Image] = []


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

    def picture(self) -> Image.Image:
        self.settle()
        return Image.fromarray(self.viewer.screenshot(canvas_only=False, flash=False)[..., :3])

    def save(self, name: str) -> None:
        picture = self.picture().quantize(256, Image.Quantize.FASTOCTREE)
        picture.save(FOLDER / f"{name}.png", optimize=True)

    def film(self) -> None:
        FRAMES.append(self.picture().resize((910, 493), Image.Resampling.LANCZOS))


def shapes() -> None:
    iio.imwrite("section.png", samples.make_tissue()[0])
    scene = Scene(None, "Classifier")
    classifier = scene.widget
    space = mldcbp.workspace(scene.viewer)
    space.open_folder("section.png")
    scene.film()
    image = scene.viewer.layers[0]
    layer = space.shapes(image)
    classifier.begin_teaching()
    for name, corners in {
        "epithelium": [(60, 40), (60, 360)],
        "stroma": [(420, 180), (235, 260)],
        None: [(150, 120), (340, 280), (290, 160)],
    }.items():
        if name:
            space.add_class(name)
        space.choose_class(name)
        for row, column in corners:
            layer.add_rectangles([[(row, column), (row + 64, column + 64)]])
            space.cell_view.take_drawn_shape(space.images.current)
            layer.selected_data = set()
        scene.film()
    scene.save("shapes")
    scene.widget = classifier.open_dock("Histograms")
    scene.settle()
    rows = scene.widget.regions.view
    rows.setSelectionMode(rows.SelectionMode.MultiSelection)
    rows.clearSelection()
    for number in (0, 2):
        rows.selectRow(number)
    scene.save("shapes-histogram")
    scene.film()
    scene.viewer.close()


def codes() -> None:
    scene = Scene(None, "Code maps")
    scene.viewer.add_image(samples.make_cells()[0][:160, :160], name="nuclei")
    scene.settle()
    scene.press(scene.widget.run_button)
    scene.viewer.cursor.position = 40, 44
    scene.save("codes")
    scene.film()
    scene.viewer.close()


def cells() -> None:
    fields = {
        f"{group}/{group}_{n}.png": 3 * g + n for g, group in enumerate(GROUPS) for n in (1, 2)
    }
    for name, seed in fields.items():
        Path("nuclei", name).parent.mkdir(parents=True, exist_ok=True)
        iio.imwrite(Path("nuclei", name), samples.make_cells(seed)[0])
    scene = Scene(None, "Classifier")
    classifier = scene.widget
    space = mldcbp.workspace(scene.viewer)
    space.open_folder("nuclei")
    scene.settle()
    scene.press(classifier.opening.job_buttons["Cells"])
    scene.save("cells-found")
    for name in samples.CLASSES:
        space.add_class(name)
    scene.press(classifier.opening.next_button)
    for number in range(4 * 12 + 7):
        scene.settle() if number % 12 == 0 else QTest.qWait(50)
        row = classifier.questions.shown_rows.iloc[number % 12]
        _, labels, classes = samples.make_cells(fields[row["file"]])
        name = classes[labels[round(row["centroid_row"]), round(row["centroid_column"])]]
        QTest.keyClick(classifier.questions.view, str(list(samples.CLASSES).index(name) + 1))
    scene.save("cells-teach")
    scene.film()
    classifier.go_to_step("Teach", classifier.on_image)
    scene.save("cells-predicted")
    scene.film()
    classifier.go_to_step("Teach", classifier.overview)
    scene.settle()
    places = classifier.overview.table[["x", "y"]]
    middle, radius = places.iloc[0].to_numpy(), places.std().mean() / 2
    turns = np.linspace(0, 2 * np.pi, 24)
    classifier.overview.pick(middle + radius * np.column_stack([np.cos(turns), np.sin(turns)]))
    scene.save("cells-overview")
    classifier.show_results()
    scene.save("cells-gallery")
    results = classifier.results
    results.tabs.setCurrentWidget(results.shares)
    scene.save("cells-shares")
    results.tabs.setCurrentWidget(results.squares)
    scene.press(results.squares.start_button)
    scene.save("cells-check")
    scene.viewer.close()


def maps() -> None:
    scene = Scene("tissue", "Classifier")
    scene.save("map-result")
    scene.widget.begin_teaching()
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
        for draw in (shapes, codes, cells, maps, histograms, folders):
            draw()
        os.chdir(FOLDER)
    FRAMES[0].save("tour.gif", save_all=True, append_images=FRAMES[1:], duration=900, loop=0)
