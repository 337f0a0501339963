"""Whole images and discs: python tests/benchmarks/accuracy.py DATA [PART ...]

The parts are scores, confidence, invariance, sizes and ablation. DATA holds the
public data sets that the page lists.
"""

import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import mldcbp
from mldcbp import TextureClassifier
from mldcbp.classifier.arrays import ArrayReading, whole_images
from mldcbp.classifier.regions import metric
from mldcbp.core.image import to_grey
from mldcbp.features import embedding
from mldcbp.features.families.texture import Texture
from mldcbp.results.scores import score
from mldcbp.results.splits import Protocol

DATA = Path(sys.argv[1])
TRIALS = [
    ("kather", "half"),
    ("kather", "slide"),
    ("kather", 5),
    ("cho", "half"),
    ("cho", 5),
    ("kth_tips", "half"),
    ("kth_tips", 5),
]


@cache
def dataset(name):
    return mldcbp.load_dataset(
        DATA / name, group_pattern=r"HE-(\d\d)" if name == "kather" else None
    )


@cache
def measured(name, **options):
    images = whole_images(dataset(name).images, ArrayReading(None), dataset(name).classes)
    return TextureClassifier(**options).measure(images)


def splits_of(name, how):
    data = dataset(name)
    per_class, groups = (
        how if isinstance(how, int) else None,
        data.groups if how == "slide" else None,
    )
    return Protocol(per_class=per_class).divide(data.classes, groups)


def trial(name, how, **options):
    return score(TextureClassifier(**options), measured(name, **options), splits_of(name, how))


def show(label, shares):
    print(f"| {label} | " + " | ".join(f"{100 * share:.1f}" for share in shares) + " |", flush=True)


def scores():
    print("| | paper | default | default with brightness | control |")
    for name, how in [("brodatz", "half"), *TRIALS]:
        reports = [trial(name, how, **o) for o in ({"preset": "paper"}, {}, {"brightness": True})]
        show(f"{name}, {how}", [*(r.accuracy for r in reports), reports[0].control_accuracy])


def confidence():
    print("| wrong, at a confidence of | under 50% | 50-70% | 70-90% | over 90% |")
    for name in ("cho", "kather", "kth_tips"):
        for how in (2, 5, "half"):
            rows = trial(name, how).predictions
            bands = pd.cut(rows["confidence"], [0, 0.5, 0.7, 0.9, 1.01])
            show(
                f"{name}, {how}",
                (rows["predicted"] != rows["actual"]).groupby(bands, observed=False).mean(),
            )
    print("| marked unfamiliar by a cho model | held-out cho | kather in grey |")
    images = dataset("kather").images
    strangers = [to_grey(images.image(n).data) for n in range(len(images))]
    for preset, how in (("default", 2), ("default", 5), ("default", "half"), ("paper", "half")):
        (train, test), cho = splits_of("cho", how).pairs[0], dataset("cho")
        model = TextureClassifier(preset).fit(cho.images[train], cho.classes[train])
        show(
            f"{preset}, {how}",
            [
                model.predict_images(some)["unfamiliar"].mean()
                for some in (cho.images[test], strangers)
            ],
        )


def invariance():
    changes = [
        np.rot90,
        np.fliplr,
        lambda a: a.astype("u2") * 16 + 500,
        lambda a: a / 255,
        lambda a: a // 2,
    ]
    print("| same class after | quarter turn | mirror | gain 16 and offset | / 255 | // 2 |")
    for name in ("cho", "kather"):
        data, (train, _) = dataset(name), splits_of(name, "half").pairs[0]
        model, images = (
            TextureClassifier().fit(data.images[train], data.classes[train]),
            list(data.images),
        )
        before = model.predict(images)
        show(
            name,
            [(model.predict([change(a) for a in images]) == before).mean() for change in changes],
        )


def sizes():
    data, diameters = dataset("brodatz"), (12, 20, 40, 200)
    radius = np.hypot(*(np.indices((256, 256)) - 127.5))
    strip, classes = np.hstack(list(data.images)), dict(enumerate(data.classes, 1))
    discs = {d: np.hstack([(radius <= d / 2) * n for n in classes]) for d in diameters}
    print("| brodatz discs, trained on | tested on 12 | 20 | 40 | 200 |")
    for options in ({}, {"features": ["texture"]}, {"preset": "paper"}):
        for trained in diameters:
            model = TextureClassifier(**options).fit_regions(
                strip, discs[trained], dict(list(classes.items())[::2])
            )
            right = [
                model.predict_regions(strip, discs[d])["predicted"] == data.classes
                for d in diameters
            ]
            show(f"{options}, {trained}", [found[1::2].mean() for found in right])


@dataclass(frozen=True, kw_only=True)
class Without(Texture):
    """The texture family less some kinds of histogram."""

    dropped: tuple[str, ...]

    @classmethod
    def blocks(cls, settings):
        return []

    @property
    def kinds(self):
        return [kind for kind in super().kinds if kind not in self.dropped]


def ablation():
    trials = [("kather", "slide"), ("kather", 5), ("cho", 5), ("kth_tips", 5)]

    def row(label, dropped=(), **options):
        shares = []
        for name, how in trials:
            examples = measured(name, **options)
            (whole,), (counts,) = examples.spec.families, examples.features
            counts = counts.reshape(-1, *whole.layout)[:, :, ~np.isin(whole.kinds, dropped)]
            spec = replace(examples.spec, families=(Without(**vars(whole), dropped=dropped),))
            examples = replace(examples, features=[counts.reshape(len(counts), -1)], spec=spec)
            shares.append(score(TextureClassifier(), examples, splits_of(name, how)).accuracy)
        show(label, shares)

    print("| without | " + " | ".join(f"{name}, {how}" for name, how in trials) + " |")
    row("nothing")
    row("coarse scales", scales=(1,))
    row("folding", orientation=True)
    row("both contrast weights", ("contrast", "contrast²"))
    row("the squared contrast weight", ("contrast²",))
    row("channel differences", ("colour",))
    for label, module, constant, value in (
        ("blending of scales", embedding, "BLEND", 0.0),
        ("the discount of coarse scales", embedding, "_COARSE_DISCOUNT", 0.0),
        ("damping", metric, "_HALVING_SHARE", 1e6),
    ):
        with patch.object(module, constant, value):
            row(label)


if __name__ == "__main__":
    for part in sys.argv[2:] or ("scores", "confidence", "invariance", "sizes", "ablation"):
        globals()[part]()
