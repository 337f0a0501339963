"""From a real click to a repainted prediction: xvfb-run python tests/benchmarks/interaction.py

5,000 objects in 2048×2048 with 200 examples. "Frozen" is the longest that Qt's loop went unserved.
"""

import sys
import time
from pathlib import Path

import napari
import numpy as np
from qtpy.QtCore import QEventLoop, QPoint, Qt, QTimer
from qtpy.QtTest import QTest

import mldcbp

sys.path.insert(0, str(Path(__file__).parents[1]))
from textures import cells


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


def main():
    image, labels, classes = cells((71, 71), 24)
    image, labels = (np.pad(a, (0, 2048 - len(a))) for a in (image, labels * (labels <= 5000)))
    viewer = napari.Viewer()
    viewer.window.resize(1366, 740)
    for name in ("Classifier", "Code maps", "Histograms", "Folders", "Results"):
        start = time.perf_counter()
        dock, _ = viewer.window.add_plugin_dock_widget("napari-mldcbp", name)
        print(f"Opening {name}: {time.perf_counter() - start:.2f} s")
        viewer.window.remove_dock_widget(dock)
    viewer.add_image(image, name="image")
    viewer.add_labels(labels, name="cells")
    space = mldcbp.workspace(viewer)
    space.annotate("image", "cells", {n: classes[n] for n in range(1, 5000, 25)})
    _, widget = viewer.window.add_plugin_dock_widget("napari-mldcbp", "Classifier")
    QTest.qWait(500)
    widget.train_button.click()
    print("First training: {:.2f} s, frozen {:.2f} s".format(*until(lambda: not widget.jobs.busy)))

    canvas, results = viewer.window._qt_viewer.canvas.native, []
    predicted = viewer.layers["cells predicted"]
    for label in range(1001 + 1, 1001 + 11):
        viewer.scene.camera.center = np.argwhere(labels == label).mean(axis=0)
        widget.classes.choose((label - 1) % 3)
        QTest.qWait(300)
        before, start = predicted.data, time.perf_counter()
        QTest.mouseClick(
            canvas, Qt.MouseButton.LeftButton, pos=QPoint(canvas.width() // 2, canvas.height() // 2)
        )
        click = time.perf_counter() - start
        _, stall = until(lambda before=before: predicted.data is not before)
        canvas.repaint()
        latency = time.perf_counter() - start
        results.append((latency, max(click, stall, until(lambda: not widget.jobs.busy)[1])))
    latency, frozen = np.array(results).T
    print(
        f"Click to repainted prediction: median {np.median(latency):.2f} s, most "
        f"{latency.max():.2f} s"
    )
    print(f"Frozen at most {frozen.max():.2f} s")
    viewer.close()


if __name__ == "__main__":
    main()
