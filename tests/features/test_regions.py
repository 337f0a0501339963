import numpy as np
import pandas as pd
import pytest
from equations import count
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skimage.draw import polygon2mask
from skimage.measure import regionprops

import mldcbp
from mldcbp.core.regions import LabelSections

IMAGE = np.random.default_rng(0).integers(0, 256, (16, 18), np.uint8)
CODES = mldcbp.codes(IMAGE)
WHOLE = np.s_[0:16, 0:18]


def box(top, left, bottom, right):
    return np.array([(top, left), (top, right), (bottom, right), (bottom, left)], float)


@given(arrays("i8", IMAGE.shape, elements=st.sampled_from([0, 1, 4, 7, -3, 2**62 + 1])))
def test_each_id_gets_the_codes_under_it(labels):
    table = mldcbp.region_histograms(IMAGE, labels)
    assert table.index.tolist() == sorted(set(labels.ravel().tolist()) - {0})
    assert table.shape[1] == 1024
    for label, counts in table.iterrows():
        assert (counts == count(CODES, labels == label)).all()


def test_ids_beyond_int64_are_kept():
    labels = np.zeros(IMAGE.shape, np.uint64)
    labels[4:8], labels[8:] = 2**64 - 1, 2**64 - 2
    table = mldcbp.region_histograms(IMAGE, labels)
    assert table.index.tolist() == [2**64 - 2, 2**64 - 1]
    assert (table.iloc[1] == count(CODES, labels == 2**64 - 1)).all()


def test_regions_across_tiles_are_whole():
    random = np.random.default_rng(1)
    image = random.integers(0, 256, (1100, 1200), np.uint8)
    labels = np.kron(random.integers(0, 9, (11, 12)), np.ones((100, 100), int))
    codes, table = mldcbp.codes(image), mldcbp.region_histograms(image, labels)
    for found, row in zip(
        regionprops(labels), pd.DataFrame(LabelSections(labels).extents).itertuples(), strict=True
    ):
        assert (table.loc[found.label] == count(codes, labels == found.label)).all()
        assert (row.area, row.top, row.left, row.bottom, row.right) == (found.area, *found.bbox)
        assert (row.centroid_row, row.centroid_column) == pytest.approx(found.centroid)


def test_a_stack_sums_its_planes_and_may_share_one_plane_of_labels():
    labels = (IMAGE > 100) + 1
    both = mldcbp.region_histograms(np.stack([IMAGE, ~IMAGE]), labels)
    assert both.equals(sum(mldcbp.region_histograms(image, labels) for image in (IMAGE, ~IMAGE)))


def test_fractional_labels_are_refused():
    with pytest.raises(TypeError, match="whole numbers"):
        mldcbp.region_histograms(IMAGE, IMAGE / 7)


def test_outlines_overlap_are_clipped_and_may_be_empty():
    rings = [[box(2, 2, 9, 9)], [box(5, 5, 40, 40)], [box(-9, -9, -2, -2)], []]
    table = mldcbp.region_histograms(IMAGE, [mldcbp.Outline(r) for r in rings])
    assert table.index.tolist() == [1, 2, 3, 4]
    assert (table.loc[1] == count(CODES, np.s_[2:10, 2:10])).all()
    assert (table.loc[2] == count(CODES, np.s_[5:, 5:])).all()
    assert not table.loc[3:].to_numpy().any()


@given(st.integers(0, 10**6))
def test_polygons_cover_what_scikit_image_says(seed):
    ring = np.random.default_rng(seed).integers(-4, 22, (5, 2)) + (seed % 2) * np.array([0.3, 0.41])
    outline = mldcbp.Outline([ring])
    if len(outline.edges) == 5 and seed % 2:
        assert (outline.mask(WHOLE) == polygon2mask(IMAGE.shape, ring)).all()
        assert outline.contains(8, 9) == outline.mask(WHOLE)[8, 9]
    else:  # on whole numbers, pixels on an edge are inside
        assert (outline.mask(WHOLE) >= polygon2mask(IMAGE.shape, ring + 1e-6)).all()


def test_a_ring_inside_another_is_a_hole():
    assert (
        mldcbp.Outline([box(0.5, 0.5, 10.5, 10.5), box(3.5, 3.5, 6.5, 6.5)]).mask(WHOLE).sum() == 91
    )
