"""Sittings with a played user: python tests/benchmarks/teaching.py DATA [PART ...]

The parts are consep, chula_rbc, clicks and speed. A sitting is on a random folder of the set, and
both forests get the same answers. They need `pip install mahotas`.
"""

import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from napari.components import ViewerModel
from objects import DATA, measure_for_forests, read
from scipy.spatial import cKDTree
from skimage.measure import regionprops_table
from sklearn.ensemble import RandomForestClassifier

import mldcbp
from mldcbp.project import review

sys.path.insert(0, str(Path(__file__).parents[1]))
from textures import cells

FIELDS = {"consep": 8, "chula_rbc": 24}
SITTINGS = {"consep": 24, "chula_rbc": 6}


@cache
def truth_of(name):
    """By file and label. The played user skips what is not among the classes of the trials."""
    table = pd.read_csv(DATA / "objects" / name / "classes.csv")
    classes = pd.read_csv(DATA / "objects" / name / "trials.csv")["class"].unique()
    return table[table["class"].isin(classes)].set_index(["file", "label"])["class"].sort_index()


@cache
def described(name, file):
    """The objects that have a true class: their places, and the forests' measures."""
    truth, (image, labels) = truth_of(name)[file], read(name, file)
    places = pd.DataFrame(regionprops_table(labels, properties=("label", "centroid")))
    table = places.set_index("label").join(truth, how="inner").assign(file=file).reset_index()
    table["plain"], table["rich"] = map(list, measure_for_forests(image, labels, table["label"]))
    xy, classes = table[["centroid-0", "centroid-1"]].to_numpy(), table["class"].to_numpy()
    nearest = cKDTree(xy).query(xy, range(2, min(9, len(xy)) + 1) or [1])[1]
    table["is_unlike"] = (classes[nearest] == classes[:, None]).mean(axis=1) <= 0.25
    return table.set_index(["file", "label"])


@contextmanager
def sitting(name, files):
    with tempfile.TemporaryDirectory() as folder:
        for kind, target in ("images", "images"), ("labels", "masks"):
            Path(folder, target).mkdir()
            for file in files:
                (source,) = (DATA / "objects" / name / kind).glob(f"{Path(file).stem}.*")
                Path(folder, target, source.name).symlink_to(source.resolve())
        space = mldcbp.workspace(viewer := ViewerModel())
        space.open_folder(Path(folder, "images"))
        yield space
        del viewer


def random_folder(name, random):
    """With each of the commonest three classes."""
    truth = truth_of(name)
    while True:
        files = sorted(random.choice(truth.index.levels[0], FIELDS[name], replace=False))
        if truth[files].nunique() >= 3:
            return files, pd.concat(described(name, file) for file in files)


def scores(space, objects):
    """Of the objects that are not examples."""
    space.update(live=True)
    table = space.table().set_index(["file", "label"]).loc[objects.index]
    given, rest = objects[table["annotated"] != ""], objects[table["annotated"] == ""]
    predictions = {"ours": table["predicted"][rest.index].to_numpy()}
    for kind in ("plain", "rich"):
        trees = RandomForestClassifier(100, random_state=0).fit(
            list(given[kind]), table["annotated"][given.index]
        )
        predictions[f"{kind} forest"] = trees.predict(list(rest[kind]))
    rows = []
    for learner, predicted in predictions.items():
        right = rest["class"] == predicted
        shares = pd.Series(predicted).value_counts(normalize=True)
        error = shares.sub(rest["class"].value_counts(normalize=True), fill_value=0).abs().mean()
        by_class = right.groupby(rest["class"]).mean()
        unlike = right[rest["is_unlike"]].groupby(rest["class"]).mean()
        figures = by_class.mean(), right.mean(), error, unlike.mean()
        names = "balanced", "right", "error of a share", "unlike neighbours"
        rows.append({"learner": learner} | dict(zip(names, figures, strict=True)))
    if found := space.accuracy():
        rows[0]["interval holds"] = found.low <= rows[0]["right"] <= found.high
        rows[0]["width"] = found.high - found.low
    return rows


def show(title, rows):
    table = pd.DataFrame(rows).set_index(["answers", "learner"]).astype(float)
    print(title, (100 * table.groupby(level=[0, 1]).mean()).round(1).to_string(), sep="\n")
    if "width" in table:
        print("widest interval:", (100 * table["width"].groupby(level=0).max()).round(1).to_dict())


def asked(name):
    rows = []
    for seed in range(SITTINGS[name]):
        files, objects = random_folder(name, np.random.default_rng(seed))
        with sitting(name, files) as space:
            answers = 0
            while answers < 48:
                batch = space.suggest()
                for number, key in enumerate(zip(batch["file"], batch["label"], strict=True)):
                    if key in objects.index and answers < 48:
                        space.correct(batch.iloc[[number]], objects["class"][key])
                        answers += 1
                        if answers in {24, 48} and len(space.project.task.classes) > 1:
                            rows += [{"answers": answers} | r for r in scores(space, objects)]
    show(name, rows)


def clicks():
    """Eight clicks for each class, close together in the first field that has enough."""
    rows, random = [], np.random.default_rng(0)
    while len(rows) < 3 * SITTINGS["consep"]:
        files, objects = random_folder("consep", random)
        counts = objects.groupby(["file", "class"]).size().unstack(fill_value=0).min(axis=1)
        if counts.max() < 8:
            continue
        with sitting("consep", files) as space:
            file = counts.index[counts >= 8][0]
            for name, own in objects.loc[file].groupby("class"):
                xy = own[["centroid-0", "centroid-1"]].to_numpy()
                labels = own.index[cKDTree(xy).query(random.choice(xy), 8)[1]]
                space.correct(pd.DataFrame({"file": file, "label": labels}), name)
            rows += [{"answers": 24} | row for row in scores(space, objects)]
    show("clicks", rows)


def speed():
    """200 images of 506 cells, and then 2,000 examples."""

    def timed(title, work):
        start = time.perf_counter()
        result = work()
        print(f"{title}: {time.perf_counter() - start:.2f} s", flush=True)
        return result

    def next_twelve():
        batch = space.suggest()
        list(map(review.Portraits(space.project.task, batch, space.project.look), range(12)))
        return batch

    with tempfile.TemporaryDirectory() as folder:
        for number in range(200):
            image, labels, classes = cells((22, 23), 26, seed=number)
            colour = np.dstack([np.roll(image, shift, axis=0) for shift in range(3)])
            tifffile.imwrite(f"{folder}/{number}.tif", colour)
            tifffile.imwrite(f"{folder}/{number}_mask.tif", labels, compression="zlib")
        space = mldcbp.workspace(viewer := ViewerModel())
        space.open_folder(folder)
        timed("the first twelve, from the first images", lambda: space.suggest(wait=False))
        batch = timed("measuring the rest", space.suggest)
        for _ in range(4):
            for number, label in enumerate(batch["label"]):
                space.correct(batch.iloc[[number]], classes[label])
            batch = timed("the next twelve, with their pictures", next_twelve)
        timed("more like this", lambda: space.suggest(like=batch.iloc[0]))
        for _ in range(4):
            space.next_image()
            space.annotate(*viewer.layers[:2], {n: classes[n] for n in range(10, 500)})
        space.update(live=True)
        for label in range(1, 5):

            def click(label=label):
                space.annotate(*viewer.layers[:2], {label: classes[label]})
                space.update(live=True)

            timed(f"a click, with {space.project.task.lesson.counts.total()} examples", click)


if __name__ == "__main__":
    for part in sys.argv[2:] or ("consep", "chula_rbc", "clicks", "speed"):
        asked(part) if part in FIELDS else globals()[part]()
