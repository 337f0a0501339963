"""Markers and the cytoplasm, beside the usual methods: python tests/benchmarks/channels.py DATA"""

import sys
import tempfile
import timeit
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from skimage.measure import regionprops_table
from skimage.segmentation import expand_labels
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import mldcbp

DATA = Path(sys.argv[1], "objects")


@cache
def read(name, file):
    image = mldcbp.read_image(DATA / name / "images" / file).image
    return image, mldcbp.read_labels(DATA / name / "labels" / file)


def ours(name, train, test, **options):
    by_file = {file: dict(rows[["label", "class"]].values) for file, rows in train.groupby("file")}
    images, labels = zip(*(read(name, file) for file in by_file), strict=True)
    model = mldcbp.TextureClassifier(**options).fit_regions(images, labels, list(by_file.values()))
    tables = {
        f: model.predict_regions(*read(name, f)).set_index("label") for f in set(test["file"])
    }
    return [tables[file]["predicted"][label] for file, label in test[["file", "label"]].values]


def deciles(mask, pixels):
    return np.quantile(pixels[mask], [0.1, 0.5, 0.9, 0.99])


@cache
def measures(name, file, ring):
    """Each channel's mean. With a ring, also shape and more statistics, inside and in the ring."""
    image, labels = read(name, file)
    pixels, wanted = np.moveaxis(image.data, 0, -1), ["label", "intensity_mean"]
    if not ring:
        return pd.DataFrame(regionprops_table(labels, pixels, wanted)).set_index("label")
    wanted += ["intensity_std", "intensity_min", "intensity_max", "area", "eccentricity"]
    zones = labels, expand_labels(labels, ring) * (labels == 0)
    parts = (
        pd.DataFrame(regionprops_table(zone, pixels, wanted, extra_properties=[deciles]))
        for zone in zones
    )
    return pd.concat([part.set_index("label") for part in parts], axis=1)


def usual(name, train, test, ring=0, gains=1):
    known, new = (
        [
            measures(name, file, ring).loc[label].values
            for file, label in rows[["file", "label"]].values
        ]
        for rows in (train, test)
    )
    regression = make_pipeline(
        FunctionTransformer(np.arcsinh), StandardScaler(), LogisticRegression(max_iter=1000)
    )
    learner = RandomForestClassifier(100, random_state=0) if ring else regression
    return learner.fit(known, train["class"]).predict(np.multiply(new, gains))


def show(name, title, learner):
    trials, scores = dict(list(pd.read_csv(DATA / name / "trials.csv").groupby("trial"))), {}
    test = trials.pop("test")
    for trial, train in trials.items():
        score = balanced_accuracy_score(test["class"], learner(name, train, test))
        scores.setdefault(int(trial.split("-")[0]), []).append(100 * score)
    print(f"| {name}, {title} | {np.mean(scores[5]):.1f} / {np.mean(scores[20]):.1f} |", flush=True)


def cost():
    image, labels = read("codex_lymph", "train.ome.tif")
    truth = pd.read_csv(DATA / "codex_lymph" / "classes.csv").query("file == 'train.ome.tif'")
    names = np.resize(truth["class"], 1000)
    given = dict(zip(np.unique(labels)[1:], names, strict=False)) | dict(
        truth[["label", "class"]].values
    )
    times = []
    for channels in (["DAPI", "CD20", "CD3"], None):
        model = mldcbp.TextureClassifier(channels=channels)
        jobs = (
            partial(model.fit_regions, image, labels, given),
            partial(model.predict_regions, image, labels),
        )
        times.append([min(timeit.repeat(job, number=1, repeat=3)) for job in jobs])
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model"))
        print(f"{len(given)} examples: a model of {path.stat().st_size / 1e6:.1f} MB")
    print(
        "seconds to fit and to predict, with 3 and with 56 channels:", np.round(times, 2).tolist()
    )


if __name__ == "__main__":
    show("codex_lymph", "default", ours)
    show("codex_lymph", "regression on the means", usual)
    show("organelles", "cytoplasm=30", partial(ours, cytoplasm=30))
    show("organelles", "default", ours)
    show("organelles", "a forest with a ring of 30", partial(usual, ring=30))
    cost()
