"""Wrong answers and other donors: python tests/benchmarks/mistakes.py DATA [PART ...]

The parts are scores, gains, sittings and factors. For all but the last, release 0.3.0 can be put
on PYTHONPATH, and is then scored instead.
The forests need `pip install mahotas`.
"""

import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import channels
import numpy as np
import objects
import pandas as pd
import teaching
from sklearn.ensemble import RandomForestClassifier

sys.path.insert(0, str(Path(__file__).parents[1]))
import trials

DATA = Path(sys.argv[1], "objects")
SIZES = 5, 20
ANSWERS = 48


def forest(folder, train, answers, test):
    """The richer forest, or for several channels the forest with a ring."""
    if folder.name in objects.SETS:
        values = objects.forest_measures(folder.name)[1]
        trees = RandomForestClassifier(100, random_state=0).fit(values[train], answers)
        return trees.predict(values[test])
    table = trials.listed(folder)[0]
    given = table.loc[train].assign(**{"class": answers})
    ring = trials.OPTIONS[folder.name].get("cytoplasm", 3)
    return channels.usual(folder.name, given, table.loc[test], ring)


def regression(folder, train, answers, test, gains=1):
    table = trials.listed(folder)[0]
    given = table.loc[train].assign(**{"class": answers})
    return channels.usual(folder.name, given, table.loc[test], gains=np.array(gains))


def scores():
    print(f"| 5 / 20 per class | {' | '.join(trials.OPTIONS)} | mean |")
    for share in (0, trials.WRONG_SHARE):
        for learner in (trials.ours, forest):
            table = [
                [trials.balanced_accuracy(DATA / name, size, learner, share) for size in SIZES]
                for name in trials.OPTIONS
            ]
            cells = " | ".join(f"{few:.1f} / {many:.1f}" for few, many in table)
            print(f"| {learner.__name__}, {share:.0%} wrong | {cells} | {np.mean(table):.1f} |")


def factors():
    """What each part of the learner is worth, on the set that needs it most."""
    from mldcbp.classifier.regions import metric, svm, weighing

    def table():
        return pd.Series(
            {
                (name, share): np.mean(
                    [trials.balanced_accuracy(DATA / name, size, share=share) for size in SIZES]
                )
                for name in trials.OPTIONS
                for share in (0, trials.WRONG_SHARE)
            }
        )

    whole = table()
    for label, module, constant, value in (
        ("evidence", weighing, "_LEAST_EVIDENCE", 100),
        ("the channel's evidence", weighing, "_CHANNEL_POWER", 0),
        ("the ridge", svm, "_RIDGE", 0.01),
        ("forgiving", svm, "_FORGIVENESS", 0),
        ("less damping among few", metric, "_FEW_EXAMPLES", 0),
    ):
        with patch.object(module, constant, value):
            change = table() - whole
        print(f"| without {label} | {change.mean():+.1f} | {change.idxmin()} {change.min():+.1f} |")


def gains():
    draws = 2 ** np.random.default_rng(0).uniform(-1, 1, (4, 56))
    for learner in (trials.ours, regression):
        scaled = [partial(learner, gains=tuple(draw)) for draw in draws]
        few, many = (
            np.mean([trials.balanced_accuracy(DATA / "codex_lymph", size, one) for one in scaled])
            for size in SIZES
        )
        print(f"| {learner.__name__}, each marker times 0.5 to 2 | {few:.1f} / {many:.1f} |")


def play(space, truth, share, random):
    """Answer 48 questions, repeated ones among them. Those are answered rightly."""
    answered = []
    names = sorted(set(truth))
    while len(answered) < ANSWERS:
        batch = space.suggest()
        for number, key in enumerate(zip(batch["file"], batch["label"], strict=True)):
            if key in truth.index and len(answered) < ANSWERS:
                is_wrong = random.random() < share and key not in answered
                others = [name for name in names if name != truth[key]]
                space.correct(
                    batch.iloc[[number]], random.choice(others) if is_wrong else truth[key]
                )
                answered.append(key)
    return list(dict.fromkeys(answered))


def is_steady(space, key, random):
    """Whether one changed answer leaves the count of every class within 10%."""
    before = space.table()
    row = before[(before["file"] == key[0]) & (before["label"] == key[1])]
    counts = before["class"].value_counts()
    space.correct(row, random.choice(counts.index.drop(row["class"])))
    space.update(live=True)
    moved = space.table()["class"].value_counts().sub(counts, fill_value=0).abs()
    space.undo()
    space.update(live=True)
    return (moved / counts <= 0.1).all()


def sittings():
    rows = []
    steady = []
    for seed in range(teaching.SITTINGS["consep"]):
        random = np.random.default_rng(seed)
        files, cells = teaching.random_folder("consep", random)
        for share in (trials.WRONG_SHARE, 0):
            with teaching.sitting("consep", files) as space:
                keys = play(space, cells["class"], share, random)
                scored = teaching.scores(space, cells)
                rows += [{"wrong": share, "repeated": ANSWERS - len(keys)} | row for row in scored]
                if not share:
                    steady += [
                        is_steady(space, keys[n], random) for n in random.choice(len(keys), 3)
                    ]
    table = pd.DataFrame(rows).groupby(["wrong", "learner"])[["balanced", "repeated"]].mean()
    print(table.round(3).to_string())
    print(f"one answer changed, and no count moves by over 10%: {np.mean(steady):.0%}")


if __name__ == "__main__":
    for part in sys.argv[2:] or ("scores", "gains", "sittings", "factors"):
        globals()[part]()
