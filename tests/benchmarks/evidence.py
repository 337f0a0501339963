"""How often the evidence has the right sign: `python tests/benchmarks/evidence.py DATA`.

Two classes are learnt from two images each, and a further image of each is laid side by side.
"""

import sys
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from napari.components import ViewerModel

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


if __name__ == "__main__":
    for name in ("brodatz", "kather"):
        random, classes = np.random.default_rng(0), sorted(Path(sys.argv[1], name).iterdir())
        shares = [right_share(random.choice(classes, 2, replace=False), random) for _ in range(20)]
        print(f"{name}: mean {np.mean(shares):.1%}, median {np.median(shares):.1%}")
