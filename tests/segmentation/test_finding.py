import json
from dataclasses import asdict

import dask.array
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage import draw
from skimage.color import rgb_from_hed

from mldcbp import ObjectFinder, find_objects, objects_from_map
from mldcbp.core.image import Image
from mldcbp.segmentation import tiling


def discs(diameter=20, across=5):
    step = 2 * diameter
    labels = np.zeros((across * step,) * 2, int)
    for label, place in enumerate(np.ndindex(across, across), 1):
        labels[draw.disk((np.array(place) + 0.5) * step, diameter / 2)] = label
    return labels


def fluorescent(labels, seed=0):
    random = np.random.default_rng(seed)
    levels = np.r_[0, random.uniform(60, 400, labels.max())]
    return random.poisson(gaussian_filter(levels[labels], 1) + 20).astype(np.uint16)


def assert_same_objects(found, truth, overlap=0.75):
    assert found.shape == truth.shape
    assert len(np.unique(found)) == len(np.unique(truth)) == found.max() + 1
    for label in np.unique(truth)[1:]:
        own = found == np.bincount(found[truth == label]).argmax()
        assert (own & (truth == label)).sum() / (own | (truth == label)).sum() > overlap


@pytest.mark.parametrize("diameter", [10, 24, 70])
def test_bright_and_dim_objects_are_found_at_their_own_size(diameter):
    truth = discs(diameter, 4)
    finder = ObjectFinder.estimate(fluorescent(truth))
    assert (finder.contrast, finder.diameter) == ("bright", pytest.approx(diameter, rel=0.15))
    assert_same_objects(finder.find(fluorescent(truth, seed=1)), truth)


def test_gain_offset_uneven_light_and_missing_pixels_change_nothing():
    truth = discs()
    image = fluorescent(truth)
    assert_same_objects(find_objects(image / 65535 + 0.5), truth)
    uneven = (image + 50.0) * np.linspace(0.4, 1, len(image))
    uneven[:3, :3] = np.nan
    assert_same_objects(find_objects(uneven), truth)
    aligned = image + 30_000
    aligned[np.tri(len(image), k=15 - len(image), dtype=bool)] = aligned[0] = 0
    assert_same_objects(find_objects(aligned), truth)


def test_touching_objects_are_parted_and_a_long_one_with_a_hole_is_not():
    truth = np.zeros((120, 160), int)
    truth[draw.disk((30, 40), 14)], truth[draw.disk((30, 64), 14)] = 1, 2
    truth[draw.ellipse(85, 80, 11, 28)] = 3
    lit = truth > 0
    lit[draw.disk((85, 80), 5)] = False
    assert_same_objects(find_objects(fluorescent(lit.astype(int)), 28), truth)


def test_dim_objects_are_found_in_a_crowded_field():
    truth = np.zeros((210, 210), int)
    for label, place in enumerate(np.ndindex(7, 7), 1):
        truth[draw.disk(30 * np.array(place) + 15, 13.5)] = label
    levels = np.r_[0, np.random.default_rng(0).uniform(100, 200, 49)]
    image = np.random.default_rng(0).poisson(gaussian_filter(levels[truth], 1) + 10)
    assert_same_objects(find_objects(image), truth, overlap=0.6)


def test_dark_objects_in_brightfield():
    truth = discs()
    image = np.random.default_rng(0).normal(np.where(truth, 120, 200), 3)
    assert ObjectFinder.estimate(image).contrast == "dark"
    assert_same_objects(find_objects(image), truth)
    assert_same_objects(find_objects(np.dstack([image] * 3), channel_axis=-1), truth)


def test_nuclei_are_found_by_haematoxylin_among_darker_eosin():
    truth = discs()
    fibres = gaussian_filter(np.random.default_rng(0).normal(size=truth.shape), 2)
    stains = np.dstack([0.8 * (truth > 0), (0.9 + 0.4 * fibres / fibres.std()).clip(0), 0 * truth])
    assert_same_objects(find_objects(255 * np.exp(-stains @ rgb_from_hed), channel_axis=-1), truth)


@pytest.mark.parametrize("diameter", [None, 8, 30])
def test_nothing_is_found_in_a_blank_or_noisy_image(diameter):
    random, shape = np.random.default_rng(0), (200, 200)
    ramp = np.linspace(100, 200, 200) * np.ones(shape)
    for image in (
        np.zeros(shape),
        np.full(shape, 1 / 3),
        ramp,
        random.normal(ramp, 5),
        random.poisson(0.3, shape),
        random.poisson(0.01, shape),
        gaussian_filter(random.normal(size=shape), 1.2),
    ):
        assert not find_objects(image, diameter).any()
        assert not ObjectFinder(diameter or 16).find(image).any()
    with pytest.raises(ValueError, match="No objects stand out"):
        ObjectFinder.estimate(ramp, diameter)


def test_the_channel_is_chosen_and_then_followed_by_its_name_and_pixel_size():
    truth = discs()
    nuclei, noise = fluorescent(truth), fluorescent(0 * truth)
    assert_same_objects(find_objects(np.stack([noise, nuclei]), channel_axis=0), truth)
    assert not find_objects(np.stack([noise, nuclei]), channel_axis=0, channel=0).any()

    named = Image(np.stack([nuclei, nuclei]), (0.5, 0.5), channel_names=("GFP", "DAPI"))
    finder = ObjectFinder(**json.loads(json.dumps(asdict(ObjectFinder.estimate(named)))))
    assert (finder.channel, finder.channel_name) == (1, "DAPI")
    small = discs(8)
    coarse = np.stack([fluorescent(small), fluorescent(0 * small)])
    found = finder.find(Image(coarse, (1.25, 1.25), channel_names=("dapi", "GFP")))
    assert_same_objects(found, small, overlap=0.6)
    with pytest.raises(ValueError, match="'DAPI', but the image has GFP, RFP"):
        finder.find(Image(coarse, channel_names=("GFP", "RFP")))


def test_frames_have_objects_of_their_own_and_depth_joins_them():
    truth = discs(across=3)
    stack = np.stack([fluorescent(truth * (n > 0), n) for n in range(3)])[:, None]
    frames = find_objects(Image(stack, plane_axes="T"))
    assert_same_objects(frames, np.stack([0 * truth, truth, (truth + 9) * (truth > 0)]))
    volume = find_objects(Image(stack, plane_axes="Z"))
    assert_same_objects(volume, np.stack([0 * truth, truth, truth]))


def test_objects_on_the_seams_of_tiles_are_found_once(monkeypatch):
    monkeypatch.setattr(tiling, "TILE_SIDE", 100)
    truth, steps = discs(), []
    image = dask.array.from_array(fluorescent(truth), 64)
    assert_same_objects(find_objects(image, progress=lambda *step: steps.append(step)), truth)
    assert steps[-1] == (4, 4)


def test_refusals_name_their_cause():
    with pytest.raises(ValueError, match="up to 500,000,000 pixels"):
        find_objects(dask.array.zeros((50_000, 50_000)))
    with pytest.raises(ValueError, match="diameter must be from 4 to 500"):
        find_objects(discs(), 0)
    with pytest.raises(ValueError, match="channel_axis=-1"):
        find_objects(np.zeros((50, 50, 3)))


def test_a_class_of_a_map_becomes_objects():
    classes = np.ones((2, 60, 90), np.uint8)
    classes[:, *draw.disk((30, 30), 14)] = classes[:, *draw.disk((30, 54), 14)] = 2
    classes[:, 2, 2] = 2
    patches = objects_from_map(classes, 2)
    assert ((patches > 0) == (classes == 2)).all()
    assert patches[:, [2, 30, 30], [2, 30, 54]].tolist() == [[1, 2, 2], [3, 4, 4]]
    parted = objects_from_map(classes, 2, diameter=28)
    assert parted[:, [2, 30, 30], [2, 30, 54]].tolist() == [[0, 1, 2], [0, 3, 4]]
