"""What the user said is what is counted, and nothing is lost."""

import gc
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from napari.components import ViewerModel
from napari.layers import Layer
from napari.layers._layer_actions import _duplicate_layer, _project
from sklearn.base import clone
from textures import cells, mosaic

import mldcbp
from mldcbp.batch.source import ImageSource
from mldcbp.features.families.texture import Texture
from mldcbp.layers import samples
from mldcbp.layers.reader import get_reader

IMAGE, LABELS, CLASSES = cells()
EXAMPLES = {n: CLASSES[n] for n in range(1, 7)}


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, **options)


def make_folder(folder, names, first_seed=0):
    for seed, name in enumerate(names, first_seed):
        save(folder / f"{name}.tif", cells(seed=seed)[0])
        save(folder / f"{name}_mask.tif", LABELS)
    return folder


def chosen(space):
    return space.images.current.source.layer, space.images.current.regions


def begin(space, folder):
    space.open_folder(folder)
    space.annotate(*chosen(space), EXAMPLES)
    space.train()


def reopened(path, **options):
    space = mldcbp.workspace(viewer := ViewerModel())
    space.viewer_kept_alive, space.missing = viewer, space.open_examples(path, **options)
    space.train()
    return space


def methods(space, tmp_path):
    page = space.export(tmp_path / "report.html", overwrite=True).read_text("utf-8")
    return page.partition("<h2>Methods")[2]


def test_cells_and_tissue_keep_their_own_classes_and_models(viewer, space, trained):
    before, image = space.predict("image", "cells"), viewer.layers["image"]
    strokes = space.strokes(image)
    space.follow_view()
    assert (space.model, len(space.project.task.classes), "image map" in viewer.layers) == (
        None,
        0,
        False,
    )
    assert not viewer.layers["cells predicted"].visible
    for name in ("left", "right"):
        space.add_class(name)
    strokes.data[10:100, 20], strokes.data[10:100, 170] = 1, 2
    space.train()
    assert set(space.table()["class"]) == {"left", "right"}
    after, places = space.predict("image", "cells"), ["compartment", "compartments_mm2"]
    pd.testing.assert_frame_equal(after.drop(columns=places), before.drop(columns=places))
    assert set(after["compartment"]) == {"left", "right"}
    assert viewer.layers["cells predicted"].visible


def test_a_model_of_tissue_is_not_applied_to_cells(viewer, space):
    pixels, _, scribbles = mosaic()
    space.add_class("named before the job was chosen")
    space.strokes(viewer.add_image(pixels)).data[:] = scribbles
    space.train()
    assert "named before the job was chosen" in space.model.classes_
    with pytest.raises(ValueError, match="only a model of tissue"):
        space.predict(viewer.add_image(IMAGE), viewer.add_labels(LABELS))


def test_a_correction_counts_in_shares_and_exports(viewer, space, trained, tmp_path):
    space.model = space.model  # as one that was opened, it does not learn from the correction
    space.correct(space.table().query("label == 7"), "debris")
    assert space.table().query("label == 7")[["predicted", "class"]].to_numpy().tolist() == [
        ["fine", "debris"]
    ]
    counts = space.shares().query("level == 'all'").set_index("class")["count"].to_dict()
    assert counts == space.summary()["count"].to_dict()
    assert counts == {"fine": 7, "coarse": 8, "streaked": 8, "debris": 1}
    exported = mldcbp.read_image(space.export(tmp_path / "c.tif"))
    assert exported.class_names[exported.data[LABELS == 7][0]] == "debris"
    assert mldcbp.read_rois(space.export(tmp_path / "c.geojson"))[6].class_name == "debris"


def test_methods_say_where_the_counted_objects_came_from(viewer, space, tmp_path):
    image = viewer.add_image(IMAGE)
    found = space.find_objects(image)
    space.annotate(image, found, {found.data[n == LABELS].max(): c for n, c in EXAMPLES.items()})
    space.train()
    assert "watershed" in methods(space, tmp_path)
    assert "edited" not in methods(space, tmp_path)
    found.fill((112, 176), 0)
    assert "In 1 image their outlines were then edited by hand" in methods(space, tmp_path)
    space.train(image, viewer.add_labels(LABELS))
    assert not re.search("watershed|edited", methods(space, tmp_path))
    assert space.model.object_finder_ is None


def test_a_mask_that_is_only_edited_is_saved_and_recovered(space, tmp_path):
    space.open_folder(make_folder(tmp_path / "f", "ab"))
    chosen(space)[1].fill((112, 176), 0)
    space.next_image()
    space.recovery.write(wait=True)
    later = mldcbp.workspace(viewer := ViewerModel())
    later.open_examples(space.recovery.path)
    later.next_image()
    assert (viewer.layers["a objects"].data == LABELS * (LABELS != 24)).all()


def test_closed_images_are_neither_held_nor_measured_twice(space, tmp_path, monkeypatch):
    for number in range(12):
        save(tmp_path / f"f/{number}.tif", np.pad(cells(seed=number)[0], (0, 900)).astype("f4"))
        save(tmp_path / f"f/{number}_mask.tif", np.pad(LABELS, (0, 900)), compression="zlib")
    begin(space, tmp_path / "f")
    table = space.table()
    tracemalloc.start()
    space.correct(table.query("label == 1"), "fine")
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 9_000_000  # which is one image with its mask
    space.train()
    space.correct(table.iloc[[-1]], "fine")
    space.train()
    monkeypatch.delattr(Texture, "tally")
    monkeypatch.delattr(ImageSource, "read_files")
    assert space.table()["class"].iat[-1] == "fine"


def test_closed_examples_are_read_again_when_their_crops_are_too_small(space, tmp_path):
    wide = cells((8, 12))
    save(tmp_path / "f/a.tif", wide[0])
    save(tmp_path / "f/a_mask.tif", wide[1])
    space.configure(scales=(1,), features=["texture"])
    begin(space, make_folder(tmp_path / "f", "b"))
    space.next_image()
    space.configure(scales=(1, 16))
    space.train()
    expected = clone(space.model).fit_regions(*wide[:2], EXAMPLES).predict_regions(*wide[:2])
    np.testing.assert_allclose(space.table()["confidence"][:96], expected["confidence"], atol=1e-4)


@pytest.mark.parametrize("stamped", [True, False])
def test_a_namesake_never_takes_the_place_of_a_moved_file(space, tmp_path, stamped, monkeypatch):
    make_folder(tmp_path / "old/control", "ab")
    make_folder(tmp_path / "old/drug", "ab", first_seed=5)
    begin(space, tmp_path / "old")
    with monkeypatch.context() as patch:
        if not stamped:  # as in a project of an earlier release
            patch.setattr("mldcbp.project.saving.content_stamp", lambda _: "")
        space.save_examples(tmp_path / "p")
    shutil.move(tmp_path / "old/control", tmp_path / "new/control")
    shutil.rmtree(tmp_path / "old")
    later = reopened(tmp_path / "p", folder=tmp_path / "new")
    assert {tmp_path / "old/drug/a.tif", tmp_path / "old/drug/b.tif"} <= set(later.missing)
    assert later.table().groupby("group")["class"].count().to_dict() == {"control": 48, "drug": 0}


def test_a_renamed_file_is_found_by_its_content(space, tmp_path):
    begin(space, make_folder(tmp_path / "f", "ab"))
    space.save_examples(tmp_path / "p")
    (tmp_path / "f/b.tif").rename(tmp_path / "f/renamed.tif")
    assert reopened(tmp_path / "p").missing == [tmp_path / "f/b.tif"]
    assert reopened(tmp_path / "p", folder=tmp_path / "f").table()["class"].count() == 48


def test_groups_follow_the_folder_that_is_open_unless_the_user_named_them(space, tmp_path):
    for plate in "12":
        make_folder(tmp_path / f"f/plate {plate}/A01/images", "ab")
    begin(space, tmp_path / "f/plate 1")
    space.set_group(chosen(space)[0], "mine")
    space.open_folder(tmp_path / "f")
    groups = space.table().drop_duplicates("file")["group"].tolist()
    assert groups == ["mine", "plate 1/A01", "plate 2/A01", "plate 2/A01"]


def test_read_as_holds_for_the_whole_folder_and_is_saved(space, tmp_path):
    for seed, name in enumerate("abc"):
        stack = np.stack([cells(seed=seed)[0], ~IMAGE])
        save(tmp_path / f"f/{name}.tif", stack, imagej=True, metadata={"axes": "ZYX"})
        save(tmp_path / f"f/{name}_mask.tif", LABELS)
    begin(space, tmp_path / "f")
    space.next_image()
    space.read_as(chosen(space)[0], channel_axis=0)
    space.train()
    table = space.table()
    assert space.model.input_spec_.channels == 2
    assert table["class"].tolist() == [*CLASSES.values()] * 3
    assert (table["annotated"] != "").sum() == 6
    space.save_examples(tmp_path / "p")
    later = reopened(tmp_path / "p")
    later.next_image()
    pd.testing.assert_frame_equal(later.table(), table, atol=1e-4)


def test_confined_and_whole_areas_are_never_added_up(viewer, space, tmp_path):
    pixels, _, scribbles = mosaic()
    for name in "ab":
        save(tmp_path / f"f/{name}.tif", pixels)
    space.open_folder(tmp_path / "f")
    space.strokes("a").data[:] = scribbles
    space.train()
    space.confine("a", viewer.add_shapes([[(0, 0), (19, 39)]]))
    space.next_image()
    areas = space.shares().query("level == 'all'").groupby("within")["area"].sum()
    assert areas.to_dict() == {"regions": 800, "whole images": pixels.size}
    assert "whole images" in space.export(tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize("kind", ["regions", "strokes"])
def test_classes_come_back_from_our_class_image_by_their_names(space, trained, tmp_path, kind):
    path = str(space.export(tmp_path / "classes.tif"))
    later = mldcbp.workspace(viewer := ViewerModel())
    later.add_class("streaked")
    image = viewer.add_image(IMAGE)
    marks = viewer.add_layer(Layer.create(*get_reader(path)(path)[0]))
    if kind == "regions":
        later.annotate_from(image, viewer.add_labels(LABELS), marks)
        later.train()
        assert later.table()["annotated"].tolist() == list(CLASSES.values())
    else:
        painted = later.strokes(image, marks).data
        names = later.project.task.classes.names()
        assert {n: names[painted[n == LABELS][0]] for n in CLASSES} == CLASSES


def test_a_spot_check_leaves_the_report_when_other_objects_count(viewer, space, trained, tmp_path):
    viewer.layers["cells"].data[:3, 170:180] = 6
    viewer.layers["cells"].data[-3:, 170:180] = 24
    space.start_spot_check(5)
    space.judge(range(5), "fine")
    assert "sample of 5" in methods(space, tmp_path)
    space.shares(without_border=True)
    assert "sample of 5" not in methods(space, tmp_path)


@pytest.mark.parametrize("derive", [_duplicate_layer, _project])
def test_a_derived_layer_is_an_image_of_its_own(viewer, space, tmp_path, derive):
    path = str(tmp_path / "a.tif")
    save(Path(path), np.broadcast_to(IMAGE, (3, 2, *IMAGE.shape)), imagej=True)
    first, second = (viewer.add_image(data, **rest) for data, rest, _ in get_reader(path)(path))
    viewer.layers.selection.active = second
    derive(viewer.layers)
    (derived,) = set(viewer.layers) - {first, second}
    assert space.images.get(first).source.layers == [first, second]
    source = space.images.get(derived).source
    assert (source.layers, source.paths, source.image().channels) == ([derived], (), 1)


def test_clicks_land_where_napari_shows_layers_of_different_units(viewer, space):
    image = viewer.add_image(np.stack([IMAGE] * 3), scale=(1, 0.5, 0.5), units="um")
    labels = viewer.add_labels(np.stack([LABELS] * 3), scale=(1000, 500, 500), units="nm")
    space.choose(image, labels)
    space.add_class("a")
    space.click((1000, 48 * 500, 80 * 500))
    assert list(space.project.cells.on_objects(space.project.current)) == [((1,), 9)]


def test_a_new_project_can_close_the_sample(viewer, space):
    for data, arguments, kind in samples.cells():
        getattr(viewer, f"add_{kind}")(data, **arguments)
    mine = viewer.add_image(IMAGE)
    space.train("sample", "cells")
    space.new_project(close_samples=True)
    assert list(viewer.layers) == [mine]
