"""Fluorescence: the cytoplasm, markers, and many channels."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

import mldcbp
from mldcbp import TextureClassifier
from mldcbp.core.image import as_image
from mldcbp.features.cytoplasm import zones

PITCH = 48


def field(kinds, seed, *, gain=1, idle=0):
    """Nuclei in DAPI, and a protein that is in the nucleus, around it, or in spots around it."""
    random, side = np.random.default_rng(seed), round(len(kinds) ** 0.5)
    rows, columns = np.indices((side * PITCH,) * 2)
    number = rows // PITCH * side + columns // PITCH
    radius = np.hypot(rows % PITCH - PITCH // 2, columns % PITCH - PITCH // 2)
    in_nucleus = radius <= random.uniform(7, 9, len(kinds))[number]
    around = (radius <= 20) & ~in_nucleus
    kind = np.array(kinds)[number]
    spots = gaussian_filter(1.0 * (random.random(rows.shape) < 0.02), 1) * 50
    shares = {"nuclear": (1, 0.4), "diffuse": (0.4, 1), "spotted": (0.4, spots), "dim": (0.08, 0.2)}
    protein = sum(
        (kind == name) * (inner * in_nucleus + outer * around)
        for name, (inner, outer) in shares.items()
    )
    protein = protein * 1000 * random.lognormal(0, 0.15, len(kinds))[number]
    clean = gaussian_filter([1000 * in_nucleus, protein, *[0 * protein] * idle], (0, 1, 1))
    pixels = gain * (clean + 200 + random.normal(0, 30, clean.shape))
    names = "DAPI", "GFP", *(f"idle {n}" for n in range(idle))
    image = replace(as_image(pixels, channel_axis=0), channel_names=names)
    return image, (number + 1) * in_nucleus, dict(enumerate(kinds, 1))


def share_right(model, image, labels, classes):
    table = model.predict_regions(image, labels)
    return (table["predicted"] == table["label"].map(classes)).mean()


def test_the_cytoplasm_reaches_its_width_or_halfway_to_the_next_nucleus():
    labels = np.zeros((40, 50), int)
    labels[10:14, 8:12], labels[18:24, 21:24], labels[30, 45] = 3, 7, 9
    found = zones(labels, 8)
    pixels = np.argwhere(np.ones(labels.shape))
    gaps = np.array([cdist(pixels, np.argwhere(labels == n)).min(axis=1) for n in (3, 7, 9)])
    expected = np.array([3, 7, 9])[gaps.argmin(axis=0)] * (gaps.min(axis=0) <= 8)
    is_clear = np.diff(np.sort(gaps, axis=0)[:2], axis=0)[0] > 1e-6
    assert ((found.nucleus + found.cytoplasm).ravel() == expected)[is_clear].all()
    assert not (found.nucleus * found.cytoplasm).any()


def test_a_pattern_in_the_cytoplasm_is_learnt_where_each_well_has_one(tmp_path):
    kinds = ["nuclear", "diffuse", "spotted"]
    wells = [field([kind] * 4, n, gain=1 + n) for n, kind in enumerate(kinds)]
    model = TextureClassifier(cytoplasm=12).fit_regions(*zip(*wells, strict=True))
    model.save(tmp_path / "m")
    loaded = mldcbp.load_model(tmp_path / "m")
    assert share_right(loaded, *field(kinds * 12, 5, gain=0.3)) > 0.95
    assert loaded.channel_weights_["GFP"] > 0.9
    assert not loaded.level_channels_


def test_a_marker_level_decides_in_a_control_well_and_other_exposures_are_marked():
    model = TextureClassifier().fit_regions(*field(["diffuse", "dim"] * 8, 0))
    assert model.level_channels_ == ["GFP"]
    for kind in ("dim", "diffuse"):
        table = model.predict_regions(*field([kind] * 16, 1)[:2])
        assert (set(table["predicted"]), set(table["note"])) == ({kind}, {""})
    for gain in (0.4, 2.5):
        table = model.predict_regions(*field(["diffuse", "dim"] * 8, 1, gain=gain)[:2])
        assert table["unfamiliar"].all()
        assert table["note"].str.contains("brightness is far").all()


def test_a_positive_and_a_negative_well_teach_a_marker():
    wells = field(["diffuse"] * 9, 0), field(["dim"] * 9, 1)
    model = TextureClassifier().fit_regions(*zip(*wells, strict=True))
    assert share_right(model, *field(["diffuse", "dim"] * 18, 2)) > 0.95
    assert share_right(model, *field(["dim"] * 36, 3)) == 1


@pytest.mark.parametrize("brightness", [None, False, True])
def test_brightness_can_be_forced(brightness):
    kinds = ["diffuse", "dim" if brightness is False else "spotted"] * 8
    model = TextureClassifier(brightness=brightness).fit_regions(*field(kinds, 0))
    usual, bright = (model.predict_regions(*field(kinds, 1, gain=g)[:2]) for g in (1, 8))
    is_indifferent = np.allclose(usual["confidence"], bright["confidence"], atol=0.002)
    assert is_indifferent == (not brightness) == (not model.level_channels_)


def test_idle_channels_are_not_kept(tmp_path):
    kinds = ["diffuse", "spotted"] * 8
    model = TextureClassifier(cytoplasm=12).fit_regions(*field(kinds, 0, idle=20))
    assert {family.channel for family in model.input_spec_.families} <= {None, 0, 1}
    assert share_right(model, *field(kinds, 1, idle=20)) == 1


def test_channels_are_chosen_by_name_or_by_number():
    image, labels, classes = field(["diffuse", "nuclear"] * 2, 0, idle=1)
    unnamed = replace(image, channel_names=())
    choices = (image, ["gfp"]), (image, [1]), (unnamed, ["channel 2"])
    models = [TextureClassifier(channels=c).fit_regions(i, labels, classes) for i, c in choices]
    assert [model.input_spec_.picked for model in models] == [(1,)] * 3
    with pytest.raises(ValueError, match="Choose from DAPI, GFP, idle 0"):
        TextureClassifier(channels=["CD3"]).fit_regions(image, labels, classes)


def qupath_cells(path, classes, radius=20):
    def circle(number, size):
        row, column = (np.array(divmod(number - 1, round(len(classes) ** 0.5))) + 0.5) * PITCH
        points = column + 1j * row + size * np.exp(1j * np.linspace(0, 2 * np.pi, 24)) + 0.5 + 0.5j
        return {"type": "Polygon", "coordinates": [np.c_[points.real, points.imag].tolist()]}

    cells = [
        {"type": "Feature", "geometry": circle(n, radius), "nucleusGeometry": circle(n, 8)}
        for n in classes
    ]
    path.write_text(json.dumps(cells))
    return mldcbp.read_rois(path)


def test_both_outlines_of_qupath_cells_are_used(tmp_path):
    image, _, classes = field(["diffuse", "nuclear"] * 8, 0)
    outlines = qupath_cells(tmp_path / "cells.geojson", classes)
    model = TextureClassifier().fit_regions(image, outlines, classes)
    assert {family.zone for family in model.input_spec_.families} == {"nucleus", "cytoplasm"}
    new = field(["nuclear", "diffuse"] * 8, 1)
    assert share_right(model, new[0], outlines, new[2]) == 1
    assert model.predict_regions(image, outlines)["area"].min() > 1200
    whole = TextureClassifier(cytoplasm=0).fit_regions(image, outlines, classes)
    assert {family.zone for family in whole.input_spec_.families} == {""}


def test_an_empty_first_channel_does_not_make_all_images_one():
    wells = [field([kind] * 4, seed) for seed, kind in enumerate(["diffuse", "spotted"] * 3)]
    images, labels, classes = zip(*wells, strict=True)
    weights = []
    for place in (0, 1):
        stacks = [np.roll([image.data[1], 0 * image.data[1]], place, axis=0) for image in images]
        model = TextureClassifier(channel_axis=0, channels=[place])
        weights.append(model.fit_regions(stacks, labels, classes).feature_weights_)
    assert weights[0] == pytest.approx(weights[1])


def test_a_negative_well_at_another_gain_is_marked():
    model = TextureClassifier().fit_regions(*field(["diffuse", "dim"] * 8, 0))
    assert model.predict_regions(*field(["dim"] * 16, 1, gain=3)[:2])["unfamiliar"].all()


def test_the_levels_that_are_named_are_those_whose_gain_changes_answers():
    random = np.random.default_rng(0)
    labels = field(["dim"] * 64, 0)[1]
    kinds = np.r_[0, np.arange(64) % 4]
    heights = np.array([[1, 9, 1, 1], [1, 1, 4, 1], [1, 1, 1, 2.5], [2, 2, 2, 2], [1, 1, 1, 1]])
    heights = heights[:, kinds] * random.lognormal(0, 0.15, (5, 65))
    image = 100 * heights[:, labels] * (labels > 0) + random.normal(0, 30, (5, *labels.shape))
    model = TextureClassifier(channel_axis=0).fit_regions(
        image, labels, dict(enumerate(kinds[1:], 1))
    )
    before = model.predict_regions(image, labels)["predicted"]
    decisive = []
    for channel, gains in enumerate(1 + 2 * np.eye(5)):
        after = model.predict_regions(image * gains[:, None, None], labels)["predicted"]
        decisive += [f"channel {channel + 1}"] * bool((after != before).mean() > 0.03)
    assert model.level_channels_ == decisive == ["channel 1", "channel 2", "channel 3"]
