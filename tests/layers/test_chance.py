"""With meaningless classes a score must stay near chance, however often an example is repeated."""

import imageio.v3 as iio
import numpy as np
import pytest
from textures import cells, texture

import mldcbp

LABELS = cells((6, 8), diameter=20)[1]
IMAGE = texture("coarse", LABELS.shape)
NAMES = np.random.default_rng(0).permutation(["a", "b"] * 24).tolist()
CLASSES = dict(enumerate(NAMES, 1))
#: Three standard errors above a half, for 48 examples. A leak gives nearly 1.
NEAR_CHANCE = 0.72


def test_objects(viewer, space):
    space.annotate(viewer.add_image(IMAGE), viewer.add_labels(LABELS), CLASSES)
    assert space.train().accuracy < NEAR_CHANCE


@pytest.mark.parametrize("axis", "ZTQ")
def test_the_planes_of_a_stack(viewer, space, axis):
    noise = np.random.default_rng(1).normal(size=(3, *IMAGE.shape))
    image = viewer.add_image(IMAGE + noise, rgb=False)
    labels = viewer.add_labels(np.stack([LABELS] * 3))
    space.read_as(image, planes=axis)
    space.annotate(image, labels, {(z, n): c for z in range(3) for n, c in CLASSES.items()})
    assert space.train().accuracy < NEAR_CHANCE


def test_duplicated_layers(viewer, space):
    for copy in (IMAGE, IMAGE.copy(), IMAGE.astype(np.uint16) * 4):
        space.annotate(viewer.add_image(copy), viewer.add_labels(LABELS), CLASSES)
    assert space.train().accuracy < NEAR_CHANCE


def test_strokes(viewer, space):
    layer = space.strokes(viewer.add_image(texture("coarse", (6 * 64, 8 * 64))))
    for (row, column), name in zip(np.ndindex(6, 8), NAMES, strict=True):
        layer.data[64 * row + 32, 64 * column + 22 : 64 * column + 42] = 1 + (name == "b")
    assert space.train().accuracy < NEAR_CHANCE


def test_a_folder_with_copies(tmp_path):
    for number, name in enumerate(NAMES):
        (tmp_path / name).mkdir(exist_ok=True)
        for copy in ("", " copy", " copy 2"):
            iio.imwrite(tmp_path / name / f"{number}{copy}.png", texture("coarse", seed=number))
    dataset = mldcbp.load_dataset(tmp_path)
    assert (
        mldcbp.evaluate(mldcbp.TextureClassifier(), dataset.images, dataset.classes).accuracy
        < NEAR_CHANCE
    )
