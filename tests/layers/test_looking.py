"""What can be seen and exported, with or without a class."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy.ndimage import gaussian_filter
from textures import cells

import mldcbp
from mldcbp.layers import code_layers
from mldcbp.project.review import Portraits
from mldcbp.results.figures import plot_summary

IMAGE, LABELS, CLASSES = cells()


def open_fields(space, folder, fields, **options):
    for number, (image, labels) in enumerate(fields):
        tifffile.imwrite(folder / f"{number}.tif", image, **options)
        tifffile.imwrite(folder / f"{number}_mask.tif", labels.astype("u2"))
    space.open_folder(folder)


def test_measures_and_features_are_exported_without_a_model(space, tmp_path):
    anndata = pytest.importorskip("anndata")
    open_fields(space, tmp_path, [cells(seed=seed)[:2] for seed in range(2)])
    before = space.table(measures=True)
    saved = anndata.read_h5ad(space.export(tmp_path / "cells.h5ad"))
    vectors, classes = saved.obsm["X_mldcbp"], saved.obs["label"].map(CLASSES).to_numpy()
    nearest = ((vectors[:, None] - vectors) ** 2).sum(axis=2).argsort(axis=1)[:, 1]
    assert np.mean(classes[nearest] == classes) > 0.8
    space.annotate("0", "0 objects", {1: "a", 2: "b"})
    pd.testing.assert_frame_equal(space.table(measures=True)[before.columns], before)


def test_slivers_at_the_border_are_not_asked_about(space, viewer):
    cut = np.s_[:, np.flatnonzero((LABELS == 1).any(axis=0))[-3] :]
    space.choose(viewer.add_image(IMAGE[cut]), viewer.add_labels(LABELS[cut]))
    slivers = set(np.unique(LABELS[cut][:, 0])) - {0}
    assert set(space.suggest(100)["label"]) == set(CLASSES) - slivers


def test_a_dim_field_is_readable_and_yet_dimmer_and_all_have_one_scale(space, tmp_path):
    image = IMAGE.astype("u2")
    small = LABELS * (np.indices(LABELS.shape) % 32 // 8 % 3 > 0).all(axis=0)
    open_fields(space, tmp_path, [(image, LABELS), (10 * image, LABELS), (image, small)])
    table = space.table(measures=True).query("label == 8")
    pictures = Portraits(space.project.task, table, space.project.look)
    dim, bright, dim_and_small = (pictures.portrait(n).picture(is_marked=False) for n in range(3))
    assert 0.3 < dim.mean() / bright.mean() < 0.5
    assert (bright == 255).mean() < 0.05
    assert pictures.portrait(0).side == pictures.portrait(2).side
    assert dim_and_small.mean() == pytest.approx(dim.mean(), rel=0.05)


def test_a_cell_is_shown_with_the_markers_in_which_it_stands_out(space, tmp_path):
    image = np.random.default_rng(0).poisson(20 + 30 * (LABELS > 0), (12, *LABELS.shape))
    image[9] += 20 * (LABELS == 8)
    image[4] += 500 * (LABELS > 0)  # bright, but in every cell
    open_fields(space, tmp_path, [(image.astype("u2"), LABELS)], metadata={"axes": "CYX"})
    table = space.table(measures=True).query("label == 8")
    portrait = Portraits(space.project.task, table, space.project.look).portrait(0)
    assert portrait.markers()[0] == portrait.own_channels(portrait.markers())[0].channel == 9


def test_codes_and_histograms_are_of_the_chosen_channel(space, viewer, tmp_path):
    other = cells(seed=1)[0]
    open_fields(space, tmp_path, [(np.stack([IMAGE, other]), LABELS)], metadata={"axes": "CYX"})
    second = viewer.layers[1]
    first_codes, _ = space.code_maps(second, full=True)
    assert first_codes.name.startswith(second.name)
    assert np.array_equal(first_codes.data, mldcbp.codes(other)[0])
    assert np.array_equal(space.histograms(second).filter(like="bin_"), [mldcbp.histogram(other)])


def test_the_shares_of_a_film_are_curves_over_time():
    frames = np.repeat([0, 1, 2], 2)
    table = pd.DataFrame({"file": "a", "label": 1, "frame": frames, "class": list("aaabbb")})
    (axes,) = plot_summary(mldcbp.summarise(table), {}).axes
    assert [list(line.get_ydata()) for line in axes.lines] == [[1, 0.5, 0], [0, 0.5, 1]]


def test_a_preview_on_a_slide_depends_only_on_the_part_in_view(space, viewer):
    random = np.random.default_rng(0)
    spots = np.zeros((1400, 2800))
    spots[40:300:40, 40:300:40] = 1  # in view
    spots[1100::20, 2500::20] = 1  # far more, out of view
    slide = random.poisson(20 + 10_000 * gaussian_filter(spots, 4)).astype("u2")
    previews = []
    for data in slide, [slide, slide[::4, ::4]]:
        image = viewer.add_image(data)
        viewer.scene.camera.center = 700, 700
        viewer.scene.camera.zoom = 0.1
        previews.append(space.preview_objects(image, diameter=14, whole_cells=True).data)
    assert previews[0].max() == 49
    assert np.array_equal(*previews)


def test_the_marker_and_the_numbers_stay_on_an_image_that_is_moved(space, viewer, trained):
    image = viewer.layers["image"]
    space.go_to("image", label=8)
    source = space.images.current.source
    for places in [(5, 6)], [(5, 6), (7, 8)]:
        labels = list(range(len(places)))
        code_layers.number_regions(
            space.display, source, np.array(places), labels, ["red"] * len(labels)
        )
    image.translate = 100, 200
    assert viewer.layers["region numbers"].data.tolist() == [[5, 6], [7, 8]]
    for name in ("marker", "region numbers"):
        assert viewer.layers[name].translate.tolist() == [100, 200]
        assert not viewer.layers[name].editable
