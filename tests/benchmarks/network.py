"""The codes and DINOv2, alone and together: python tests/benchmarks/network.py DATA

It needs the extra `network` and `mldcbp weights --network`, and takes about ten minutes.
"""

import sys
import time
from pathlib import Path

import numpy as np

import mldcbp
from mldcbp.classifier.arrays import ArrayReading, whole_images
from mldcbp.results.scores import score
from mldcbp.results.splits import Protocol

sys.path.insert(0, str(Path(__file__).parents[1]))
import trials

DATA = Path(sys.argv[1])
#: The default, the network alone, and both.
KEPT = lambda f: not f.is_slow, lambda f: f.is_slow, lambda f: True


def objects(folder):
    def learner(wanted):
        def learn(folder, train, answers, test):
            some = examples.only(wanted)
            model = mldcbp.TextureClassifier().fit_examples(some.take(train))
            prediction = model.predict_examples(some.take(test))
            return np.where(prediction.confidence > 0, model.classes_[prediction.winners], "")

        return learn

    start = time.process_time()
    examples = trials.measured(folder, network=True)
    each = 1000 * (time.process_time() - start) / len(examples)
    scores = [[trials.balanced_accuracy(folder, n, learner(one)) for n in (5, 20)] for one in KEPT]
    cells = " | ".join(f"{few:.1f} / {more:.1f}" for few, more in scores)
    print(f"| {folder.name} | {cells} | {each:.0f} ms |", flush=True)
    return np.mean(scores, axis=1)


def images(name):
    data = mldcbp.load_dataset(
        DATA / name, group_pattern=r"HE-(\d\d)" if name == "kather" else None
    )
    wholes = whole_images(data.images, ArrayReading(None), data.classes)
    examples = mldcbp.TextureClassifier(network=True).measure(wholes)
    for how, per_class, groups in (
        ("half", None, None),
        ("5", 5, None),
        ("slide", None, data.groups),
    ):
        if how != "slide" or groups is not None:
            splits = Protocol(per_class=per_class).divide(data.classes, groups)
            scores = (score(mldcbp.TextureClassifier(), examples.only(one), splits) for one in KEPT)
            print(
                f"| {name}, {how} | " + " | ".join(f"{100 * s.accuracy:.1f}" for s in scores),
                flush=True,
            )


def turns():
    folder = DATA / "objects/consep"
    train = trials.listed(folder)[1]["20-0"]
    model = mldcbp.TextureClassifier().fit_examples(
        trials.measured(folder, network=True).take(train)
    )
    image = mldcbp.read_image(folder / "images/test_01.png").image.data.transpose(1, 2, 0)
    labels = mldcbp.read_labels(folder / "labels/test_01.png")
    before = model.predict_regions(image, labels)["predicted"]
    for change, given in {
        "a quarter turn": (np.rot90(image), np.rot90(labels)),
        "a gain of 0.37 and an offset": (0.37 * image + 11, labels),
    }.items():
        same = (model.predict_regions(*given)["predicted"] == before).mean()
        print(f"The same class after {change}: {same:.1%} of {len(before)} nuclei")


if __name__ == "__main__":
    print("| 5 / 20 per class | default | network alone | both | CPU for an object |")
    means = np.mean([objects(DATA / "objects" / name) for name in trials.OPTIONS], axis=0)
    print("| mean | " + " | ".join(f"{mean:.1f}" for mean in means) + " |")
    turns()
    for name in ("kth_tips", "cho", "kather"):
        images(name)
