import imageio.v3 as iio
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from textures import BLURS, cells, image_set, mosaic, texture

import mldcbp
from mldcbp import TextureClassifier
from mldcbp.classifier.examples import MAX_EXAMPLES
from mldcbp.classifier.pixels.strokes import PIXELS_PER_CLASS
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import as_image

IMAGES, CLASSES = image_set()
OTHERS, TRUTH = image_set(seed=1)


def share_right(model, image, labels, classes):
    table = model.predict_regions(image, labels)
    return (table["predicted"] == table["label"].map(classes)).mean()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preset": "paper"},
        {"scales": (2, 4)},
        {"orientation": True},
        {"brightness": True},
        {"reduction": "pca"},
        {"reduction": "lda"},
        {"preset": "paper", "reduction": "lda"},
    ],
    ids=str,
)
def test_whole_images_before_and_after_saving(options, tmp_path):
    model = clone(TextureClassifier(**options)).fit(IMAGES, CLASSES)
    table = model.predict_images(OTHERS)
    assert table["predicted"].tolist() == TRUTH
    model.save(tmp_path / "m.mldcbp")
    loaded = mldcbp.load_model(tmp_path / "m.mldcbp")
    assert loaded.predict_images(OTHERS).equals(table)
    assert loaded.get_params() == model.get_params()


def test_it_works_in_scikit_learns_model_selection():
    search = GridSearchCV(TextureClassifier(), {"scales": [(1,), (1, 2)]}, cv=2).fit(
        IMAGES, CLASSES
    )
    assert search.best_score_ == 1
    assert search.predict(OTHERS).tolist() == TRUTH


def test_orientation_and_brightness_count_only_when_asked_for():
    streaks = [texture("streaked", seed=n) for n in range(6)]
    for option, changed in {"orientation": np.transpose, "brightness": lambda a: a / 8}.items():
        images, classes = streaks + [changed(a) for a in streaks], [0] * 6 + [1] * 6
        off, on = (
            TextureClassifier(**{option: on}).fit(images[::2], classes[::2]) for on in (False, True)
        )
        # Without the option an image and its twin are a tie, which may be broken either way.
        np.testing.assert_allclose(*np.split(off.predict_proba(images[1::2]), 2), atol=0.01)
        assert on.score(images[1::2], classes[1::2]) == 1


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize(("trained", "applied"), [(40, 200), (120, 30)])
def test_regions_are_classified_by_texture_not_size(preset, trained, applied):
    model = TextureClassifier(preset).fit_regions(*cells((2, 6), trained))
    assert share_right(model, *cells((2, 3), applied, seed=1)) == 1


def test_size_is_not_learnt_even_where_it_would_separate_the_classes():
    def discs(fine, coarse, seed):
        sizes = {"fine": fine, "coarse": coarse}
        return [texture(n, (sizes[n],) * 2, seed + k) for n in sizes for k in range(5)]

    classes = ["fine"] * 5 + ["coarse"] * 5
    assert (
        TextureClassifier().fit(discs(16, 120, 0), classes).score(discs(120, 16, 9), classes) == 1
    )


def test_twelve_pixel_nuclei_also_at_the_edge_and_with_a_rare_class():
    image, labels, classes = cells((6, 12), 12)
    examples = {n: c for n, c in classes.items() if c != "coarse" or n < 10}
    model = TextureClassifier().fit_regions(image, labels, examples)
    image, labels, classes = cells((9, 12), 12, seed=1)
    assert share_right(model, image[5:-5, 5:-5], labels[5:-5, 5:-5], classes) > 0.9


@pytest.mark.parametrize("options", [{"features": ["texture"]}, {"preset": "paper"}], ids=str)
def test_a_region_without_codes_keeps_its_row(options):
    image, labels, classes = cells()
    labels[:2, :2] = 99
    model = TextureClassifier(**options).fit_regions(image, labels, classes | {99: "fine"})
    last = model.predict_regions(image, labels).iloc[-1]
    assert (last["label"], last["predicted"]) == (99, None)
    assert np.isnan(last["confidence"])
    assert "too small" in last["note"]
    assert model.predict_regions(image, 0 * labels).empty


def test_each_plane_equals_its_2d_result():
    (image, labels, classes), (other, *_) = cells(), cells(seed=1)
    stack = np.stack([image, other])[:, None]
    model = TextureClassifier().fit_regions(
        stack, labels, {(0, 0, n): c for n, c in classes.items()}
    )
    table = model.predict_regions(stack, labels)
    flat = TextureClassifier().fit_regions(image, labels, classes).predict_regions(other, labels)
    assert table["confidence"][table["plane"] == (1, 0)].tolist() == flat["confidence"].tolist()


def test_channels_are_found_picked_and_counted():
    noise = np.random.default_rng(0).integers(0, 255, (2, 48, 48), np.uint8)
    model = TextureClassifier(channel_axis=0, channels=[1]).fit(
        [[noise[0], a] for a in IMAGES], CLASSES
    )
    one, other = (model.predict_proba([[n, a] for a in OTHERS]) for n in noise)
    assert (one == other).all()
    with pytest.raises(ValueError, match=r"have 2 channel.*has 1"):
        model.predict(OTHERS)
    with pytest.raises(ValueError, match=r"have 1 channel.*has 3"):
        TextureClassifier().fit(IMAGES, CLASSES).predict([np.dstack(OTHERS[:3])])


def test_another_pixel_size_is_resampled_unless_it_is_far_coarser():
    model = TextureClassifier().fit(IMAGES, CLASSES, pixel_size=0.5)
    assert (model.predict_proba(OTHERS, pixel_size=0.48) == model.predict_proba(OTHERS)).all()
    finer = [np.kron(image, np.ones((2, 2))) for image in OTHERS]
    assert model.predict(finer, pixel_size=0.25).tolist() == TRUTH
    assert model.predict(finer, pixel_size=0.125).tolist() != TRUTH
    with pytest.raises(ValueError, match=r"0\.5 µm.*5 µm.*4 times"):
        model.predict(OTHERS, pixel_size=5)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_stranger_is_marked(preset):
    model = TextureClassifier(preset).fit(IMAGES, CLASSES)
    board = np.indices((48, 48)).sum(axis=0) % 2
    assert model.predict_images([*OTHERS, board])["unfamiliar"].tolist() == [False] * 12 + [True]


def test_mistakes_have_less_confidence_from_two_examples_up():
    image, labels, classes = cells((15, 15), 8)
    model = TextureClassifier().fit_regions(image, labels, {n: classes[n] for n in range(1, 7)})
    table = model.predict_regions(image, labels)[6:]
    wrong = table["predicted"] != table["label"].map(classes)
    sure = table["confidence"] > table["confidence"].median()
    assert wrong[sure].mean() < wrong[~sure].mean() / 1.5


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_map_has_the_strokes_values_on_every_pixel(preset):
    image, truth, scribbles = mosaic()
    model = TextureClassifier(preset).fit_scribbles(image, scribbles.astype(int) * 300)
    found, confidence = model.predict_map(mosaic(seed=1)[0], return_confidence=True)
    right = found == truth.astype(int) * 300
    assert found.min() > 0
    assert right.mean() > 0.95
    assert confidence[right].mean() > confidence[~right].mean() + 0.1


def test_a_map_leaves_missing_areas_empty_and_goes_plane_by_plane():
    image, _, scribbles = mosaic()
    model = TextureClassifier().fit_scribbles(image, scribbles)
    stack = np.stack([image, image * np.nan])
    assert (model.predict_map(stack) == [model.predict_map(image), 0 * image]).all()


def test_long_strokes_are_sampled_and_short_ones_still_heard():
    image, truth, _ = mosaic(600)
    painted = truth.copy()
    painted[500:] = 0
    painted[580, 50:54] = 1
    examples = TextureClassifier().measure([AnnotatedImage.of(as_image(image), painted)], 40)
    assert np.bincount(examples.classes)[1:].tolist() == [PIXELS_PER_CLASS] * 3
    assert len(set(examples.origins["label"])) == 4


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: m.predict(IMAGES), "learnt nothing"),
        (lambda m: m.fit(IMAGES, CLASSES[1:]), "12 images but 11 classes"),
        (lambda m: m.fit(IMAGES, ["a"] * 12), "two classes"),
        (lambda m: m.fit(IMAGES[0], CLASSES), "list of images"),
        (lambda m: m.fit([IMAGES[0], IMAGES[1][:3]], "ab"), "Image 1.*too small"),
        (lambda m: m.fit([None] * (MAX_EXAMPLES + 1), range(MAX_EXAMPLES + 1)), "limit is 5,000"),
        (lambda m: m.fit_regions(*cells()[:2], {1: "a", 77: "b"}), r"no region \[77\]"),
        (lambda m: m.fit_scribbles(IMAGES[0], 0 * IMAGES[0]), "Nothing is painted"),
        (lambda m: m.fit_scribbles([], []), "no image"),
        (lambda m: m.fit_scribbles(IMAGES[0], IMAGES[0]), "one value per class"),
        (lambda m: m.fit_scribbles(*mosaic()[::2], window=3), "Choose from 10 to 400"),
        (lambda m: m.set_params(preset="best").fit(IMAGES, CLASSES), "no preset"),
        (lambda m: m.set_params(scales=[3]).fit(IMAGES, CLASSES), "scales must"),
        (lambda m: m.set_params(descriptor="LBP").fit(IMAGES, CLASSES), 'needs preset="paper"'),
    ],
)
def test_refusals_name_the_cause(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call(TextureClassifier())


@pytest.mark.parametrize("scales", [(), (3,), (1, 3, 4)])
def test_scales_are_checked_without_the_texture_family(scales):
    with pytest.raises(ValueError, match="scales must"):
        TextureClassifier(features=["edge"], scales=scales).fit_regions(*cells())


def test_identical_and_flat_examples_give_an_even_guess():
    flat = [np.zeros((20, 20))] * 4
    model = TextureClassifier().fit(flat, list(BLURS)[:2] * 2)
    assert model.predict_images(flat)["confidence"].tolist() == pytest.approx([0.5] * 4, abs=0.01)


def test_real_mosaic(data):
    image, scribbles, truth = (
        iio.imread(data / "mosaics" / name)
        for name in ("images/000.png", "scribbles.png", "truth.png")
    )
    assert (
        TextureClassifier().fit_scribbles(image, scribbles).predict_map(image) == truth
    ).mean() > 0.96
