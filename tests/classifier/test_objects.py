"""Classifying objects by all five families."""

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter
from skimage.draw import ellipse
from skimage.measure import regionprops_table
from textures import cells, texture

import mldcbp
from mldcbp import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import as_image
from mldcbp.results.scores import cross_validate

FIVE = ["texture", "edge", "surroundings", "shape", "intensity"]


def field(differ, seed=0):
    """Two classes of cell that differ in one way only: the image, its labels and their classes."""
    random, labels, classes = np.random.default_rng(seed), np.zeros((180, 360), int), {}
    for number, (row, column) in enumerate(np.ndindex(5, 10), 1):
        second = column >= 5 if differ == "surroundings" else random.random() < 0.5
        long = 1.35 if differ == "shape" and second else 1
        radius, centre = random.uniform(9, 11), (18 + 36 * row, 18 + 36 * column)
        labels[ellipse(*centre, radius * long, radius / long, rotation=random.random())] = number
        classes[number] = "ab"[int(second)]
    is_second = np.array([False, *(name == "b" for name in classes.values())])[labels]
    ground = texture("fine", labels.shape, seed + 50).astype(float)
    if differ == "surroundings":
        ground[:, 180:] = texture("coarse", (180, 180), seed)
    cell = texture("fine", labels.shape, seed) + 40.0 + 40 * is_second * (differ == "intensity")
    return np.where(labels, cell, ground), labels, classes


def share_right(model, image, labels, classes):
    table = model.predict_regions(image, labels)
    return (table["predicted"] == table["label"].map(classes)).mean()


def rectangles(side, seed):
    image = np.hstack([texture(name, (side * 4, side * 2), seed) for name in ("fine", "coarse")])
    labels = np.kron(np.arange(1, 17).reshape(4, 4), np.pad(np.ones((side - 2,) * 2, int), 1))
    return image, labels, {n: ("fine", "coarse")[(n - 1) % 4 // 2] for n in range(1, 17)}


@pytest.fixture(scope="module")
def by_texture():
    return TextureClassifier().fit_regions(*cells())


@pytest.mark.parametrize("family", ["surroundings", "shape", "intensity"])
def test_the_family_that_tells_the_classes_apart_is_found(family):
    model, blind = (
        TextureClassifier(features=names).fit_regions(*field(family)) for names in (None, "texture")
    )
    weights = pd.Series(model.feature_weights_)
    assert (weights.index.tolist(), weights.sum()) == (FIVE, pytest.approx(1))
    assert weights[family] > 2 * weights["texture"]
    assert share_right(model, *field(family, 1)) > 0.9
    assert share_right(blind, *field(family, 1)) < 0.7


def test_all_families_survive_saving(tmp_path):
    image, labels, classes = field("shape")
    model = TextureClassifier(brightness=True).fit_regions(image[9:], labels[9:], classes)
    model.save(tmp_path / "m.mldcbp")
    loaded = mldcbp.load_model(tmp_path / "m.mldcbp")
    assert loaded.predict_regions(image, labels).equals(model.predict_regions(image, labels))


def test_every_object_gets_a_class_however_small_or_cut(by_texture):
    image, labels, _ = cells()
    labels[0, 0], labels[32, 10:90], labels[63:65, 63:65] = 97, 98, 99
    for crop in (np.s_[:, :], np.s_[:7, :12]):
        assert by_texture.predict_regions(image[crop], labels[crop])["predicted"].notna().all()
    assert by_texture.predict_regions(0 * image, labels)["predicted"].notna().all()


def test_a_cut_outline_is_not_taken_for_a_long_one():
    model = TextureClassifier().fit_regions(*field("shape"))
    image, labels, classes = field("shape", 1)
    whole, cut = (model.predict_regions(image[top:], labels[top:])[:10] for top in (0, 18))
    assert cut["touches_border"].all()
    assert not whole["touches_border"].any()
    assert cut["confidence"].mean() < whole["confidence"].mean()
    assert cut["probability_b"][cut["label"].map(classes) == "a"].mean() < 0.8


def test_rectangles_of_any_size_get_the_class_of_their_texture(by_texture):
    model = TextureClassifier().fit_regions(*rectangles(40, 0))
    assert list(model.feature_weights_) == ["texture"]
    for side in (20, 130):
        assert share_right(model, *rectangles(side, 1)) == 1
        assert share_right(by_texture, *rectangles(side, 1)) == 1


def test_a_model_without_texture_says_why_a_rectangle_has_no_class():
    model = TextureClassifier(features=["shape"]).fit_regions(*field("shape"))
    table = model.predict_regions(*rectangles(20, 0)[:2])
    assert table["predicted"].isna().all()
    assert table["note"].str.contains("needs the texture family").all()


def test_the_ground_is_not_learnt_where_each_class_has_its_own_image():
    def scene(cell, ground, seed):
        labels = field("none", seed)[1]
        inner = gaussian_filter(np.random.default_rng(seed).normal(size=labels.shape), cell)
        image = np.where(labels, 128 + 30 * inner / inner.std(), texture(ground, labels.shape))
        return image, labels, dict.fromkeys(range(1, 51), cell)

    scenes = scene(0.5, "fine", 0), scene(0.7, "coarse", 1)
    model = TextureClassifier().fit_regions(*zip(*scenes, strict=True))
    assert model.feature_weights_["texture"] + model.feature_weights_["shape"] > 0.99
    assert share_right(model, *scene(0.5, "coarse", 2)) > 0.9
    assert share_right(model, *scene(0.7, "fine", 3)) > 0.9


def test_a_few_outlined_cells_get_the_classes_that_they_get_among_all():
    model = TextureClassifier().fit_regions(*field("surroundings"))
    image, labels, classes = field("surroundings", 1)
    few = labels * np.isin(labels, [1, 8, 9, 23, 40, 44])
    assert share_right(model, image, few, classes) == 1


def test_a_cell_of_a_strange_texture_is_marked(by_texture):
    image, labels, _ = cells(seed=1)
    board = np.indices(image.shape).sum(axis=0) % 2 * 60 + 98
    table = by_texture.predict_regions(np.where(labels == 9, board, image), labels)
    assert table["label"][table["unfamiliar"]].tolist() == [9]


def test_a_model_of_objects_also_takes_images_and_maps(by_texture):
    images = [texture(name, (80, 80), 5) for name in by_texture.classes_]
    assert by_texture.predict(images).tolist() == by_texture.classes_.tolist()
    assert [np.median(by_texture.predict_map(image)) for image in images] == [1, 2, 3]


def test_the_control_of_objects_is_shape_and_intensity():
    def report(image, labels, classes):
        given = {(None, label): name for label, name in classes.items()}
        model = TextureClassifier()
        return cross_validate(
            model, model.measure([AnnotatedImage.of(as_image(image), labels, given)])
        )

    by_shape, by_ground = report(*field("shape")), report(*field("surroundings"))
    assert by_shape.control_name == "without the codes"
    assert by_shape.control_accuracy > 0.95
    assert by_ground.control_accuracy < by_ground.accuracy
    assert report(*rectangles(20, 0)).control_name == "brightness alone"


def test_measures_agree_with_scikit_image(by_texture):
    image, labels, _ = field("shape")
    table = by_texture.predict_regions(image, labels, measures=True, pixel_size=(0.5, 0.52))
    names = "axis_major_length", "axis_minor_length", "intensity_mean", "intensity_std"
    expected = regionprops_table(labels, image, [*names, "perimeter_crofton"])
    for name in names:
        np.testing.assert_allclose(table[name], expected[name], rtol=0.005)
    np.testing.assert_allclose(table["perimeter"], expected["perimeter_crofton"])
    np.testing.assert_allclose(table["perimeter_um"], table["perimeter"] * 0.51, rtol=0.01)
    physical = regionprops_table(labels, None, names[:1], spacing=(0.5, 0.52))[names[0]]
    np.testing.assert_allclose(table["axis_major_length_um"], physical, rtol=0.005)
    assert by_texture.predict_regions(image, labels, measures=True)["perimeter_um"].isna().all()


def test_an_object_in_depth_is_one_row_with_the_measures_of_all_its_planes():
    (image, labels, classes), (other, *_) = cells(), cells(seed=1)
    smaller = labels * (gaussian_filter(1.0 * (labels > 0), 2) > 0.9)
    stack, objects = np.stack([other // 2, image]), np.stack([smaller, labels])
    model = TextureClassifier().fit_regions(stack, objects, classes, axes="ZYX")
    table = model.predict_regions(stack, objects, axes="ZYX", measures=True)
    flat = model.predict_regions(image, labels, measures=True)
    assert table["predicted"].tolist() == list(classes.values())
    assert table["volume"].tolist() == np.bincount(objects.ravel())[1:].tolist()
    assert table["perimeter"].tolist() == flat["perimeter"].tolist()
    assert table["intensity_mean"][0] == pytest.approx(stack[objects == 1].mean())


@pytest.mark.parametrize("how", ["NaN", "marked"])
def test_an_object_whose_pixels_are_missing_gets_no_class_and_the_reason(how):
    image, labels, classes = cells()
    model = mldcbp.TextureClassifier().fit_regions(image, labels, classes)
    missing = np.indices(image.shape)[1] >= 168  # three quarters of the last column of cells
    image = (
        np.where(missing, np.nan, image) if how == "NaN" else as_image(image).with_missing(missing)
    )
    table = model.predict_regions(image, labels)
    lost = table[table["predicted"].isna()]
    assert lost["label"].tolist() == [6, 12, 18, 24]
    assert lost["note"].str.contains("missing").all()


def test_an_object_in_the_first_or_last_plane_touches_the_border():
    image, labels, _ = cells((1, 3))
    model = mldcbp.TextureClassifier().fit_regions(*cells())
    stack = np.stack([labels * np.isin(labels, kept) for kept in ([1], [1, 2], [2, 3], [3])])
    for given, expected in (stack, [True, False, True]), (labels, [False] * 3):
        table = model.predict_regions(np.stack([image] * 4), given, axes="ZYX")
        assert table["touches_border"].tolist() == expected
