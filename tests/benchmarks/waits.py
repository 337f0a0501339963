"""The jobs that users wait for: xvfb-run python tests/benchmarks/waits.py DATA [RELEASE] [JOB ...]

RELEASE is the folder `src` of another release, which is then timed beside this one. So the jobs
use only what the manual of 0.3.0 shows. Each runs in a process of its own, and gives seconds.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
from skimage.feature import local_binary_pattern
from skimage.measure import regionprops_table

import mldcbp

DATA = Path(sys.argv[1]).resolve()
CONSEP = DATA / "objects/consep"
FIELDS = CONSEP / "images", "--regions", CONSEP / "labels"


def best(function, repeat):
    function()  # compiles
    return min(timeit.repeat(function, number=1, repeat=repeat))


def command(*words, **variables):
    start = time.perf_counter()
    line = [sys.executable, "-m", "mldcbp.cli", *map(str, words)]
    subprocess.run(line, check=True, capture_output=True, env=os.environ | variables)
    return time.perf_counter() - start


def train_cells():
    trial = pd.read_csv(CONSEP / "trials.csv").query("trial == '20-0'")
    trial[["file", "label", "class"]].to_csv("classes.csv", index=False)
    return "train", *FIELDS, "--table", "classes.csv", "-o", "cells.mldcbp", "--overwrite"


def click():
    """A click, until 5,000 cells are repainted"""
    import interaction

    return np.median(interaction.clicks(*interaction.open_classifier())[:, 0]), None


def teach():
    """A round of Teach on 56 channels, in processor time"""
    from interaction import open_classifier, pause
    from qtpy.QtTest import QTest

    folder = DATA / "objects/codex_lymph"
    classes = pd.read_csv(folder / "classes.csv").set_index(["file", "label"])["class"]
    names = sorted(set(classes))
    viewer, dock = open_classifier()
    space = mldcbp.workspace(viewer)
    space.open_folder(folder)
    for name in names:
        space.add_class(name)
    if hasattr(dock, "questions"):
        dock.begin_teaching()
        page = dock.questions
    else:  # release 0.3.0
        page = dock.open_dock("Teach")

    def wait():
        pause(0.3)
        while dock.jobs.busy or page.jobs.busy:
            pause(0.1)

    rounds = []
    for _ in range(6):
        wait()
        start = time.process_time()
        for row in page.shown_rows.itertuples():
            name = classes.get((Path(row.file).name, row.label), names[0])
            QTest.keyClick(page.view, str(names.index(name) + 1))
            wait()
        rounds.append(time.process_time() - start)
    return np.median(rounds), None


def regions():
    """`predict_regions`, 865 nuclei; the peer is `regionprops_table`"""
    image, labels = (iio.imread(CONSEP / part / "test_01.png") for part in ("images", "labels"))
    table = pd.read_csv(CONSEP / "classes.csv").query("file == 'test_01.png'")
    classes = table.groupby("class").head(20).set_index("label")["class"].to_dict()
    model = mldcbp.TextureClassifier(channel_axis=-1).fit_regions(image, labels, classes)
    shape = "area", "perimeter", "axis_major_length", "axis_minor_length", "solidity"
    measures = *shape, "intensity_mean", "intensity_std"
    peer = best(lambda: regionprops_table(labels, image, measures), 5)
    return best(lambda: model.predict_regions(image, labels), 20), peer


def tiles():
    """`predict`, 100 RGB tiles; the peer is LBP of one channel"""
    images = list(mldcbp.load_dataset(DATA / "kather").images[::8])
    model = mldcbp.TextureClassifier(channel_axis=-1).fit(images[:8], list("ab" * 4))
    greys = [np.asarray(image)[..., 0].copy() for image in images]
    peer = best(lambda: [local_binary_pattern(grey, 8, 1) for grey in greys], 3)
    return best(lambda: model.predict(images), 20), peer


def within():
    """`mldcbp predict --within`, 41 fields of 1,000×1,000"""
    command(*train_cells())
    lung, strokes = (
        DATA / "maps/wsss4luad" / one / "test_02.png" for one in ("images", "scribbles")
    )
    command("train", lung, "--scribbles", strokes, "-o", "tissue.mldcbp")
    line = "predict", "cells.mldcbp", *FIELDS, "--within", "tissue.mldcbp"
    return min(command(*line, "-o", "cells.csv", "--overwrite") for _ in range(2)), None


def first():
    """The first `mldcbp train` after installing; the peer is the second"""
    line = train_cells()
    command(*line)  # Python compiles its modules, as pip does when it installs
    return [command(*line, NUMBA_CACHE_DIR=str(Path("kernels").resolve())) for _ in range(2)]


JOBS = {job.__name__: job for job in (click, teach, regions, tiles, within, first)}


def in_own_process(job, release=""):
    variables = os.environ | {"PYTHONPATH": release, "JOB": job}
    line = [sys.executable, Path(__file__).resolve(), DATA]
    with tempfile.TemporaryDirectory() as folder:
        printed = subprocess.check_output(line, env=variables, cwd=folder, text=True)
    return [float(word) for word in printed.splitlines()[-1].split()]


if __name__ == "__main__" and "JOB" in os.environ:
    print(*(seconds or 0 for seconds in JOBS[os.environ["JOB"]]()))
elif __name__ == "__main__":
    releases = [str(Path(word).resolve()) for word in sys.argv[2:] if word not in JOBS]
    for name in [word for word in sys.argv[2:] if word in JOBS] or JOBS:
        ours, peer = in_own_process(name)
        others = [in_own_process(name, release)[0] for release in releases]
        ratios = " | ".join(
            f"{other:.3f} s, {other / ours:.2f}×" if other else "" for other in (peer, *others)
        )
        print(f"| {JOBS[name].__doc__} | {ours:.3f} s | {ratios} |", flush=True)
