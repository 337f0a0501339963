"""What every family promises, and what the families of objects measure."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, label
from scipy.spatial import ConvexHull
from skimage.draw import ellipse, polygon2mask
from skimage.measure import regionprops

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import as_image
from mldcbp.features import measuring
from mldcbp.features.families import choose_families
from mldcbp.features.family import FeatureSettings, Patch
from mldcbp.features.geometry import Geometry

SETTINGS = FeatureSettings(3, (1, 2, 4, 8), orientation=False, brightness=True, colour=True)
FAMILIES = choose_families(None, SETTINGS)
every_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda f: type(f).__name__)


def blobs(shape, seed=0, sigma=6):
    field = gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return label(field > field.std())[0]


LABELS = blobs((391, 420))
IMAGE = gaussian_filter(np.random.default_rng(1).normal(120, 90, (391, 420, 3)), (1, 1, 0.5))
IMAGE = (IMAGE - 30 * (LABELS > 0)[..., None]).clip(0, 255).astype(np.uint8)


def measure(families, image=IMAGE, labels=LABELS, only=None):
    annotated = AnnotatedImage.of(as_image(image, channel_axis=-1), labels)
    ids = np.unique(labels[labels > 0]) if only is None else np.array(only)
    measured = measuring.measure_regions(families, annotated, ((),), ids)
    return measuring.collect(families, ids, measured)


@pytest.fixture(scope="module")
def whole():
    return dict(zip(FAMILIES, measure(FAMILIES), strict=True))


def geometry(labels):
    ids = np.unique(labels[labels > 0])
    return Geometry.of(Patch(labels[None], labels, ids, np.s_[:, :], (0, 0), [], {}))


@every_family
def test_a_crop_with_the_margin_gives_the_values_of_the_whole_image(family, whole):
    assert family.margin <= 160
    assert whole[family].any(axis=1).mean() > 0.7
    for region in regionprops(LABELS)[::17]:
        top, left, bottom, right = region.bbox + family.margin * np.array([-1, -1, 1, 1])
        crop = np.s_[max(top, 0) : bottom, max(left, 0) : right]
        ((row,),) = measure([family], IMAGE[crop], LABELS[crop], [region.label])
        np.testing.assert_allclose(row, whole[family][region.label - 1], rtol=1e-5, atol=1e-6)


def test_tiles_give_the_values_of_the_whole_image(whole, monkeypatch):
    monkeypatch.setattr(measuring, "TILE_SIDE", 190)
    for family, values in zip(FAMILIES, measure(FAMILIES), strict=True):
        np.testing.assert_allclose(values, whole[family], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("move", [np.rot90, np.fliplr])
def test_a_turn_or_a_mirror_changes_nothing(move, whole):
    for family, values in zip(FAMILIES, measure(FAMILIES, move(IMAGE), move(LABELS)), strict=True):
        assert abs(values - whole[family]).sum() < 1e-4 * abs(values).sum(), family


@pytest.mark.parametrize(("gain", "offset"), [(0.37, 11.3), (200, 3000), (1e-6, 0), (1, 1e12)])
def test_exposure_changes_nothing_unless_brightness_is_asked_for(gain, offset, whole):
    families = choose_families(None, replace(SETTINGS, brightness=False))[1:]
    for family, values in zip(
        families, measure(families, IMAGE * float(gain) + offset), strict=True
    ):
        assert abs(values - whole[family]).sum() < 2e-3 * abs(values).sum(), family


@pytest.mark.parametrize("gap", [np.nan, np.finfo(np.float32).min])
def test_missing_pixels_give_no_missing_values(gap):
    image = IMAGE.astype(np.float32)
    image[::23, ::19] = image[:120] = gap
    features = measure(FAMILIES, image)
    assert all(np.isfinite(values).all() and values.any() for values in features)
    assert not any(v[0].any() for f, v in zip(FAMILIES, features, strict=True) if f.name == "edge")


def test_a_cut_object_has_no_shape(whole):
    cut = np.isin(np.arange(1, LABELS.max() + 1), [*LABELS[[0, -1]].flat, *LABELS[:, [0, -1]].flat])
    for family in choose_families(["shape"], SETTINGS):
        assert (whole[family].any(axis=1) == ~cut).all()


@given(st.integers(0, 999), st.floats(0.3, 3))
def test_geometry_agrees_with_scikit_image_and_qhull(seed, sigma):
    labels = blobs((30, 40), seed, sigma)
    labels[labels == 2] = 1  # in two pieces
    found = geometry(labels)
    for row, region in enumerate(regionprops(labels)):
        assert found.perimeter()[row] == pytest.approx(region.perimeter_crofton)
        axes = np.hypot([region.axis_minor_length, region.axis_major_length], 4 / 12**0.5)
        assert found.axes()[:, row] == pytest.approx(axes, rel=1e-4)
        if region.axis_minor_length > 1e-3:
            sides = ConvexHull(region.coords).equations
            grid = np.c_[np.argwhere(labels >= 0), np.ones(labels.size)]
            inside = (grid @ sides.T < 1e-9).all(axis=1).sum()
            assert found.solidity[row] == pytest.approx(region.area / inside)


@given(st.integers(20, 45), st.integers(20, 45), st.floats(0, 3))
def test_rectangles_are_told_from_ellipses_at_any_angle(half_height, half_width, angle):
    corners = np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j])
    corners = (corners.real * half_height + 1j * corners.imag * half_width) * np.exp(1j * angle)
    labels = polygon2mask((140, 280), np.c_[corners.real, corners.imag] + 70.2).astype(int)
    labels[ellipse(70, 210, half_height, half_width, rotation=angle)] = 2
    assert geometry(labels).is_rectangle.tolist() == [True, False]
