import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mldcbp


def experiment(random, means, wells=4, errors=0.0):
    """Wells differ in their shares and in their numbers of cells."""
    parts = []
    for condition, mean in means.items():
        for well in range(wells):
            cells = int(random.lognormal(4.5, 0.7)) + 10
            is_a = random.random(cells) < random.beta(20 * mean, 20 * (1 - mean))
            called = is_a ^ (random.random(cells) < errors)
            parts.append((condition, f"{condition}{well}", is_a, called))
    conditions, groups, truth, called = zip(*parts, strict=True)
    sizes = list(map(len, truth))
    return pd.DataFrame(
        {
            "label": range(sum(sizes)),
            "group": np.repeat(groups, sizes),
            "condition": np.repeat(conditions, sizes),
            "predicted": np.where(np.concatenate(called), "a", "b"),
            "truth": np.where(np.concatenate(truth), "a", "b"),
        }
    )


def of_a(comparison):
    return comparison[comparison["class"] == "a"]


def test_the_interval_is_welchs_over_the_wells():
    table = experiment(np.random.default_rng(0), {"DMSO": 0.3, "drug": 0.5})
    shares = (table["predicted"] == "a").groupby([table["condition"], table["group"]]).mean()
    test = stats.ttest_ind(shares["drug"], shares["DMSO"], equal_var=False)
    for given in (table, mldcbp.summarise(table)):
        (row,) = of_a(mldcbp.compare_conditions(given, reference="dmso")).itertuples()
        assert (row.low, row.high, row.p) == pytest.approx(
            (*test.confidence_interval(), test.pvalue)
        )
        assert (row.replicates, row.reference, row.note) == (4, "DMSO", "")


def test_no_limit_lies_beyond_what_shares_can_differ_by():
    table = pd.DataFrame({"group": list("11223344"), "class": list("aaabbbab")})
    table["condition"] = ["DMSO"] * 4 + ["drug"] * 4
    (row,) = of_a(mldcbp.compare_conditions(table, "DMSO")).itertuples()
    assert (row.low, row.difference, row.high) == (-1, -0.5, 1)


@pytest.mark.parametrize("effect", [0, 0.25])
def test_the_interval_holds_the_true_difference(effect):
    """Each run is a frame of one table, which is much quicker than a table for each."""
    random, means = np.random.default_rng(1), {"DMSO": 0.3, "drug": 0.3 + effect}
    table = pd.concat(experiment(random, means).assign(frame=run) for run in range(400))
    rows = of_a(mldcbp.compare_conditions(table, reference="DMSO"))
    assert (
        len(rows) == 400 and 0.92 <= ((rows["low"] <= effect) & (effect <= rows["high"])).mean() < 1
    )


def test_many_idle_conditions_seldom_give_a_hit():
    random, means = np.random.default_rng(2), dict.fromkeys("ABCDEFGHIJKL", 0.4)
    table = pd.concat(experiment(random, means).assign(frame=run) for run in range(80))
    rows = of_a(mldcbp.compare_conditions(table, reference="A"))
    is_hit = (rows["low"] > 0) | (rows["high"] < 0)
    assert (is_hit == (rows["p_adjusted"] < 0.05)).all()
    assert is_hit.groupby(rows["frame"]).any().mean() < 0.1
    assert (rows["p"] < 0.05).groupby(rows["frame"]).any().mean() > 0.15


def test_one_replicate_gives_a_difference_and_the_reason_for_no_interval():
    table = experiment(np.random.default_rng(0), {"DMSO": 0.3, "drug": 0.6})
    for given in (table[~table["group"].str.contains("drug[123]")], table.drop(columns="group")):
        (row,) = of_a(mldcbp.compare_conditions(given, reference="DMSO")).itertuples()
        assert row.difference > 0 and np.isnan([row.low, row.high, row.p]).all()
        assert "drug has only one replicate" in row.note


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"reference": "water"}, "The conditions are 'DMSO'; 'drug'"),
        ({"condition": ""}, {}, "no conditions. Give a plate map"),
        ({"condition": "DMSO"}, {}, "only condition"),
        ({}, {"of": "per_mm2"}, "pixel size"),
    ],
)
def test_refusals(change, options, message):
    table = experiment(np.random.default_rng(0), {"DMSO": 0.3, "drug": 0.6}).assign(**change)
    with pytest.raises(ValueError, match=message):
        mldcbp.compare_conditions(table, **{"reference": "DMSO"} | options)


def test_a_spot_check_within_conditions_undoes_the_shrinking_of_a_difference():
    rows = []
    for seed in range(20):
        table = experiment(np.random.default_rng(seed), {"DMSO": 0.2, "drug": 0.7}, errors=0.3)
        check = mldcbp.SpotCheck.draw(table, 200, by_condition=True, seed=seed)
        assert check.conditions.count("DMSO") == 100
        for place, name in enumerate(table["truth"].iloc[check.rows_in(table)]):
            check = check.judge([place], name)
        right = (table["truth"] == table["predicted"]).mean()
        assert abs(check.accuracy().value - right) < 0.12
        rows.append(of_a(mldcbp.compare_conditions(table, "DMSO", spot_check=check)))
    rows = pd.concat(rows)
    assert rows["difference"].mean() == pytest.approx(0.2, abs=0.05)
    assert rows["corrected"].mean() == pytest.approx(0.5, abs=0.08)
    assert ((rows["corrected_low"] < 0.5) & (rows["corrected_high"] > 0.5)).mean() >= 0.85
    with pytest.raises(ValueError, match="other predictions"):
        mldcbp.compare_conditions(table.assign(predicted=table["truth"]), "DMSO", spot_check=check)
