"""How long the window keeps one waiting: xvfb-run python tests/benchmarks/interaction.py [DATA]

A click is timed among 5,000 objects in 2048×2048 with 200 examples, strokes and answers on three
textures in RGB, and Next image on CoNSeP's fields if DATA is given.
"Frozen" is the longest that Qt's loop went unserved.
"""

import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import napari
import numpy as np
from qtpy.QtCore import QEventLoop, QPoint, Qt, QTimer
from qtpy.QtTest import QTest

import mldcbp

sys.path.insert(0, str(Path(__file__).parents[1]))
from textures import cells, mosaic


def until(condition):
    """Run Qt's loop; return the seconds that took, and its longest stall."""
    loop, timer, ticks = QEventLoop(), QTimer(), [time.perf_counter()]
    timer.timeout.connect(
        lambda: ticks.append(time.perf_counter()) or (condition() and loop.quit())
    )
    timer.start(2)
    loop.exec()
    timer.stop()
    return ticks[-1] - ticks[0], np.diff(ticks).max()


def pause(seconds):
    """As a user who looks at the image. Unlike QTest.qWait, it lets other threads run."""
    loop = QEventLoop()
    QTimer.singleShot(int(1000 * seconds), loop.quit)
    loop.exec()


def timed(viewer, widget, action, is_shown):
    """The seconds from an action until its result is painted, and the longest freeze."""
    start = time.perf_counter()
    action()
    first = time.perf_counter() - start
    _, stall = until(is_shown)
    viewer.window._qt_viewer.canvas.native.repaint()
    latency = time.perf_counter() - start
    return latency, max(first, stall, until(lambda: not widget.jobs.busy)[1])


def report(name, results):
    latency, frozen = np.array(results).T
    print(
        f"{name}: median {np.median(latency):.2f} s, most {latency.max():.2f} s, "
        f"frozen at most {frozen.max():.2f} s"
    )


def clicks(viewer, widget):
    image, labels, classes = cells((71, 71), 24)
    image, labels = (np.pad(a, (0, 2048 - len(a))) for a in (image, labels * (labels <= 5000)))
    viewer.add_image(image, name="image")
    viewer.add_labels(labels, name="cells")
    space = mldcbp.workspace(viewer)
    space.annotate("image", "cells", {n: classes[n] for n in range(1, 5000, 25)})
    if hasattr(widget, "go_to_step"):  # release 0.3.0, which waits.py times too, has no steps
        widget.go_to_step("Teach", widget.on_image)
    else:
        widget.train_button.click()
    print("First training: {:.2f} s, frozen {:.2f} s".format(*until(lambda: not widget.jobs.busy)))

    canvas, results = viewer.window._qt_viewer.canvas.native, []
    middle = QPoint(canvas.width() // 2, canvas.height() // 2)
    for label in range(1002, 1012):
        viewer.scene.camera.center = np.argwhere(labels == label).mean(axis=0)
        space.choose_class(classes[label])
        pause(1)
        before = viewer.layers["cells predicted"].data
        results.append(
            timed(
                viewer,
                widget,
                lambda: QTest.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=middle),
                lambda before=before: viewer.layers["cells predicted"].data is not before,
            )
        )
    report("A click, until the predictions are repainted", results)
    viewer.layers.clear()
    space.new_project()
    return np.array(results)


def strokes_and_answers(viewer, widget, side):
    image, truth, scribbles = mosaic(side)
    layer = viewer.add_image(np.dstack([image, image // 2, mosaic(side, 1)[0]]), name="image")
    space = mldcbp.workspace(viewer)
    strokes = space.strokes(layer)
    strokes.data = scribbles.copy()
    widget.go_to_step("Teach", widget.on_image)
    until(lambda: not widget.jobs.busy)
    rows = space.suggest(8)

    def paint(number):
        point = rows.loc[number, ["centroid_row", "centroid_column"]].astype(int)
        strokes.paint(point + 20, truth[*point])

    def answer(number):
        row = rows.loc[[number]]
        name = f"class {truth[0, row['centroid_column'].item()]}"
        widget.jobs.start("answer", space.correct.steps(row, name))

    for what, action in ("A stroke", paint), ("An answer", answer):
        results = []
        for number in rows.index:
            pause(1)
            before = viewer.layers["image map"].data
            is_shown = lambda before=before: viewer.layers["image map"].data is not before  # noqa: E731
            results.append(timed(viewer, widget, partial(action, number), is_shown))
        report(f"{what} in {side}×{side}, until the map is repainted", results)
    viewer.layers.clear()
    space.new_project()


def next_images(viewer, widget, data):
    space = mldcbp.workspace(viewer)
    with tempfile.TemporaryDirectory() as folder:
        for part in ("images", "labels"):
            Path(folder, part).mkdir()
            for path in sorted(Path(data, "objects/consep", part).iterdir())[:9]:
                shutil.copy(path, Path(folder, part))
        space.open_folder(folder)
        space.annotate("test_01", "test_01 objects", {n: "abc"[n % 3] for n in range(1, 31)})
        widget.go_to_step("Teach", widget.on_image)
        results = []
        for number in range(2, 10):
            until(lambda: not widget.jobs.busy)
            pause(2)
            name = f"test_0{number} objects predicted"
            is_shown = lambda name=name: name in viewer.layers and viewer.layers[name].data.any()  # noqa: E731
            results.append(timed(viewer, widget, widget.next_button.click, is_shown))
        report("Next image, until its predictions show", results)


def open_classifier():
    viewer = napari.Viewer()
    viewer.window.resize(1366, 740)
    start = time.perf_counter()
    _, widget = viewer.window.add_plugin_dock_widget("napari-mldcbp", "Classifier")
    print(f"Opening the Classifier: {time.perf_counter() - start:.2f} s")
    return viewer, widget


def main(data=None):
    viewer, widget = open_classifier()
    clicks(viewer, widget)
    for side in (1024, 2048, 4096):
        strokes_and_answers(viewer, widget, side)
    if data:
        next_images(viewer, widget, data)
    viewer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
