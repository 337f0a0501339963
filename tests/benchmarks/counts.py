"""From raw images to counts: python tests/benchmarks/counts.py DATA [SET ...]

Each folder's cells are found with no settings, and 48 of Teach's questions are answered, 12% of
them wrongly. Squares are recounted from the truth. Exits with 1 if a target is missed.
"""

import sys
import tempfile
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
import tifffile
from napari.components import ViewerModel
from scipy import ndimage as ndi
from skimage.measure import regionprops_table

import mldcbp
from mldcbp.core.outlines import NOT_A_CELL

DATA = Path(sys.argv[1])
FOLDERS, CHECKS, WRONG = 8, 12, 0.12
#: A class's error counts if the class has this share of the cells. All count for the intervals.
COMMON = 0.05


def centres(labels):
    table = pd.DataFrame(regionprops_table(labels, properties=("label", "centroid", "area")))
    return table.set_axis(["label", "row", "column", "area"], axis=1)


def annotated(folder, path, classes=None):
    """An image's path, its true labels, and its true cells."""
    labels = iio.imread(next((DATA / folder / "labels").glob(f"{path.stem}.*")))
    cells = centres(labels)
    if classes is not None:
        cells = cells.merge(classes[classes["file"] == path.name].drop(columns="file"))
    return path, labels, cells


def consep(random):
    classes = pd.read_csv(DATA / "objects/consep/classes.csv")
    paths = sorted((DATA / "objects/consep/images").iterdir())
    for _ in range(FOLDERS):
        yield [
            annotated("objects/consep", path, classes) for path in random.choice(paths, 7, False)
        ]


def chula_rbc(random):
    """Its authors named only some cells. The rest are model-labelled, from 60 other smears."""
    classes = pd.read_csv(DATA / "objects/chula_rbc/classes.csv")
    paths = random.permutation(sorted((DATA / "objects/chula_rbc/images").iterdir()))
    paths, labels, cells = zip(
        *(annotated("objects/chula_rbc", p, classes) for p in paths), strict=True
    )
    images = [iio.imread(path) for path in paths]
    names = [dict(zip(one["label"], one["class"], strict=True)) for one in cells]
    model = mldcbp.TextureClassifier(channel_axis=-1)
    model.fit_regions(images[-60:], list(labels[-60:]), names[-60:])

    def completed(number):
        found = mldcbp.find_objects(images[number], channel_axis=-1)
        table = centres(found)
        given = labels[number][*table[["row", "column"]].to_numpy(int).T]
        predicted = model.predict_regions(images[number], found)["predicted"].fillna("normal")
        table["class"] = [
            names[number].get(n, name) for n, name in zip(given, predicted, strict=True)
        ]
        return paths[number], found, table

    for start in range(0, 12 * FOLDERS, 12):
        yield list(map(completed, range(start, start + 12)))


def dsb2018(random):
    """Fields of one stain and size. They have no classes, so the largest 30% make one."""
    by_kind = {}
    for path in sorted((DATA / "fields/dsb2018/images").iterdir()):
        by_kind.setdefault((path.name[:4], iio.improps(path).shape), []).append(path)
    kinds = [paths for paths in by_kind.values() if len(paths) >= 12]
    for number in range(FOLDERS):
        paths = random.choice(kinds[number % len(kinds)], 12, False)
        fields = [annotated("fields/dsb2018", path) for path in paths]
        limit = pd.concat([cells for *_, cells in fields])["area"].quantile(0.7)
        for *_, cells in fields:
            cells["class"] = np.where(cells["area"] > limit, "large", "small")
        yield fields


def compartments(labels, cells):
    """1 within 12 pixels of epithelial nuclei, where lymphocytes are rare, and 2 elsewhere."""
    near = np.isin(labels, cells["label"][cells["class"] == "epithelial"])
    return (2 - ndi.maximum_filter(near, 25)).astype("u1")


def teach(space, truth, random, answers=48):
    names = pd.concat([cells for _, cells in truth.values()])["class"].unique()
    for _ in range(answers // 12):
        rows = space.suggest()
        given = []
        for row in rows.itertuples():
            labels, cells = truth[row.file]
            label = labels[round(row.centroid_row), round(row.centroid_column)]
            true = next(iter(cells["class"][cells["label"] == label]), NOT_A_CELL)
            given.append(random.choice(names[names != true]) if random.random() < WRONG else true)
        for name in dict.fromkeys(given):
            space.correct(rows[np.array(given) == name], name)


def recount(space, squares, truth):
    for number, (file, top, left, bottom, right) in squares.iterrows():
        cells = truth[file][1]
        is_inside = cells["row"].between(top, bottom, "left") & cells["column"].between(
            left, right, "left"
        )
        space.recount(number, cells[is_inside])


def judged(space, true, **what):
    """The checked counts beside the true ones."""
    counts = space.checked_counts().merge(true)
    holds = counts["true"].between(counts["low"], counts["high"])
    errors = counts[["raw", "corrected"]].div(counts["true"], axis=0).sub(1).abs()
    return counts.assign(holds=holds, **errors, **what)


def run_folder(fields, folder, random):
    truth = {path.name: (labels, cells) for path, labels, cells in fields}
    for path, *_ in fields:
        (folder / path.name).write_bytes(path.read_bytes())
    space = mldcbp.workspace(viewer := ViewerModel())
    space.open_folder(folder)
    space.find_objects(viewer.layers[0])
    every = []
    for name, image in space.project.cells.images.items():
        labels, cells = truth[name]
        regions = compartments(labels, cells)
        tifffile.imwrite(path := folder.with_name(f"{folder.name} {name}.tif"), regions)
        space.project.update_entry(image, within=path)
        values = regions[*(cells[["row", "column"]] + 0.5).to_numpy(int).T]
        every += [
            cells.assign(compartment=""),
            cells.assign(compartment=[f"region {v}" for v in values]),
        ]
    true = pd.concat(every).groupby(["compartment", "class"]).size().rename("true").reset_index()
    true["share"] = true["true"] / true.groupby("compartment")["true"].transform("sum")
    total = true["true"][true["compartment"] == ""].sum()
    teach(space, truth, random)
    found = [space.table()["label"].count() / total]
    outcomes = []
    inside = true[true["compartment"] == true["compartment"][true["compartment"] != ""].min()]
    rare = inside.loc[[np.log(inside["share"] / 0.02).abs().idxmin()]]
    for _ in range(CHECKS):
        squares = space.start_count_check(48)
        for size in (24, 48):
            recount(space, squares[size - 24 : size], truth)
            outcomes.append(judged(space, true, squares=size, aimed=False))
        if rare["class"].item() in space.model.classes_:
            aim = {"of": rare["class"].item(), "within": rare["compartment"].item()}
            recount(space, space.start_count_check(24, **aim), truth)
            outcomes.append(
                judged(
                    space, true.assign(target=true.index == rare.index[0]), squares=24, aimed=True
                )
            )
    recount(space, space.start_count_check(12), truth)
    space.learn_to_find()
    found.append(space.table()["label"].count() / total)
    return pd.concat(outcomes), found


def main(*names):
    print("| | found | off by | learnt | raw | 24 | 48 | hold | rare | the aim | beside the aim |")
    missed = []
    for folders in (consep, chula_rbc, dsb2018):
        if names and folders.__name__ not in names:
            continue
        random = np.random.default_rng(0)
        with tempfile.TemporaryDirectory() as scratch:
            runs = [
                run_folder(one, Path(tempfile.mkdtemp(dir=scratch)), random)
                for one in folders(random)
            ]
        table = pd.concat(outcomes for outcomes, _ in runs)
        found = np.array([ratios for _, ratios in runs])
        plain = table[~table["aimed"]]
        aimed = table[table["aimed"]]
        common = plain[(plain["compartment"] == "") & (plain["share"] >= COMMON)]
        rare = plain[(plain["compartment"] != "") & (plain["share"] < COMMON)]
        errors = common.groupby("squares")["corrected"].mean()
        holding = [
            part["holds"].mean() for part in (plain, rare, aimed[aimed["target"].eq(True)], aimed)
        ]
        figures = *np.abs(found - 1).mean(axis=0), common["raw"].mean(), *errors, *holding
        print(
            f"| {folders.__name__} | {found[:, 0].mean():.2f} |",
            *(f"{f:.0%} |" for f in figures),
            flush=True,
        )
        if figures[1] > 0.15 or (errors.round(2) > [0.15, 0.1]).any() or np.nanmin(holding) < 0.92:
            missed.append(folders.__name__)
    sys.exit(f"Missed: {', '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main(*sys.argv[2:])
