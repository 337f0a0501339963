"""The weights of the families: no cliffs, and no class that changes how two others differ."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from mldcbp import TextureClassifier
from mldcbp.classifier.regions.head import fit_pairs
from mldcbp.classifier.regions.svm import PairwiseSVM, soft_margin

PITCH = 40


def field(kinds, seed, haze=0, radii=None, levels=None):
    """A square of cells. All but "fine" and "rectangle" are round and have a coarse grain."""
    random, side = np.random.default_rng(seed), round(len(kinds) ** 0.5)
    rows, columns = np.indices((side * PITCH,) * 2)
    number = rows // PITCH * side + columns // PITCH
    down, across = rows % PITCH - PITCH // 2, columns % PITCH - PITCH // 2
    kind = np.array(kinds)[number]
    radius = np.array([(radii or {}).get(k, 12) for k in kinds])
    radius = radius * random.uniform(0.95, 1.05, side**2)
    inside = np.where(
        kind == "rectangle",
        np.maximum(abs(down), abs(across)) <= 12,
        np.hypot(down, across) <= radius[number],
    )

    def noise(width):
        smooth = gaussian_filter(random.normal(size=rows.shape), width)
        return smooth / smooth.std()

    grain = np.select(
        [kind == "fine", kind == "rectangle"], [noise(0.6), noise((3, 0.3))], noise(1.1)
    )
    level = np.array([(levels or {}).get(k, 1000) for k in kinds])[number]
    image = np.where(inside, level * (1 + 0.15 * grain), haze * noise(3))
    image = gaussian_filter(image, 0.7) + 500 + random.normal(0, 8, rows.shape)
    return image, (number + 1) * inside, dict(enumerate(kinds, 1))


def share_right(model, image, labels, classes):
    table = model.predict_regions(image, labels)
    return (table["predicted"] == table["label"].map(classes)).mean()


@pytest.mark.parametrize("count", [12, 13, 17, 23, 24])
def test_the_ground_does_not_decide_however_many_examples_the_fields_have(count):
    kinds = ["fine", "coarse"] * 6
    fields = [field([kind] * 9, n, haze=60 * (kind == "coarse")) for n, kind in enumerate(kinds)]
    given = [dict.fromkeys((5, 6)[: 1 + (n < count - 12)], kind) for n, kind in enumerate(kinds)]
    images, labels, _ = zip(*fields, strict=True)
    model = TextureClassifier().fit_regions(images, labels, given)
    for haze in (0, 60):
        assert share_right(model, *field(["fine", "coarse"] * 18, 50, haze)) > 0.85


@pytest.mark.parametrize("third", ["debris", "rectangle"])
@pytest.mark.parametrize("pair", [("fine", "coarse"), ("small", "coarse")])
def test_a_third_class_does_not_change_how_two_others_are_told_apart(pair, third):
    radii = {"debris": 1.5, "small": 10.5}
    new = field([*pair] * 32, 1, radii=radii)
    scores = []
    for seed in (0, 3, 4):
        image, labels, classes = field([*pair, third] * 12, seed, radii=radii)
        both = {label: name for label, name in classes.items() if name != third}
        two, three = (TextureClassifier().fit_regions(image, labels, c) for c in (both, classes))
        scores.append([share_right(two, *new), share_right(three, *new)])
    without, with_third = np.mean(scores, axis=0)
    assert with_third >= without - 0.08 > 0.85
    assert share_right(three, *field([third] * 16, 2, radii=radii)) > 0.9


def test_a_cell_that_is_unlike_its_neighbours_keeps_its_own_class():
    levels = {"fine": 1300, "coarse": 1000}
    apart = field((["fine"] * 5 + ["coarse"] * 5) * 10, 0, levels=levels)
    clear = {n: apart[2][n] for n in (*range(2, 100, 10), *range(9, 100, 10))}
    model = TextureClassifier().fit_regions(*apart[:2], clear)
    kinds = ["fine" if n % 3 == 1 and n // 9 % 3 == 1 else "coarse" for n in range(81)]
    table = model.predict_regions(*field(kinds, 1, levels=levels)[:2])
    assert table["predicted"][np.array(kinds) == "fine"].tolist() == ["fine"] * 9


def test_a_family_without_evidence_gets_next_to_no_weight():
    image, labels, classes = field(["fine", "coarse", "coarse", "fine"] * 9, 0)
    weights = TextureClassifier().fit_regions(image, labels, classes).feature_weights_
    assert max(weights["surroundings"], weights["shape"]) < 0.1 < 0.4 < weights["texture"]


def test_two_examples_of_pure_texture_do_about_as_well_as_texture_alone():
    image, labels, classes = field(["fine", "coarse"] * 18, 0)
    new, scores = field(["fine", "coarse"] * 32, 1), []
    for first in range(1, 30, 6):
        given = {n: classes[n] for n in range(first, first + 4)}
        models = (TextureClassifier(features=names) for names in (None, ["texture"]))
        scores.append([share_right(m.fit_regions(image, labels, given), *new) for m in models])
    every, alone = np.mean(scores, axis=0)
    assert every > alone - 0.1


def test_one_small_speck_decides():
    def smear(seed):
        random = np.random.default_rng(seed)
        image, labels, _ = field(["coarse"] * 64, seed)
        rows, columns = np.indices(image.shape)
        classes = {n + 1: str(random.choice(["clean", "infected"])) for n in range(64)}
        for n in (n for n in range(64) if classes[n + 1] == "infected"):
            row, column = PITCH * (np.array(divmod(n, 8)) + 0.5) + random.uniform(-5, 5, 2)
            image -= 600 * (np.hypot(rows - row, columns - column) < 1.8)
        return image, labels, classes

    image, labels, classes = smear(0)
    model = TextureClassifier().fit_regions(image, labels, dict(list(classes.items())[:12]))
    assert share_right(model, *smear(1)) > 0.9


def test_the_blocks_add_up_to_an_svm_on_each_pairs_own_kernel():
    random = np.random.default_rng(0)
    targets = np.repeat([0, 1, 2], [7, 9, 8])
    points = random.normal(size=(3, 34, 4)) + np.r_[targets, [0] * 10][:, None]
    kernels = np.exp(-0.1 * ((points[:, :, None] - points[:, None, :24]) ** 2).sum(axis=3))
    known = np.ones((3, 24), bool)
    known[1, [0, 8, 9, 20]] = False
    weights = random.random((3, 3, 3))
    weights += weights.transpose(0, 2, 1)
    weights /= weights.sum(axis=0)
    masked = (kernels[:, :24] * known[:, :, None] * known[:, None]).astype("f4")
    svms, intercepts = fit_pairs(masked, known, weights, targets)
    parts = zip(weights, svms, kernels, known, strict=True)
    found = intercepts + sum(w * svm.decisions(k[24:, rows]) for w, svm, k, rows in parts)

    for first, second in (0, 1), (0, 2), (1, 2):
        rows, total = np.flatnonzero(np.isin(targets, [first, second])), 0
        for kernel, is_known, weight in zip(kernels, known, weights[:, first, second], strict=True):
            members = [is_known & (targets == target) for target in (first, second)]
            middle = np.mean([m / m.sum() for m in members], axis=0)
            centred = kernel - middle @ kernel[:24]
            centred -= (centred @ middle)[:, None]
            total += weight * centred * is_known * np.r_[is_known, [True] * 10][:, None]
        duals, intercept = soft_margin(
            total[np.ix_(rows, rows)], 2.0 * (targets[rows] == first) - 1
        )
        expected = total[24:, rows] @ duals + intercept
        np.testing.assert_allclose(found[:, first, second], expected, atol=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_two_unlike_examples_of_a_rare_class_do_not_take_the_common_one(seed):
    random = np.random.default_rng(seed)
    common, unseen = random.normal(size=(2, 30, 12))
    direction = random.normal(size=12)
    examples = np.vstack([common, direction, -direction])

    def kernel(rows):
        return np.exp(-((rows[:, None] - examples) ** 2).mean(axis=2) / 4)

    targets = np.repeat([0, 1], [30, 2])
    svm = PairwiseSVM.fit_softly(kernel(examples), targets)
    assert (svm.decisions(kernel(unseen))[:, 0, 1] > 0).mean() > 0.5
