"""A slide of two tissues with cells at known densities, and the models that go with it."""

import numpy as np
from textures import texture

import mldcbp

CELL_SIDE = 14


def slide(seed=0, steps=(32, 64), shape=(384, 768)):
    """Coarse tissue on the left and streaked on the right, with cells so many pixels apart."""
    rows, columns = np.indices(shape)
    is_right = columns >= shape[1] // 2
    image = np.where(is_right, *(texture(name, shape, seed) for name in ("streaked", "coarse")))
    step = np.where(is_right, steps[1], steps[0])
    inside = (rows % step - 9 >= 0) & (columns % step - 9 >= 0)
    inside &= (rows % step - 9 < CELL_SIDE) & (columns % step - 9 < CELL_SIDE)
    ids = (rows // step * step * shape[1] + columns // step * step + 1) * inside
    labels = np.unique(ids, return_inverse=True)[1].reshape(shape).astype(np.uint16)
    cells = np.where(labels % 2, texture("fine", shape, seed), 128 + labels % 7)
    return np.where(inside, cells, image).astype(np.uint8), labels


def strokes(shape=(384, 768)):
    painted = np.zeros(shape, np.uint8)
    painted[np.ix_([60, 61, 200, 201], range(40, 340))] = 1
    painted[np.ix_([60, 61, 200, 201], range(430, 730))] = 2
    return painted


CLASSES = {n: "grainy" if n % 2 else "smooth" for n in range(1, 13)}


def models():
    image, labels = slide()
    tissue = mldcbp.TextureClassifier().fit_scribbles(image, strokes())
    tissue.classes_ = np.array(["tumour", "stroma"])
    return mldcbp.TextureClassifier().fit_regions(image, labels, CLASSES), tissue
