"""Segmented objects, beside two forests: python tests/benchmarks/objects.py DATA [PART ...]

The parts are scores, families, sizes, invariance, confidence and stacks. DATA holds the
public data sets that docs/accuracy.md lists. The forests of `scores` need `pip install mahotas`.

What release 0.3.0 lacks is imported where it is used, so that mistakes.py can score that release.
"""

import sys
from functools import cache
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import distance_transform_edt
from scipy.spatial.distance import cdist
from skimage.measure import regionprops
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import mldcbp
from mldcbp import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import as_image
from mldcbp.features.families import family_names

sys.path.insert(0, str(Path(__file__).parents[1]))
from trials import listed

DATA = Path(sys.argv[1])
SETS = "consep", "chula_rbc", "discs"
HEADER = " | ".join(f"{name}, 5 / 20 / 100" for name in SETS)


def trials(name):
    return listed(DATA / "objects" / name)


def read(name, file, zoom=1):
    folder = DATA / "objects" / name
    image = Image.open(folder / "images" / file)
    labels = iio.imread((folder / "labels" / file).with_suffix(".png"))
    if zoom == 2:
        labels = labels.repeat(2, axis=0).repeat(2, axis=1)
    elif zoom == 0.5:
        whole, labels = labels, labels[::2, ::2].copy()
        for lost in np.setdiff1d(whole, labels):
            labels[*np.argwhere(whole == lost)[0] // 2] = lost
    return np.asarray(image.resize(labels.shape[::-1], Image.BICUBIC)), labels


def annotated(image, labels, rows):
    classes = {(None, label): name for label, name in rows[["label", "class"]].to_numpy()}
    picture = as_image(image, channel_axis=-1 if image.ndim == 3 else None)
    return AnnotatedImage.of(picture, labels, classes)


@cache
def measured(name, zoom=1, **options):
    from mldcbp.classifier.training import TrainingImage

    return TextureClassifier(**options).measure(
        [
            TrainingImage(lambda file=file, rows=rows: annotated(*read(name, file, zoom), rows))
            for file, rows in trials(name)[0].groupby("file")
        ]
    )


def predict(train, test, **options):
    model = TextureClassifier(**options).fit_examples(train)
    found = model.predict_examples(test)
    return np.where(found.confidence > 0, model.classes_[found.winners], ""), found


def show(label, learner):
    """`learner(name, training rows, test rows)` gives the classes of the test rows."""
    cells = []
    for name in SETS:
        (objects, rows), scores = trials(name), {}
        truth = objects["class"].to_numpy()[rows["test"]]
        for trial in rows.keys() - {"test"}:
            right = pd.Series(learner(name, rows[trial], rows["test"]) == truth)
            scores.setdefault(int(trial.split("-")[0]), []).append(right.groupby(truth).mean())
        cells.append(" / ".join(f"{100 * np.mean(scores[n]):.1f}" for n in sorted(scores)))
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def ours(wanted=lambda family: True, zoom=1, **options):
    def learner(name, train, test):
        examples = measured(name, zoom, **options).only(wanted)
        return predict(examples.take(train), examples.take(test), **options)[0]

    return learner


def plain_measures(channels, labels, region):
    """Shape, and the statistics of raw intensity inside an object and in two rings."""
    box = tuple(slice(max(span.start - 21, 0), span.stop + 21) for span in region.slice)
    inside, pixels = labels[box] == region.label, channels[box]
    outside, depth = distance_transform_edt(~inside), distance_transform_edt(inside)
    zones = inside, inside & (depth <= 2), ~inside & (outside <= 5), (outside > 5) & (outside <= 20)
    minor, major = region.axis_minor_length + 1, region.axis_major_length + 1
    shape = region.area, minor, major, major / minor, region.perimeter**2 / region.area
    statistics = [f(pixels[zone], axis=0) for zone in zones for f in (np.mean, np.std)]
    quantiles = np.quantile(pixels[inside], [0.1, 0.5, 0.9], axis=0)
    return np.concatenate([shape, [region.solidity], *statistics, *quantiles])


def haralick(grey, region):
    import mahotas.features

    levels = (grey[region.slice] // 8 + 1).astype(np.uint8) * region.image
    try:
        return mahotas.features.haralick(levels, ignore_zeros=True, return_mean=True)
    except ValueError:  # too thin for a pair of pixels in every direction
        return np.zeros(13)


def measure_for_forests(image, labels, wanted):
    """The plain measures, and those with Haralick's and with their mean over the neighbours."""
    channels, regions = np.atleast_3d(image).astype(float), regionprops(labels)
    grey = channels.mean(axis=2)
    if image.ndim == 3:
        channels = np.dstack([channels, channels - np.roll(channels, 1, axis=2)])
    every = np.array([plain_measures(channels, labels, region) for region in regions])
    own = np.searchsorted([region.label for region in regions], wanted)
    centres = np.array([region.centroid for region in regions])
    sigma = 2 * np.median([region.equivalent_diameter_area for region in regions])
    weights = np.exp(-cdist(centres[own], centres, "sqeuclidean") / (2 * sigma**2))
    total = weights.sum(axis=1, keepdims=True)
    texture = [haralick(grey, regions[row]) for row in own]
    return every[own], np.hstack([every[own], texture, weights @ every / total, total])


@cache
def forest_measures(name):
    files = trials(name)[0].groupby("file")
    parts = [measure_for_forests(*read(name, file), rows["label"]) for file, rows in files]
    return [np.concatenate(kind) for kind in zip(*parts, strict=True)]


def forest(rich):
    def learner(name, train, test):
        values, classes = forest_measures(name)[rich], trials(name)[0]["class"].to_numpy()
        trees = RandomForestClassifier(100, random_state=0).fit(values[train], classes[train])
        return trees.predict(values[test])

    return learner


def scores():
    print(f"| balanced accuracy | {HEADER} |")
    show("default", ours())
    show("default, with brightness", ours(brightness=True))
    show("texture alone", ours(lambda family: family.name == "texture"))
    show("paper", ours(preset="paper"))
    show("forest", forest(rich=False))
    show("forest, with Haralick and smoothed measures", forest(rich=True))


def families():
    print(f"| families | {HEADER} |")
    for name in family_names():
        show(f"without {name}", ours(lambda family, name=name: family.name != name))
    for name in family_names():
        show(f"{name} alone", ours(lambda family, name=name: family.name == name))
    show("without the codes", ours(lambda family: family.name in {"shape", "intensity"}))


def sizes():
    print(f"| size | {HEADER} |")
    for zoom in (0.5, 2):
        show(f"× {zoom}", ours(zoom=zoom))
        show(f"× {zoom}, texture alone", ours(lambda family: family.name == "texture", zoom))
        measured.cache_clear()


def invariance():
    (objects, rows), kept = trials("consep"), {}
    model = TextureClassifier().fit_examples(measured("consep").take(rows["20-0"]))
    for file in objects["file"].iloc[rows["test"]].unique():
        image, labels = read("consep", file)
        tenth = labels * (labels % 10 == 0)
        before = model.predict_regions(image, labels).set_index("label")["predicted"]
        for change, given in {
            "a quarter turn": (np.rot90(image), np.rot90(labels)),
            "a mirror": (image[:, ::-1], labels[:, ::-1]),
            "a gain of 0.37 and an offset": (image * 0.37 + 11.3, labels),
            "a gain of 16 and an offset, as uint16": (image.astype("u2") * 16 + 500, labels),
            "erasing nine objects in ten": (image, tenth),
        }.items():
            after = model.predict_regions(*given).set_index("label")["predicted"]
            kept.setdefault(change, []).extend(after == before[after.index])
    for change, same in kept.items():
        print(f"| the same class after {change} | {100 * np.mean(same):.2f} of {len(same)} |")


def marked(prediction, examples):
    """Which objects a table would call unfamiliar, given the others of their image."""
    from mldcbp.classifier.regions.predictions import taken_together

    marks = np.zeros(len(examples), bool)
    for rows in pd.Series(marks).groupby(examples.image_numbers).indices.values():
        marks[rows] = taken_together(prediction.take(rows)).unfamiliar
    return marks


def confidence():
    print("| wrong at | under 50% | 50-70% | 70-90% | over 90% | AUC | unfamiliar | strangers |")
    for name, stranger in zip(SETS, ("chula_rbc", "consep", None), strict=True):
        examples, rows = measured(name), trials(name)[1]
        test = examples.take(rows["test"])
        for size in (5, 20, 100):
            found, strange = [], []
            for train in (examples.take(rows[f"{size}-{n}"]) for n in range(3)):
                classes, own = predict(train, test)
                found.append([classes != test.classes, own.confidence, marked(own, test)])
                if stranger:
                    strange.append(
                        marked(predict(train, measured(stranger))[1], measured(stranger))
                    )
            wrong, sure, unfamiliar = np.hstack(found)
            bands = pd.Series(wrong).groupby(pd.cut(sure, [0, 0.5, 0.7, 0.9, 2]), observed=False)
            shares = (
                *bands.mean(),
                roc_auc_score(wrong, -sure),
                unfamiliar.mean(),
                np.mean(strange or np.nan),
            )
            print(f"| {name}, {size} | " + " | ".join(f"{100 * s:.1f}" for s in shares) + " |")


def stacks():
    from mldcbp.results.scores import cross_validate

    def load(name):
        image = mldcbp.read_image(DATA / "stacks" / name / "images" / f"{name}.ome.tif").image
        return image, mldcbp.read_labels(DATA / "stacks" / name / "labels" / f"{name}.ome.tif")

    image, labels = load("vnc")
    truth = pd.read_csv(DATA / "stacks/vnc/classes.csv").set_index("label")["class"]
    scores = []
    for seed in range(10):
        given = truth.groupby(truth).sample(5, random_state=seed)
        model = TextureClassifier().fit_regions(image, labels, given.to_dict())
        table = model.predict_regions(image, labels).set_index("label")
        rest = truth.drop(given.index)
        scores.append(balanced_accuracy_score(rest, table["predicted"][rest.index]))
    print(f"| vnc, {image.axes} | {len(table)} rows | 5 per class: {100 * np.mean(scores):.1f} |")
    classes = {(None, label): name for label, name in truth.items()}
    print(cross_validate(model, model.measure([AnnotatedImage.of(image, labels, classes)])))

    image, labels = load("cho")
    first, second, *_ = np.unique(labels[0, len(labels[0]) // 2])[1:].tolist()
    given = {(0, len(labels[0]) // 2, first): "one", (0, len(labels[0]) // 2, second): "other"}
    table = TextureClassifier().fit_regions(image, labels, given).predict_regions(image, labels)
    objects = sum(len(np.unique(frame)) - 1 for frame in labels)
    classified = table["predicted"].notna().sum()
    print(f"| cho, {image.axes} | {objects} objects | {len(table)} rows | {classified} classes |")


if __name__ == "__main__":
    parts = "scores", "families", "sizes", "invariance", "confidence", "stacks"
    for part in sys.argv[2:] or parts:
        globals()[part]()
