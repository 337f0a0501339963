"""The figures of docs/accuracy.md: python tests/benchmarks/spot_check.py DATA [CACHE.csv]

Each model learns from one of CoNSeP's trials with 20 examples per class, and classifies the test
fields. The authors' classes stand in for the user's judgements.
"""

import sys
from dataclasses import replace
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd

from mldcbp import SpotCheck, TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import as_image

TRIALS, MODELS = 200, 5


def measure(folder, rows):
    """The examples of some rows of trials.csv."""

    def annotated(file, own):
        image = as_image(iio.imread(folder / "images" / file), channel_axis=-1)
        labels = iio.imread(next((folder / "labels").glob(f"{Path(file).stem}.*")))
        classes = {(None, label): name for label, name in own[["label", "class"]].to_numpy()}
        return AnnotatedImage.of(image, labels, classes, name=file)

    return TextureClassifier().measure([annotated(*item) for item in rows.groupby("file")])


def predictions(folder):
    trials = pd.read_csv(folder / "trials.csv")
    test = pd.read_csv(folder / "classes.csv")
    test = test[test["file"].str.startswith("test") & test["class"].isin(trials["class"])]
    models = [
        TextureClassifier().fit_examples(measure(folder, trials[trials["trial"] == f"20-{number}"]))
        for number in range(MODELS)
    ]
    tables = []
    for file, rows in test.groupby("file"):
        examples = measure(folder, rows)
        known = {"file": file, "label": examples.origins["label"], "truth": examples.classes}
        for number, model in enumerate(models):
            predicted = model.classes_[model.predict_examples(examples).winners]
            tables.append(pd.DataFrame(known | {"model": number, "predicted": predicted}))
    return pd.concat(tables)


def stop_at(count):
    return lambda check: check.judge(range(count, len(check.judged)), None)


def stop_when_pleased(check):
    """Looks after every ten from thirty on, and stops as soon as the accuracy looks good."""
    stops = [stop_at(count)(check) for count in range(30, 151, 10)]
    return next((stop for stop in stops if stop.accuracy().value >= 0.8), check)


def main(data, cache=None):
    if cache and Path(cache).exists():
        every = pd.read_csv(cache)
    else:
        every = predictions(Path(data, "objects", "consep"))
        if cache:
            every.to_csv(cache, index=False)
    tables, checks = [table for _, table in every.groupby("model")], []
    for seed in range(TRIALS):
        table = tables[seed % MODELS]
        check = SpotCheck.draw(table, 150, seed=seed)
        checks.append(replace(check, judged=table["truth"].iloc[check.rows_in(table)].tolist()))
    truth = tables[0]["truth"].value_counts(normalize=True).sort_index()
    accuracies = [(table["truth"] == table["predicted"]).mean() for table in tables]
    print(f"{len(tables[0])} objects", truth.round(3).to_dict(), np.round(accuracies, 3))

    print("| checked | each share covered | all covered | accuracy covered | width |", end=" ")
    print("raw error | corrected error | corrected is nearer |")
    stops = {150: stop_at(150), 50: stop_at(50), 20: stop_at(20), "pleased": stop_when_pleased}
    for name, stop in stops.items():
        stopped = [stop(check) for check in checks]
        shares = [check.shares().set_index("class").loc[truth.index] for check in stopped]
        raw, corrected, low, high = np.transpose(shares, (2, 0, 1)) - truth.to_numpy()
        covered = (low <= 0) & (high >= 0)
        scores = [check.accuracy() for check in stopped]
        figures = (
            covered.mean(axis=0).min(),
            covered.all(axis=1).mean(),
            np.mean([s.low <= accuracies[n % MODELS] <= s.high for n, s in enumerate(scores)]),
            (high - low).mean(),
            abs(raw).mean(),
            abs(corrected).mean(),
            (abs(corrected).sum(axis=1) < abs(raw).sum(axis=1)).mean(),
        )
        print(f"| {name} |", *(f"{100 * figure:.1f} |" for figure in figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
