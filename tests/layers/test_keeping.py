import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from napari.components import ViewerModel
from textures import cells, mosaic

import mldcbp
from mldcbp.core.options import MapOptions
from mldcbp.layers.reader import get_reader
from mldcbp.project.file import read_project
from mldcbp.project.project import TASKS

IMAGE, LABELS, CLASSES = cells()
STORED = VERSION_1, VERSION_2, VERSION_3 = tuple(
    Path(__file__).parents[1] / "stored" / f"examples-{n}.mldcbp-examples" for n in (1, 2, 3)
)
SQUARES = [np.array([(8, 8), (8, 23), (23, 23), (23, 8)]) + np.array([0, 32 * n]) for n in range(6)]


def another_day():
    viewer = ViewerModel()
    return viewer, mldcbp.workspace(viewer)


def confidence(space):
    return space.model.predict_regions(IMAGE, LABELS)["confidence"].tolist()


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_examples_outlive_their_layers_and_their_session(viewer, space, trained, preset, tmp_path):
    space.configure(preset=preset)
    space.train()
    before = confidence(space)
    viewer.layers.clear()
    space.train()
    assert confidence(space) == pytest.approx(before, abs=1e-5)

    space.save_examples(tmp_path / "e")
    viewer, space = another_day()
    for _ in range(2):
        space.open_examples(tmp_path / "e")
    space.train()
    assert confidence(space) == pytest.approx(before, abs=1e-5)

    viewer.add_image(~IMAGE, name="image")
    image, labels = viewer.add_image(IMAGE, name="renamed"), viewer.add_labels(LABELS)
    space.annotate(image, labels, {9: "streaked"})
    assert space.project.task.lesson.counts.total() == 7
    assert (space.predict(image, labels)["annotated"] != "").sum() == 7


def test_closed_examples_that_do_not_fit_can_be_dropped(viewer, space, trained):
    viewer.layers.clear()
    space.annotate(
        viewer.add_image(np.dstack([IMAGE, ~IMAGE, IMAGE])), viewer.add_labels(LABELS), CLASSES
    )
    with pytest.raises(ValueError, match=r"1 channel.*this one has 3"):
        space.train()
    space.forget_closed()
    assert space.train().accuracy == 1


def test_examples_are_not_doubled_after_an_object_is_edited(viewer, space, trained, tmp_path):
    space.save_examples(tmp_path / "e")
    viewer.layers["cells"].paint((16, 16), 0)
    space.open_examples(tmp_path / "e")
    assert space.project.task.lesson.counts.total() == 6


def test_a_deleted_layer_stays_deleted_and_its_examples_can_be_cleared(viewer, space):
    image, shapes = viewer.add_image(IMAGE), viewer.add_shapes(SQUARES)
    space.annotate(image, shapes, {1: "a", 2: "b"})
    viewer.layers.remove(shapes)
    space.choose(image)
    assert (list(viewer.layers), space.project.task.lesson.counts.total()) == ([image], 2)
    space.forget(image)
    assert not space.project.task.lesson.counts


def test_shapes_and_strokes_are_drawn_again(viewer, space, tmp_path):
    pixels, _, scribbles = mosaic()
    shapes = viewer.add_shapes([SQUARES[0][:2], *SQUARES], shape_type=["line"] + ["polygon"] * 6)
    space.annotate(viewer.add_image(IMAGE), shapes, {2: "β-tubulin", 3: "NA"})
    space.strokes(viewer.add_image(pixels)).data[:] = scribbles
    space.save_examples(tmp_path / "e")

    viewer, space = another_day()
    viewer.add_image(IMAGE, name="a")
    viewer.add_image(pixels, name="b")
    space.open_examples(tmp_path / "e")
    assert viewer.layers["a regions"].features["class"].tolist() == [
        "β-tubulin",
        "NA",
        "",
        "",
        "",
        "",
    ]
    assert (viewer.layers["b strokes"].data == scribbles).all()


def test_strokes_train_without_their_image(viewer, space, tmp_path):
    pixels, truth, scribbles = mosaic()
    space.strokes(viewer.add_image(pixels)).data[:] = scribbles
    space.save_examples(tmp_path / "e")
    _, space = another_day()
    space.open_examples(tmp_path / "e")
    assert space.train().accuracy > 0.9
    assert (space.model.predict_map(pixels) == truth).mean() > 0.95


def test_a_saved_model_joins_the_classes_that_there_are(space, trained, tmp_path):
    space.save_model(tmp_path / "m")
    viewer, space = another_day()
    space.add_class("streaked")
    space.open_model(tmp_path / "m")
    table = space.predict(viewer.add_image(IMAGE), viewer.add_labels(LABELS, name="c"))
    assert table["predicted"].tolist() == list(CLASSES.values())
    assert (viewer.layers["c predicted"].data[LABELS == 3] == 1).all()


@pytest.mark.parametrize("path", STORED, ids=["1", "2", "3"])
def test_stored_files_open_whole_and_train(space, path):
    space.open_examples(path)
    assert space.project.task.lesson.counts.total() == 8
    assert space.project.tissue.lesson.counts.total() == 6
    assert all(space.project.view(task).annotated for task in TASKS.values())
    space.configure(features=["texture"])
    space.train()
    predicted = space.model.predict_regions(IMAGE, LABELS)["predicted"]
    assert predicted.tolist() == list(CLASSES.values())


@pytest.mark.parametrize("path", STORED[1:], ids=["2", "3"])
def test_a_stored_project_keeps_its_groups_and_settings(space, path):
    space.open_examples(path)
    project = space.project
    document = project.document
    assert document.map_options == MapOptions(window=20, min_area=9)
    assert document.replicate_of(next(iter(document.entries))).group == "mouse 1"
    assert [kind.name for kind in project.task.classes if kind.background] == ["streaked"]


def test_version_1_examples_gain_their_surroundings_once_their_image_is_open(viewer, space):
    space.open_examples(VERSION_1)
    image, labels, _ = cells((2, 3), seed=7)
    space.train()
    assert "surroundings" not in space.model.feature_weights_
    space.train(viewer.add_image(image), viewer.add_labels(labels))
    assert "surroundings" in space.model.feature_weights_


@given(st.data())
def test_a_damaged_header_is_refused_or_harmless(tmp_path_factory, drawn):
    with zipfile.ZipFile(drawn.draw(st.sampled_from(STORED))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = node = json.loads(members["header.json"])
    while isinstance(node, dict | list) and node:
        parent, key = (
            node,
            drawn.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node)))),
        )
        node = parent[key]
    parent[key] = drawn.draw(st.sampled_from([None, -1, 10**30, "x", [], float("nan")]))
    path = tmp_path_factory.mktemp("damaged") / "e"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"header.json": json.dumps(header)}).items():
            archive.writestr(name, content)
    try:
        outcome = bool(read_project(path).document.entries)
    except ValueError as error:
        outcome = str(error).startswith("e ")
    assert outcome


def test_the_reader_brings_axes_and_pixel_size_or_asks(viewer, space, tmp_path):
    def opened(**options):
        tifffile.imwrite(tmp_path / "a.tif", np.stack([IMAGE, IMAGE]), **options)
        found = get_reader(str(tmp_path / "a.tif"))(str(tmp_path / "a.tif"))
        return [viewer.add_image(data, **arguments) for data, arguments, _ in found][-1]

    named = opened(imagej=True, resolution=(4, 4), metadata={"axes": "CYX", "unit": "um"})
    image = space.images.get(named).source.image()
    assert (image.channels, image.pixel_size) == (2, (0.25, 0.25))
    unnamed = opened(metadata=None)
    with pytest.raises(ValueError, match="channels or planes"):
        space.histograms(unnamed)
    space.read_as(unnamed)
    assert len(space.histograms(unnamed)) == 2
