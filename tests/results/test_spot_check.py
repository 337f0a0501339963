import json
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from mldcbp import SpotCheck


def biased_table(size=2000):
    """A classifier that calls a third of the common class rare."""
    random = np.random.default_rng(0)
    truth = random.choice(["common", "middling", "rare"], size, p=[0.7, 0.25, 0.05])
    predicted = np.where((truth == "common") & (random.random(size) < 1 / 3), "rare", truth)
    return pd.DataFrame({"file": "a", "label": range(size), "predicted": predicted, "truth": truth})


def judged(table, size, seed):
    check = SpotCheck.draw(table, size, seed=seed)
    return replace(check, judged=[table["truth"].iat[int(key[2])] for key in check.objects])


@pytest.mark.parametrize("size", [10, 150])
def test_intervals_cover_the_truth_however_early_the_check_ends(size):
    table = biased_table()
    truth = table["truth"].value_counts(normalize=True).sort_index().to_numpy()
    accuracy = (table["truth"] == table["predicted"]).mean()
    checks = [judged(table, size, seed) for seed in range(100)]
    raw, corrected, low, high = np.array([c.shares().iloc[:, 1:] for c in checks]).transpose(
        2, 0, 1
    )
    assert ((low <= truth) & (truth <= high)).mean(axis=0).min() >= 0.92
    assert np.mean([c.accuracy().low <= accuracy <= c.accuracy().high for c in checks]) >= 0.92
    assert corrected.sum(axis=1) == pytest.approx(1)
    if size == 150:
        assert abs(corrected - truth).mean() < abs(raw - truth).mean() / 4
        assert (high - low).mean() < 0.13


def test_one_predicted_class_among_very_many_objects_gives_the_exact_binomial_interval():
    check = SpotCheck([[]] * 20, ["a"] * 20, ["a"] * 15 + ["debris"] * 5, {"a": 10**9}, {})
    assert check.accuracy() == pytest.approx((0.75, *binomtest(15, 20).proportion_ci()))
    assert check.shares()["class"].tolist() == ["a", "debris"]


def test_checking_everything_leaves_no_doubt_and_examples_count_as_they_are():
    table = biased_table(60)
    table["annotated"] = table["truth"].where(table["label"] < 20, "")
    check = judged(table, 150, 0)
    assert sorted(check.rows_in(table)) == list(range(20, 60))
    truth = table["truth"].value_counts(normalize=True)
    for row in check.shares().itertuples(index=False):
        assert row[2:] == pytest.approx([truth.get(row[0], 0)] * 3)


def test_skipping_the_mistakes_cannot_flatter_the_interval():
    honest = judged(biased_table(), 150, 0).judge([149], "rare")
    wrong = [n for n in range(149) if honest.judged[n] != honest.predicted[n]]
    picky = honest.judge(wrong, None)
    assert picky.skipped == len(wrong) > 20
    assert picky.accuracy().low == honest.accuracy().low
    assert "skipped" in str(picky)


def test_a_check_outlives_retraining_renaming_and_json():
    table = biased_table().assign(touches_border=lambda t: t["label"] < 1000)
    assert SpotCheck.draw(table, without_border=True).rows_in(table).min() >= 1000
    check = SpotCheck(**json.loads(json.dumps(asdict(judged(table, 50, 0)))))
    retrained = table.assign(predicted=table["truth"])[::-1]
    assert check.is_current(table) and not check.is_current(retrained)
    assert retrained["truth"].iloc[check.rows_in(retrained)].tolist() == check.judged
    assert check.renamed("rare", "common").accuracy().value == 1
    with pytest.raises(ValueError, match="nothing to check"):
        SpotCheck.draw(table.assign(annotated="rare"))


def test_every_row_has_an_exact_key_or_the_table_is_refused():
    one = pd.DataFrame({"label": 2**60 + np.arange(50), "predicted": "a", "centroid_row": 1.0})
    joined = pd.concat([one, one.assign(predicted="b", centroid_row=2.0)])
    check = SpotCheck.draw(joined, 100, seed=0)
    assert joined["predicted"].iloc[check.rows_in(joined)].tolist() == check.predicted
    assert len(set(check.rows_in(joined))) == 100
    with pytest.raises(ValueError, match="same file, plane and label"):
        SpotCheck.draw(joined.drop(columns="centroid_row"))


def test_a_check_is_outdated_when_objects_outside_its_sample_swap_their_classes():
    table = pd.DataFrame({"label": range(200), "predicted": ["a", "b"] * 100})
    check = SpotCheck.draw(table, 5, seed=0)
    others = table.drop(check.rows_in(table)).drop_duplicates("predicted")
    assert check.is_current(table.sample(frac=1, random_state=0))
    assert check.renamed("a", "b").is_current(table.assign(predicted="b"))
    table.loc[others.index, "predicted"] = others["predicted"].to_numpy()[::-1]
    assert not check.is_current(table)
