import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.measure import label

from mldcbp.classifier.pixels.class_map import remove_islands
from mldcbp.core.tiles import cut


def without_islands(labels, least, side):
    labels, confidence = labels.copy(), np.ones(labels.shape, np.float32)
    boxes = [tile.box for tile in cut(labels.shape, 0, size=(side, side))]
    remove_islands(labels, confidence, least, boxes)
    return labels, confidence


def patch_areas(labels):
    patches = label(labels, connectivity=1)
    return np.bincount(patches.ravel())[patches]


@pytest.mark.parametrize("seed", range(4))
def test_only_small_patches_change_however_the_map_is_cut(seed):
    noise = np.random.default_rng(seed).normal(size=(4, 60, 75))
    labels = gaussian_filter(noise, (0, 1.5, 1.5)).argmax(axis=0).astype(np.uint8) + 1
    found, confidence = without_islands(labels, 40, side=100)
    np.testing.assert_array_equal(without_islands(labels, 40, side=16)[0], found)
    large = patch_areas(labels) >= 40
    assert not large.all()
    assert (found[large] == labels[large]).all()
    assert patch_areas(found).min() >= 40
    np.testing.assert_array_equal(confidence, found == labels)


def test_the_longest_border_wins_and_no_class_stays_so():
    labels = np.array([[1, 1, 1, 2, 2, 0, 0], [1, 3, 3, 2, 2, 0, 3], [1, 1, 1, 2, 2, 2, 0]])
    expected = labels.copy()
    expected[1, 1:3] = 1
    np.testing.assert_array_equal(without_islands(labels, 4, side=2)[0], expected)
