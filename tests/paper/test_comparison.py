"""The comparison: what it may learn from, its tables against other computations, and its files."""

import json
import re
import threading
from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.neighbors import KNeighborsClassifier
from textures import image_set
from typer.testing import CliRunner

import mldcbp
from mldcbp.batch.examples import ImageFiles
from mldcbp.cli import app
from mldcbp.descriptors import REGISTRY
from mldcbp.descriptors.circular import DRLBP
from mldcbp.io.comparison_report import write_comparison
from mldcbp.io.tables import read_table
from mldcbp.paper import compare as experiments
from mldcbp.paper import methods
from mldcbp.paper.comparison import Comparison, count_wins
from mldcbp.paper.methods import DEFAULT, PAPER, choose_methods, inner_folds, run_trial
from mldcbp.results.figures import place_labels
from mldcbp.results.splits import Protocol, of_images

SPLITS = 6
HOSTILE = "=<b>x</b>"


def write_folder(folder, per_class):
    """Images so small that methods make mistakes, and so differ."""
    for number, (image, name) in enumerate(zip(*image_set(per_class, (10, 10)), strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        iio.imwrite(folder / name / f"slide{number % 4}_{number}.png", image)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("sets") / "noise", 8)


@pytest.fixture(scope="module")
def plain(folder):
    return mldcbp.load_dataset(folder)


@pytest.fixture(scope="module")
def grouped(folder):
    return mldcbp.load_dataset(folder, group_pattern="^[^_]+")


@pytest.fixture(scope="module")
def comparison(plain, grouped):
    datasets = {"plain": plain, HOSTILE: grouped}
    return mldcbp.compare(datasets, descriptors=["LBP", "DRLBP", "dbc"], splits=SPLITS)


def splits_of(data, splits=SPLITS):
    return Protocol(splits).divide(data.classes, data.groups).pairs


def scores_of(comparison, dataset, method, variant="none"):
    rows = comparison.scores.query("dataset == @dataset & method == @method & variant == @variant")
    return rows.sort_values("split")


@pytest.mark.parametrize(
    ("method", "variant", "options"),
    [
        (DEFAULT, "none", {}),
        (DEFAULT, "lda", {"reduction": "lda"}),
        (PAPER, "none", {"preset": "paper"}),
        (PAPER, "pca", {"preset": "paper", "reduction": "pca"}),
        (PAPER, "libsvm", {"preset": "paper", "gamma": "libsvm"}),
        ("LBP", "none", {"preset": "paper", "descriptor": "LBP"}),
        ("DRLBP", "none", {"preset": "paper", "descriptor": "DRLBP"}),
    ],
)
def test_a_score_is_that_of_a_model_that_saw_only_the_training_images(
    comparison, plain, grouped, method, variant, options
):
    images = np.array(list(plain.images))
    for name, data in ("plain", plain), (HOSTILE, grouped):
        expected = [
            mldcbp.TextureClassifier(**options)
            .fit(images[train], data.classes[train])
            .score(images[test], data.classes[test])
            for train, test in splits_of(data)
        ]
        assert_allclose(scores_of(comparison, name, method, variant)["accuracy"], expected)


def test_the_nearest_neighbour_is_that_of_scikit_learn(comparison, plain):
    counts = np.array([mldcbp.histogram(image) for image in plain.images])
    expected = [
        KNeighborsClassifier(1, p=1)
        .fit(counts[train], plain.classes[train])
        .score(counts[test], plain.classes[test])
        for train, test in splits_of(plain)
    ]
    assert_allclose(scores_of(comparison, "plain", PAPER, "nearest")["accuracy"], expected)


def test_the_candidate_that_is_best_in_training_is_chosen_though_it_fails_the_test():
    classes, train, test = np.arange(24) % 2, np.arange(12), np.arange(12, 24)

    def right_on(rows):
        return lambda _, __, asked: classes[asked] ^ ~np.isin(asked, rows)

    candidates = {"test": right_on(test), "training": right_on(train)}
    folds = inner_folds(classes, of_images(np.arange(len(classes)), None), train)
    assert run_trial(candidates, classes, (train, test), folds) == (0, "training")


def test_inner_folds_stay_in_the_training_set_and_keep_groups_whole(grouped):
    for train, _ in splits_of(grouped):
        folds = inner_folds(
            grouped.classes, of_images(np.arange(len(grouped)), grouped.groups), train
        )
        assert len(folds) == 3
        for learn, check in folds:
            assert sorted([*learn, *check]) == sorted(train)
            assert not set(grouped.groups[learn]) & set(grouped.groups[check])


def test_other_test_images_change_no_choice(plain, monkeypatch):
    ((_, test),) = splits_of(plain, 1)
    order = np.arange(len(plain))
    # Moved, not repeated: copies of an image stay together, which would change the split itself.
    order[test] = np.roll(test, len(test) // 2)
    kept, kept_bins = [], DRLBP.kept_bins

    def record(self, counts):
        kept.append(kept_bins(self, counts).tolist())
        return kept_bins(self, counts)

    monkeypatch.setattr(DRLBP, "kept_bins", record)
    rivals = ["DRLBP", "LTP", "DBC", "nLBPd", "dLBPa"]
    before, after = (
        mldcbp.compare(data, descriptors=rivals, splits=1)
        for data in (plain, replace(plain, images=plain.images[order]))
    )
    assert before.scores["parameters"].tolist() == after.scores["parameters"].tolist()
    assert before.scores["accuracy"].tolist() != after.scores["accuracy"].tolist()
    assert kept == [kept[0]] * 2


def beats(one, other):
    """The signed-rank test, by trying every pattern of signs."""
    differences = one - other
    ranks = abs(differences).argsort().argsort() + 1
    by_chance = np.array(list(product([-1, 1], repeat=len(ranks)))) @ ranks
    return 2 * np.mean(by_chance >= np.sign(differences) @ ranks) < 0.05


def test_wins_ranks_and_means_match_a_computation_by_hand():
    names, sets = list("ABCDEF"), ["x", "y"]
    random = np.random.default_rng(0)
    shares = random.normal(random.uniform(0.6, 0.7, (2, 6, 1)), 0.03, (2, 6, 10))
    index = pd.MultiIndex.from_product(
        [sets, names, range(10)], names=["dataset", "method", "split"]
    )
    scores = pd.DataFrame({"variant": "none", "accuracy": shares.ravel(), "parameters": ""}, index)
    result = Comparison(
        scores.reset_index().sample(frac=1, random_state=0),
        pd.DataFrame({"milliseconds": 1.0, "assumed": ""}, names),
        pd.DataFrame({"splits": 10}, sets),
    )

    wins = np.array([[sum(beats(a, b) for b in rows) for a in rows] for rows in shares])
    means = shares.mean(axis=2)
    ranks = 1 + (means[:, None] > means[:, :, None]).sum(axis=2)
    assert 0 < wins.sum() < 30
    assert_allclose(result.wins.loc[names].T, wins)
    assert_allclose(result.ranks.loc[names].T, ranks)
    assert_allclose(result.accuracy.loc[names].T, means)
    assert_allclose(result.spread.loc[names].T, shares.std(axis=2))
    best_first = sorted(zip(wins.sum(axis=0), means.mean(axis=0), names, strict=True))[::-1]
    assert result.ranking["method"].tolist() == [name for *_, name in best_first]
    assert_allclose(result.ranking["win_ratio"], [total / 10 for total, *_ in best_first])


@pytest.mark.parametrize(("splits", "wins"), [(5, 0), (6, 2), (100, 2)])
def test_equals_never_win_and_a_steady_lead_needs_six_splits(splits, wins):
    table = pd.DataFrame({"ahead": 0.4, "level": 0.3, "rounded": 0.1 + 0.2}, range(splits))
    assert count_wins(table).tolist() == [wins, 0, 0]


def test_the_tables_mark_reconstructions_and_say_what_limits_them(comparison):
    ranking = comparison.ranking.set_index("method")
    assert set(ranking.index) == {DEFAULT, PAPER, "LBP", "DRLBP", "DBC †"}
    assert ranking.index[ranking["reconstruction"]].tolist() == ["DBC †"]
    assert ranking.at["DBC †", "assumed"] == REGISTRY["DBC"].assumed
    assert comparison.accuracy.index.equals(ranking.index)
    assert comparison.parameters.index.tolist() == ["DBC †"]
    assert comparison.gamma_study.loc["Eq. 19"].equals(comparison.accuracy.loc[PAPER])
    assert comparison.reductions.loc["default preset"].equals(comparison.accuracy.loc[DEFAULT])
    assert "optimistic" in comparison.caveat
    assert f"{HOSTILE} has fewer than 6 splits" in comparison.caveat


def test_every_descriptor_takes_part_and_an_instance_keeps_its_parameters():
    assert len(choose_methods(None)) == len(REGISTRY) + 1
    *_, tuned, fixed = choose_methods(["LTP", mldcbp.get_descriptor("LTP", threshold=7)])
    assert list(tuned.candidates) == [f"threshold={t}" for t in (3, 1, 2, 4)]
    assert fixed.name == "LTP (threshold=7)"
    assert [model.descriptor.threshold for model in fixed.candidates.values()] == [7]


def test_two_images_a_class_keep_the_defaults_and_go_without_lda(tmp_path):
    folders = [write_folder(tmp_path / parent / "few", 2) for parent in "ab"]
    result = mldcbp.compare(
        [folders[0], mldcbp.load_dataset(folders[1])], descriptors="LTP", splits=2
    )
    assert result.parameters.loc["LTP"].to_dict() == dict.fromkeys(
        ["few", "few (2)"], "threshold=3"
    )
    assert result.reductions["few"].isna().tolist() == [False, False, True] * 2
    plain_values = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert plain_values["reductions"]["paper preset + LDA"]["few"] is None
    write_comparison(result, tmp_path / "few.html")
    assert not re.search(r"\bnan\b", (tmp_path / "few.html").read_text("utf-8"))


def test_images_are_read_once_and_progress_rises_on_the_calling_thread(plain, monkeypatch):
    reads, calls, read = Counter(), [], ImageFiles.image
    monkeypatch.setattr(ImageFiles, "image", lambda self, n: reads.update([n]) or read(self, n))
    mldcbp.compare(
        plain,
        descriptors=["LTP"],
        splits=2,
        progress=lambda *call: calls.append((*call, threading.current_thread())),
    )
    assert reads == Counter([0, *range(len(plain))])  # the first also says what to count
    done, totals, threads = zip(*calls, strict=True)
    assert list(done) == sorted(done)
    assert set(totals) == {done[-1]}
    assert set(threads) == {threading.current_thread()}


def test_large_images_are_counted_alike(comparison, plain, monkeypatch):
    monkeypatch.setattr(methods, "TILE_SIDE", 1)
    result = mldcbp.compare(plain, descriptors=[], splits=SPLITS)
    assert_allclose(result.reductions["noise"], comparison.reductions["plain"])


@pytest.mark.parametrize("share", [0, 0.3, 0.9])
def test_what_progress_raises_stops_the_work(plain, share):
    def cancel(done, total):
        if done > share * total:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        mldcbp.compare(plain, descriptors=[], splits=3, progress=cancel)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("mldcbp")]


def test_bad_input_is_refused_before_any_work(plain, tmp_path, monkeypatch):
    monkeypatch.delattr(experiments, "count_all")
    with pytest.raises(ValueError, match=r"^lone: The class 'coarse' has 1 example"):
        mldcbp.compare([plain, write_folder(tmp_path / "lone", 1)])
    with pytest.raises(ValueError, match="no descriptor 'SIFT'"):
        mldcbp.compare(plain, descriptors=["SIFT"])
    with pytest.raises(ValueError, match="no data set"):
        mldcbp.compare([])
    with pytest.raises(TypeError, match=r"type ndarray\. Give a folder"):
        mldcbp.compare([np.zeros((9, 9))])


def test_an_image_that_cannot_be_compared_is_named(tmp_path):
    iio.imwrite(write_folder(tmp_path, 2) / "fine" / "odd.png", np.zeros((6, 6), np.uint8))
    with pytest.raises(ValueError, match=r"fine/odd\.png: .* 9×9"):
        mldcbp.compare(tmp_path, descriptors=["dLBPa"])


def test_the_report_is_one_file_in_which_text_stays_text(comparison, tmp_path):
    write_comparison(comparison, tmp_path / "report.HTML")
    page = (tmp_path / "report.HTML").read_text("utf-8")
    assert HOSTILE not in page
    assert "=&lt;b&gt;x&lt;/b&gt;" in page
    assert not re.search('src=|href="[^#]|DBC(?! †)', page)
    assert all(f">{method}</text>" in page for method in comparison.ranking["method"])
    assert REGISTRY["DBC"].assumed in page
    assert "optimistic" in page


def test_the_csv_holds_every_table(comparison, tmp_path):
    path = tmp_path / "summary.csv"
    write_comparison(comparison, path)
    assert f"\n'{HOSTILE}," in path.read_text("utf-8")
    table = read_table(path).set_index(["dataset", "method", "variant"])
    assert len(table) == 2 * (5 + 6 + 4)
    for column, expected in ("accuracy", comparison.accuracy), ("rank", comparison.ranks):
        assert table.at[(HOSTILE, "LBP", "none"), column] == expected.at["LBP", HOSTILE]
    with pytest.raises(FileExistsError):
        write_comparison(comparison, path)
    with pytest.raises(ValueError, match=r"\.html or \.csv"):
        write_comparison(comparison, tmp_path / "summary.pdf")


def test_crowded_labels_of_the_plot_stay_apart_and_inside():
    dots = np.column_stack([np.linspace(200, 450, 21), np.full(21, 10)])
    middles = place_labels(["ABCDEFGH"] * 21, dots, np.array([(0, 0), (600, 330)]))
    assert (middles > (24, 5)).all() and (middles < (576, 325)).all()
    for one, other in combinations(middles, 2):
        assert (abs(one - other) > (48, 10)).any()


def run(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)])


def test_the_command_gives_the_tables_of_the_library(comparison, folder, tmp_path):
    page, summary, scores = (tmp_path / name for name in ("page.html", "all.csv", "splits.csv"))
    files = "--report", page, "-o", summary, "--scores", scores
    result = run(folder, "--descriptors", "LBP, DRLBP,DBC", "--splits", SPLITS, "--json", *files)
    assert result.exit_code == 0, result.output
    printed = pd.DataFrame(json.loads(result.stdout)["accuracy"]).loc["noise"]
    assert printed.to_dict() == pytest.approx(comparison.accuracy["plain"].to_dict())
    assert "<svg" in page.read_text("utf-8")
    assert len(read_table(scores)) == SPLITS * len(read_table(summary))
    assert "--overwrite" in run(folder, *files).stderr


def test_the_command_prints_the_protocol_the_studies_and_the_caveats(folder):
    result = run(folder, "--descriptors", "DBC", "--group-pattern", "slide[0-9]")
    for words in "4 groups held out", "Eq. 19", "+ LDA", "optimistic", REGISTRY["DBC"].assumed:
        assert words in result.stdout
