"""The trials on public sets of objects, with right answers and with some wrong ones."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

import mldcbp
from mldcbp.core.annotated import AnnotatedImage

OPTIONS = {
    "consep": {},
    "chula_rbc": {},
    "discs": {},
    "codex_lymph": {},
    "organelles": {"cytoplasm": 30},
}
WRONG_SHARE = 0.12


@cache
def listed(folder):
    """The objects that any trial names, and the rows of each trial among them."""
    table = pd.read_csv(folder / "trials.csv").sort_values(["file", "label"])
    table["row"] = table.groupby(["file", "label"]).ngroup()
    rows = {trial: own["row"].to_numpy() for trial, own in table.groupby("trial")}
    return table.drop_duplicates("row").set_index("row"), rows


@cache
def measured(folder, gains=None, **options):
    """Those objects as examples, perhaps with a gain for each channel."""
    images = []
    for file, rows in listed(folder)[0].groupby("file"):
        image = mldcbp.read_image(folder / "images" / file).image
        if gains:
            image = replace(image, data=image.data * np.array(gains, "f4")[:, None, None])
        labels = mldcbp.read_labels(next((folder / "labels").glob(file.split(".")[0] + ".*")))
        classes = {(None, label): name for label, name in rows[["label", "class"]].to_numpy()}
        images.append(AnnotatedImage.of(image, labels, classes))
    return mldcbp.TextureClassifier(**OPTIONS[folder.name], **options).measure(images)


def with_mistakes(classes, share, random):
    """Give a share of some answers another class at random."""
    answers = np.array(classes)
    for row in random.choice(len(answers), int(share * len(answers) + random.random()), False):
        answers[row] = random.choice(sorted(set(classes) - {classes[row]}))
    return answers


def ours(folder, train, answers, test, gains=None):
    examples = replace(measured(folder).take(train), classes=answers.astype(str))
    model = mldcbp.TextureClassifier().fit_examples(examples)
    prediction = model.predict_examples(
        (measured(folder, gains) if gains else measured(folder)).take(test)
    )
    return np.where(prediction.confidence > 0, model.classes_[prediction.winners], "")


def balanced_accuracy(folder, per_class, learner=ours, share=0):
    """In percent, as the mean over the draws. With mistakes, each is drawn in three ways."""
    objects, rows = listed(folder)
    classes = objects["class"].to_numpy()
    truth = classes[rows["test"]]
    random = np.random.default_rng(per_class)
    scores = []
    for trial in sorted(name for name in rows if name.startswith(f"{per_class}-")):
        for _ in range(3 if share else 1):
            answers = with_mistakes(classes[rows[trial]], share, random)
            is_right = learner(folder, rows[trial], answers, rows["test"]) == truth
            scores.append(pd.Series(is_right).groupby(truth).mean().mean())
    return 100 * np.mean(scores)
