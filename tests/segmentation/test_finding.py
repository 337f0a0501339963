import json
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

import dask.array
import numpy as np
import pytest
import tifffile
from scipy.ndimage import distance_transform_edt, gaussian_filter
from scipy.ndimage import label as label_patches
from skimage import draw
from skimage.color import rgb_from_hed

import mldcbp
from mldcbp import ObjectFinder, Outline, find_objects, objects_from_map
from mldcbp.batch.source import RunLengths
from mldcbp.core import labels
from mldcbp.core.image import Image, as_image
from mldcbp.project.file import read_project
from mldcbp.segmentation import finder as finding
from mldcbp.segmentation import pretrained, splitting

STORED = Path(__file__).parents[1] / "stored" / "finder"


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


def stained(labels):
    fibres = gaussian_filter(np.random.default_rng(0).normal(size=labels.shape), 2)
    eosin = (0.9 + 0.4 * fibres / fibres.std()).clip(0)
    return 255 * np.exp(-np.dstack([0.8 * (labels > 0), eosin, 0 * labels]) @ rgb_from_hed)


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
    assert_same_objects(find_objects(stained(discs()), channel_axis=-1), discs())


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
    monkeypatch.setattr(finding, "TILE_SIDE", 100)
    truth, steps = discs(10, 10), []
    image = dask.array.from_array(fluorescent(truth), 64)
    assert_same_objects(find_objects(image, progress=lambda *step: steps.append(step)), truth)
    assert steps[-1] == (4, 4)


@pytest.mark.parametrize("radius", [4, 10, 22])
def test_a_very_bright_speck_costs_no_other_object(radius):
    truth = discs()
    truth[truth == 13] = 0
    image = fluorescent(truth).astype(float)
    speck = np.zeros(truth.shape)
    speck[draw.disk((100, 100), radius)] = 25_000
    found = find_objects(image + gaussian_filter(speck, 1))
    found[found == found[100, 100]] = 0
    assert_same_objects(np.unique(found, return_inverse=True)[1], truth, overlap=0.5)


def test_a_wide_margin_of_zeros_is_not_background():
    truth, margin = discs(), [(300, 0), (30, 200)]
    assert_same_objects(
        find_objects(np.pad(fluorescent(truth) + 500, margin)), np.pad(truth, margin)
    )
    assert_same_objects(find_objects(200 * (truth > 0)), truth)


def test_only_the_tissue_of_a_slide_is_searched_and_colour_need_not_be_declared():
    truth, glass = discs(), [(1500, 100), (100, 1300)]
    slide = np.pad(stained(truth), [*glass, (0, 0)], constant_values=255)
    slide = np.random.default_rng(0).normal(0.95 * slide, 1.5)
    image = Image(np.moveaxis(slide, -1, 0), (0.35, 0.35))
    assert_same_objects(find_objects(image), np.pad(truth, glass))


def test_the_pixel_size_decides_between_nuclei_and_larger_round_things():
    nuclei, wells = discs(10, 24), discs(80, 3)
    image = fluorescent(wells) + fluorescent(nuclei * (wells == 0))
    assert ObjectFinder.estimate(image).diameter > 60
    assert ObjectFinder.estimate(Image(image[None], (0.8, 0.8))).diameter < 15


@pytest.mark.parametrize("z_spacing", [1.0, None])
def test_nuclei_that_touch_in_depth_are_parted_and_haze_is_left_out(z_spacing):
    depth, rows, columns = np.indices((30, 80, 80))
    truth = np.zeros(depth.shape, int)
    for label, (z, y, x) in enumerate(product((10, 19.5), (20, 60), (20, 60)), 1):
        truth[(2 * (depth - z)) ** 2 + (rows - y) ** 2 + (columns - x) ** 2 <= 100] = label
    light = gaussian_filter(1000.0 * (truth > 0), (0.6, 1, 1))
    stack = np.random.default_rng(0).poisson(light + 0.4 * gaussian_filter(light, 5) + 20)
    image = Image(stack[:, None], (0.5, 0.5), plane_axes="Z", z_spacing=z_spacing)
    assert_same_objects(find_objects(image), truth, overlap=0.7)


def test_distances_are_euclidean():
    mask = gaussian_filter(np.random.default_rng(0).normal(size=(2, 60, 70)), (0, 4, 4)) > -0.03
    expected = np.minimum([distance_transform_edt(plane) for plane in mask], 9)
    assert np.allclose(splitting._distances(mask, 9), expected)


def test_a_region_keeps_the_objects_that_lie_mostly_inside_it(monkeypatch):
    monkeypatch.setattr(finding, "TILE_SIDE", 100)
    truth, steps = discs(10, 10), []
    image, mask = fluorescent(truth), np.zeros((200, 200), bool)
    mask[:53, :67] = True
    expected = np.unique(truth * (np.indices(truth.shape) < 60).all(axis=0), return_inverse=True)[1]
    found = find_objects(image, within=mask, progress=lambda *step: steps.append(step))
    assert_same_objects(found, expected)
    assert steps[-1] == (1, 1)
    outline = Outline([np.array([(0, 0), (0, 66), (52, 66), (52, 0)])])
    assert np.array_equal(find_objects(image, within=[outline]), found)


def test_large_labels_are_lazy_and_the_same(monkeypatch):
    monkeypatch.setattr(finding, "TILE_SIDE", 100)
    image = Image(
        np.stack([fluorescent(discs(10, 10), n) for n in range(2)])[:, None], plane_axes="Z"
    )
    for segmenter in ("watershed", lambda plane: 255 * (plane > 50)):
        plain = find_objects(image, segmenter=segmenter)
        with monkeypatch.context() as patch:
            patch.setattr(labels, "MOST_PLAIN_PIXELS", 1000)
            lazy = find_objects(image, segmenter=segmenter)
            assert isinstance(lazy, dask.array.Array)
            assert np.array_equal(lazy.compute(), plain)
            assert np.array_equal(RunLengths.of(lazy).decode().compute(), plain)


def by_threshold(picture):
    return 2**40 * label_patches(gaussian_filter(picture, 1) > 50)[0].astype(np.int64)


def test_any_function_finds_objects_in_tiles_and_folders_and_is_never_stored(monkeypatch, tmp_path):
    monkeypatch.setattr(finding, "TILE_SIDE", 100)
    truth = discs(10, 10)
    image, finder = fluorescent(truth), ObjectFinder(10, segmenter=by_threshold)
    labels = finder.find(image)
    assert_same_objects(labels, truth, overlap=0.4)

    model = mldcbp.TextureClassifier().fit_regions(image, labels, {1: "a", 2: "b"})
    model.object_finder_ = finder
    tifffile.imwrite(tmp_path / "a.tif", image)
    table = mldcbp.predict_files(model, tmp_path)
    assert table["origin"].tolist() == ["found: objects with the function by_threshold"] * 100
    model.save(tmp_path / "a.mldcbp")
    stored = mldcbp.load_model(tmp_path / "a.mldcbp")
    with pytest.raises(ValueError, match="function by_threshold, and files hold no code"):
        mldcbp.predict_files(stored, tmp_path)
    assert mldcbp.predict_files(stored, tmp_path, finder=finder).equals(table)
    with pytest.raises(ValueError, match=r"one array of labels .* returned a tuple"):
        find_objects(image, segmenter=label_patches)


def test_instanseg_is_offered_for_sections_and_once_installed_is_their_default(
    monkeypatch, tmp_path
):
    section, nuclei = as_image(stained(discs()), channel_axis=-1), fluorescent(discs())
    monkeypatch.setattr(pretrained, "is_installed", lambda: False)
    assert "napari-mldcbp[instanseg]" in ObjectFinder.estimate(section).advice
    assert not ObjectFinder.estimate(nuclei).advice
    with pytest.raises(ValueError, match="pip install"):
        find_objects(section, segmenter="instanseg")

    monkeypatch.setattr(pretrained, "is_installed", lambda: True)
    monkeypatch.setenv("MLDCBP_WEIGHTS", str(tmp_path))
    assert ObjectFinder.estimate(nuclei).segmenter == "watershed"
    with pytest.raises(ValueError, match="mldcbp weights"):
        find_objects(section)
    assert find_objects(section, segmenter="watershed").max() == 25


@pytest.mark.parametrize("version", [2, 3])
def test_what_a_release_stored_finds_the_objects_that_it_found(version, tmp_path):
    name = STORED / f"found-{version}"
    image, labels = mldcbp.read_image(f"{name}.tif").image, tifffile.imread(f"{name}-labels.tif")
    mldcbp.load_model(f"{name}.mldcbp").save(tmp_path / "again.mldcbp")
    collection = read_project(f"{name}.mldcbp-examples").document.collection
    finders = {one.source.finder for one in collection.entries.values()} - {None}
    finders |= {collection.finder, mldcbp.load_model(tmp_path / "again.mldcbp").object_finder_}
    (finder,) = finders
    assert np.array_equal(finder.find(image), labels)
    assert not np.array_equal(replace(finder, segmenter="watershed").find(image), labels)


def test_pale_nuclei_are_found_among_dark_ones():
    truth = discs(20, 8)
    is_pale = truth % 2 == 1
    fibres = gaussian_filter(np.random.default_rng(0).normal(size=truth.shape), 2)
    stain = np.where(is_pale, 0.25, 0.9) * (truth > 0) + 0.3 + 0.06 * fibres / fibres.std()
    image = 255 * np.exp(-np.dstack([stain, 0.6 + 0 * stain, 0 * stain]) @ rgb_from_hed)
    found = ObjectFinder(20, "haematoxylin").find(as_image(image, channel_axis=-1))
    assert np.mean(found[is_pale] > 0) > 0.8
    assert found.max() <= 66


def test_a_tile_without_nuclei_is_judged_like_the_others(monkeypatch):
    truth = np.tile(discs(20, 6), 4) * ~np.isin(np.arange(960) // 240, 2)
    is_nucleus = (truth > 0) & (np.indices(truth.shape)[1] < 480)
    light = gaussian_filter(3000.0 * is_nucleus + 40 * (truth > 0), 1) + 20
    image = np.random.default_rng(0).poisson(light)
    whole = ObjectFinder(20).find(image)
    monkeypatch.setattr(finding, "TILE_SIDE", 240)
    assert ObjectFinder(20).find(image).max() == whole.max() == 72


def test_whole_cells_grow_from_their_nuclei_or_are_all_that_a_smear_shows():
    cells = discs(36, 4)
    nuclei = cells * (distance_transform_edt(cells) > 8)
    markers = np.stack([fluorescent(nuclei), fluorescent(np.minimum(cells, 1))])
    assert_same_objects(find_objects(markers, None, 0, channel=0), nuclei)
    assert_same_objects(find_objects(markers, None, 0, channel=0, whole_cells=True), cells)
    stains = np.dstack([1.2 * (nuclei > 0), 0.5 * (cells > 0), 0 * cells]) @ rgb_from_hed
    smear = np.random.default_rng(0).normal(240 * np.exp(-stains), 0.5)
    assert_same_objects(find_objects(smear, channel_axis=-1, whole_cells=True), cells)


def test_the_width_changes_nothing_else():
    cells = discs(60, 3)
    nuclei = cells * (distance_transform_edt(cells) > 22)
    stains = np.dstack([0.6 * (nuclei > 0), 2.0 * (cells > 0), 0 * cells]) @ rgb_from_hed
    smear = as_image(np.random.default_rng(0).normal(240 * np.exp(-stains), 0.5), channel_axis=-1)
    assert len({ObjectFinder.estimate(smear, width).contrast for width in (None, 16, 60)}) == 1


def test_refusals_name_their_cause():
    with pytest.raises(ValueError, match="up to 100,000,000,000 pixels"):
        find_objects(dask.array.zeros((500_000, 500_000)))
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
