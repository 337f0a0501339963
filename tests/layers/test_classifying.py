import dask.array
import numpy as np
import pandas as pd
import pytest
from textures import cells, image_set, mosaic

import mldcbp
from mldcbp.features.families.texture import Texture
from mldcbp.io.tables import read_table
from mldcbp.layers import samples

IMAGE, LABELS, CLASSES = cells()
EXAMPLES = {n: CLASSES[n] for n in range(1, 7)}
VALUES = np.where(LABELS, (LABELS - 1) % 3 + 1, 0)
SQUARES = [
    np.array([(8, 8), (8, 23), (23, 23), (23, 8)]) + 32 * np.array(at) for at in np.ndindex(4, 6)
]


def status(layer, label):
    return layer.get_status(np.argwhere(label == LABELS)[50], world=True)["coordinates"]


def test_predictions_are_those_of_the_array_api_and_are_shown(viewer, space, trained):
    table = space.predict("image", "cells")
    expected = (
        mldcbp.TextureClassifier()
        .fit_regions(IMAGE, LABELS, EXAMPLES)
        .predict_regions(IMAGE, LABELS)
    )
    pd.testing.assert_frame_equal(
        table[list(expected)],
        expected,
        atol=1e-4,
    )
    assert table["annotated"].tolist() == [*EXAMPLES.values()] + [""] * 18
    assert (viewer.layers["cells predicted"].data == VALUES).all()
    assert (viewer.layers["cells examples"].data == VALUES * (LABELS < 7)).all()
    assert space.summary().loc["fine"].tolist() == [8, np.sum(VALUES == 1)]
    space.predict("image", "cells")
    assert len(viewer.layers) == 4


def test_hovering_tells_the_class_and_the_users_columns_stay(viewer, space):
    ids = np.array([0, 1, 4, 7, *range(10**6, 10**6 + 21)])
    features = {"index": [7, 4, 1], "size": [0.7, 0.4, 0.1], "class": ["streaked", None, "fine"]}
    layer = viewer.add_labels(ids[LABELS], features=features)
    image = viewer.add_image(IMAGE)
    space.annotate(image, layer, {10**6 + 1: "coarse"})
    space.train()
    space.predict(image, layer)
    assert "predicted: coarse" in status(layer, 2)
    assert "size: 0.4" in status(layer, 2)
    assert "class: streaked" in status(layer, 3)


def test_clicks_hit_the_object_under_the_cursor_and_can_be_undone(viewer, space):
    placed = {"scale": (0.5, 2), "translate": (40, 60), "rotate": 30}
    image, labels = (
        viewer.add_image(IMAGE, **placed),
        viewer.add_labels(LABELS, name="cells", **placed),
    )
    space.choose(image, labels)
    space.add_class("a")
    for pixel in [(48, 80), (0, 0), (-30, 500)]:
        space.click(image.data_to_world(pixel))
    assert labels.features["class"][9] == "a"
    assert viewer.layers["cells examples"].get_value(image.data_to_world((48, 80)), world=True) == 1
    space.click(image.data_to_world((48, 80)))
    assert not space.project.task.lesson.counts
    space.undo()
    assert labels.features["class"][9] == "a"


def test_features_are_kept_until_pixels_or_regions_change(viewer, space, trained, monkeypatch):
    space.predict("image", "cells")
    calls, tally = [], Texture.tally
    monkeypatch.setattr(Texture, "tally", lambda *given: calls.append(1) or tally(*given))
    space.annotate("image", "cells", {7: "fine"})
    space.train()
    space.predict("image", "cells")
    assert len(calls) <= 1  # for the new example
    viewer.layers["image"].data[LABELS == 23] = IMAGE[LABELS == 22]  # in place, with no event
    assert space.predict("image", "cells")["predicted"].iat[22] == "fine"
    viewer.layers["cells"].fill((112, 176), 0)
    assert len(space.predict("image", "cells")) == 23


def test_a_shapes_class_follows_it_and_a_new_shape_has_none(viewer, space):
    image, shapes = viewer.add_image(IMAGE), viewer.add_shapes(SQUARES)
    space.annotate(image, shapes, EXAMPLES | {24: "streaked"})
    space.train()
    assert space.predict(image, shapes)["predicted"].tolist() == list(CLASSES.values())
    shapes.selected_data = {23}
    shapes.add(SQUARES[10] / 2 + 48)
    assert shapes.features.iloc[-1][["class", "predicted"]].tolist() == ["", ""]
    shapes.selected_data = {0, 2}
    shapes.remove_selected()
    table = space.predict(image, shapes)
    assert table["annotated"].tolist() == [
        "coarse",
        "fine",
        "coarse",
        "streaked",
        *[""] * 17,
        "streaked",
        "",
    ]
    assert shapes.features["class"].tolist() == table["annotated"].tolist()


def test_a_class_typed_into_the_features_table_counts(viewer, space, trained):
    layer = viewer.layers["cells"]
    layer.features = layer.features.replace({"class": {"coarse": "rough"}})
    space.train()
    assert space.model.classes_.tolist() == ["fine", "rough", "streaked"]


def test_points_and_paint_annotate_objects(viewer, space):
    image, labels = viewer.add_image(IMAGE), viewer.add_labels(LABELS)
    points = viewer.add_points(
        [(8, 8), (8, 24), (0, 0)], scale=(2, 2), features={"class": list("abc")}
    )
    assert space.annotate_from(image, labels, points) == 2
    paint = np.zeros_like(LABELS)
    paint[48, 10:14], paint[49, 10:20] = 1, 2
    space.annotate_from(image, labels, viewer.add_labels(paint))
    assert labels.features["class"].tolist()[1:] == ["a", "b", "", "", "", "", "b"]


@pytest.mark.parametrize("lazy", [False, True])
def test_a_stack_annotated_on_one_plane(viewer, space, lazy):
    stack = np.stack([[IMAGE, cells(seed=1)[0]], [IMAGE[:, ::-1], IMAGE]])
    wrap = (lambda a: dask.array.from_array(a, (1, 1, 50, 50))) if lazy else np.asarray
    image = viewer.add_image(wrap(stack))
    labels = viewer.add_labels(wrap(np.broadcast_to(LABELS, stack.shape).copy()), name="cells")
    viewer.dims.current_step = 0, 1, 0, 0
    space.annotate(image, labels, EXAMPLES)
    space.train()
    table = space.predict(image, labels)
    assert set(table.query("annotated != ''")["plane"]) == {(0, 1)}
    shown = viewer.layers["cells predicted"].data
    assert isinstance(shown, dask.array.Array) == lazy
    assert (np.asarray(shown) == [[VALUES, VALUES], [VALUES[:, ::-1], VALUES]]).all()
    viewer.dims.current_step = 1, 0, 0, 0
    assert labels.features["predicted"][1] == "streaked"


def test_labels_without_the_channel_axis(viewer, space):
    image = viewer.add_image(
        np.broadcast_to(IMAGE, (3, 2, *IMAGE.shape)), axis_labels=tuple("TCYX")
    )
    labels = viewer.add_labels(np.broadcast_to(LABELS, (3, *IMAGE.shape)), name="cells")
    space.annotate(image, labels, EXAMPLES)
    space.train()
    assert len(space.predict(image, labels)) == 3 * 24
    assert space.model.input_spec_.channels == 2
    assert viewer.layers["cells predicted"].data.shape == image.data.shape


def test_two_images_are_held_out_whole_and_share_a_table(viewer, space, trained, tmp_path):
    assert "could not be held out" in space.train().protocol
    other = viewer.add_image(cells(seed=1)[0], name="=SUM(A1)")
    space.annotate(other, viewer.add_labels(LABELS), EXAMPLES)
    assert "whole images" in space.train().protocol
    space.rename_class("fine", "007")
    table = read_table(space.export(tmp_path / "all.csv"))
    assert table.query("label == 1")[["file", "annotated", "predicted"]].to_numpy().tolist() == [
        ["image", "007", "007"],
        ["=SUM(A1)", "007", "007"],
    ]
    for name in ("image", other):
        space.set_group(name, "mouse 1")
    assert "Whole groups could not" in space.train().protocol


def test_regions_go_out_as_geojson_and_labels_and_come_back(viewer, space, trained, tmp_path):
    viewer.layers["cells"].data = LABELS * ~(np.indices(LABELS.shape) % 32 // 4 == 3).all(
        axis=0
    )  # holes
    first = space.predict("image", "cells")
    assert (
        mldcbp.read_labels(space.export(tmp_path / "c.tif"))
        == viewer.layers["cells predicted"].data
    ).all()
    shapes = space.open_regions("image", space.export(tmp_path / "c.geojson"))
    second = space.predict("image", shapes)
    assert second["area"].tolist() == first["area"].tolist()
    assert second["annotated"].tolist() == first["predicted"].tolist()


def test_whole_images(viewer, space):
    images, classes = image_set(2)
    for image, name in zip(images, classes, strict=True):
        viewer.add_image(image, metadata={"class": name})
    new = viewer.add_image(image_set(1, seed=1)[0][1])
    space.train()
    assert space.predict(new)["predicted"].tolist() == ["coarse"]
    expected = mldcbp.TextureClassifier().fit(images, classes).predict_proba([new.data])
    np.testing.assert_allclose(space.model.predict_proba([new.data]), expected, atol=1e-5)


def test_the_frames_of_a_stack_follow_its_slider(viewer, space):
    stack = viewer.add_image(np.stack([IMAGE] * 3))
    for plane, name in enumerate("ab"):
        viewer.dims.set_current_step(0, plane)
        space.annotate(stack, None, name)
    viewer.dims.set_current_step(0, 0)
    assert viewer.layers["image classes"].features["class"].tolist() == ["a"]


def test_next_uncertain_goes_to_each_unannotated_object_in_turn(viewer, space, trained):
    table = space.predict("image", "cells").set_index("label")
    visited = [space.next_uncertain()[1] for _ in range(18)]
    assert sorted(visited) == list(range(7, 25))
    assert table["confidence"][visited[:4]].mean() < table["confidence"][visited[-4:]].mean()
    centre = table.loc[visited[-1], ["centroid_row", "centroid_column"]].tolist()
    assert viewer.scene.camera.center[-2:] == pytest.approx(centre)
    assert viewer.layers["marker"].data[0] == pytest.approx(centre)


def test_another_pixel_size_is_resampled_and_says_so(viewer, space):
    half, quarter = (
        {"scale": (size, size), "units": unit} for size, unit in ((0.5, "um"), (250, "nm"))
    )
    space.annotate(viewer.add_image(IMAGE, **half), viewer.add_labels(LABELS, **half), EXAMPLES)
    space.train()
    image, labels = (np.kron(array, np.ones((2, 2), array.dtype)) for array in (IMAGE, LABELS))
    table = space.predict(viewer.add_image(image, **quarter), viewer.add_labels(labels, **quarter))
    assert table["predicted"].tolist() == list(CLASSES.values())
    assert table["area"][0] == np.sum(labels == 1)
    assert set(table["note"]) == {"resampled to 0.5 µm per pixel"}


def test_removing_a_class_takes_its_examples_and_its_model(viewer, space, trained):
    space.predict("image", "cells")
    space.remove_class("coarse")
    assert set(np.unique(viewer.layers["cells examples"].data)) == {0, 1, 3}
    assert space.model.classes_.tolist() == ["fine", "streaked"]


@pytest.mark.parametrize("lazy", [False, True])
def test_a_map_with_its_confidence_and_areas(viewer, space, lazy):
    pixels, _, scribbles = mosaic()
    image = viewer.add_image(
        dask.array.from_array(pixels, 64) if lazy else pixels,
        name="m",
        scale=(0.5, 0.5),
        units="um",
    )
    space.strokes(image).data[:] = scribbles
    assert "whole strokes" in space.train().protocol
    expected = mldcbp.TextureClassifier().fit_scribbles(pixels, scribbles).predict_map(pixels)
    assert (np.asarray(space.predict_map(image, confidence=True).data) == expected).all()
    assert 0.3 < np.asarray(viewer.layers["m confidence"].data).min() < 0.7
    assert space.summary()["area_um2"].tolist() == (np.bincount(expected.ravel())[1:] / 4).tolist()


def test_trying_a_segmentation_as_strokes_leaves_it_as_it_was(viewer, space):
    labels = viewer.add_labels(LABELS, features={"index": [1], "size": [2.0]})
    colours = labels.colormap
    with pytest.raises(ValueError, match="like a segmentation"):
        space.strokes(viewer.add_image(IMAGE), labels)
    assert not len(space.project.task.classes)
    assert (labels.colormap is colours, labels.features["size"].tolist()) == (True, [2.0])


def test_the_users_own_pixels_are_never_erased(viewer, space):
    image, labels = viewer.add_image(IMAGE), viewer.add_labels(LABELS.copy())
    space.annotate(image, labels, {1: "a"})
    space.remove_class("a")
    strokes = viewer.add_labels(VALUES.copy())
    space.strokes(image, strokes)
    space.train()
    with pytest.raises(ValueError, match="Erase its value 2"):
        space.remove_class("class 2")
    space.forget()
    space.remove_class("class 2")
    assert (labels.data == LABELS).all()
    assert (strokes.data == VALUES).all()


def test_marks_stay_when_planes_become_channels_and_back(viewer, space):
    image, labels = viewer.add_image(np.stack([IMAGE, IMAGE])), viewer.add_labels(LABELS)
    space.annotate(image, labels, EXAMPLES)
    for axis, channels in ((0, 2), (None, 1)):
        space.read_as(image, channel_axis=axis)
        assert space.train().confusion.to_numpy().sum() == 6
        assert space.model.input_spec_.channels == channels


def test_results_follow_their_image_and_do_not_pile_up(viewer, space, trained):
    space.predict("image", "cells")
    viewer.layers["image"].scale = 2, 3
    assert viewer.layers["cells predicted"].scale.tolist() == [2, 3]
    viewer.layers.remove("cells")  # while it does not lie on the image
    table = space.predict("image", viewer.add_labels(LABELS, scale=(2, 3)))
    assert (table["annotated"] != "").sum() == 6
    assert len(viewer.layers) == 4


def test_the_samples_are_classified_well_whatever_classes_there_are(viewer, space):
    space.add_class("mine")
    for data, arguments, kind in (*samples.cells(), *samples.tissue()):
        getattr(viewer, f"add_{kind}")(data, **arguments)
    space.train("sample", "cells")
    table = space.predict("sample", "cells")
    assert (table["predicted"] == table["label"].map(samples.make_cells()[2])).mean() > 0.9
    space.train("tissue", "strokes")
    strokes = viewer.layers["strokes"].data
    assert (space.predict_map("tissue").data == strokes)[strokes > 0].mean() > 0.9
    assert space.model.classes_.tolist() == ["epithelium", "lumen", "stroma"]


def test_a_mask_changed_in_place_is_seen_however_many_channels_there_are(
    viewer, space, monkeypatch
):
    monkeypatch.setattr("mldcbp.layers.binding._ALWAYS_CHECKED_BYTES", LABELS.nbytes)
    first, *others = viewer.add_image(np.stack([IMAGE] * 4), channel_axis=0)
    space.read_as(first, companions=others)
    labels = viewer.add_labels(LABELS.copy())
    space.choose(first, labels)
    shown = space.images.current
    before = space.project.snapshot.pixels_of(shown.id)
    labels.data[LABELS == 23] = 0
    space.images.sync(shown, verify=False)  # as a click does
    assert space.project.snapshot.pixels_of(shown.id) is not before
