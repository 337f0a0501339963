"""How often the evidence has the right sign: `python tests/benchmarks/evidence.py DATA`.

Two classes are learnt from two images each, and a further image of each is laid side by side.
"""

import sys
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
from napari.components import ViewerModel
from scipy import ndimage

import mldcbp


def right_share(folders, random):
    space = mldcbp.workspace(viewer := ViewerModel())
    unseen = []
    for folder in folders:
        *examples, last = map(iio.imread, random.choice(sorted(folder.iterdir()), 3, replace=False))
        unseen.append(last[:128, :128])
        for image in examples:
            space.annotate(viewer.add_image(image), None, folder.name)
    both = viewer.add_image(np.hstack(unseen))
    values = space.evidence_map(both, *(folder.name for folder in folders)).data
    return np.mean((values > 0) == (np.arange(256) < 128))


def right_nuclei(folder):
    """Ten epithelial and ten spindle-shaped nuclei of each of three fields teach five others."""
    space = mldcbp.workspace(viewer := ViewerModel())
    truth = pd.read_csv(folder / "classes.csv")
    truth = truth[truth["class"].isin(["epithelial", "spindle"])]
    counts = pd.crosstab(truth["file"], truth["class"])
    found = []
    for number, file in enumerate(counts.index[counts.min(axis=1) >= 30][:8]):
        labels = iio.imread(folder / "labels" / file)
        layers = viewer.add_image(iio.imread(folder / "images" / file)), viewer.add_labels(labels)
        nuclei = truth[truth["file"] == file]
        if number < 3:
            examples = nuclei.groupby("class").sample(10, random_state=0)
            space.annotate(*layers, examples.set_index("label")["class"].to_dict())
        else:
            values = space.evidence_map(layers[0], "epithelial", "spindle").data
            is_first = ndimage.mean(values, labels, nuclei["label"]) > 0
            found.append(nuclei.assign(right=is_first == (nuclei["class"] == "epithelial")))
    return pd.concat(found).groupby("class")["right"].mean()


if __name__ == "__main__":
    for name in ("brodatz", "kather"):
        random, classes = np.random.default_rng(0), sorted(Path(sys.argv[1], name).iterdir())
        shares = [right_share(random.choice(classes, 2, replace=False), random) for _ in range(20)]
        print(f"{name}: mean {np.mean(shares):.1%}, median {np.median(shares):.1%}")
    print(right_nuclei(Path(sys.argv[1], "objects/consep")))
