"""Layers as readers, segmenters and other plugins leave them."""

import numpy as np
import pandas as pd
import pytest
from textures import cells

import mldcbp

IMAGE, LABELS, CLASSES = cells()
EXAMPLES = {n: CLASSES[n] for n in range(1, 7)}


def examples_in(space, image, regions):
    table = space.predict(image, regions).query("annotated != ''")
    return dict(zip(table["label"], table["annotated"], strict=True))


def test_an_example_whose_object_is_gone_keeps_its_outline_and_still_counts(
    viewer, space, trained, tmp_path
):
    viewer.layers["cells"].data = np.where(LABELS > 1, 26 - LABELS, 0)
    assert space.train().confusion.to_numpy().sum() == 6
    assert examples_in(space, "image", "cells") == {26 - n: CLASSES[n] for n in range(2, 7)}
    (outline,) = viewer.layers["image examples without an object"].data
    assert outline.mean(axis=0) == pytest.approx((15.5, 15.5), abs=1)
    assert space.export(tmp_path / "report.html").exists()
    space.click((16, 16))
    assert space.project.task.lesson.counts.total() == 5


def test_an_object_merged_from_two_classes_takes_neither(viewer, space, trained):
    viewer.layers["cells"].data = np.where(LABELS == 2, 1, LABELS)
    assert set(examples_in(space, "image", "cells")) == {3, 4, 5, 6}
    assert space.project.task.lesson.counts.total() == 6


def test_a_features_table_is_joined_by_label_and_its_columns_are_kept(viewer, space):
    features = {"label": [6, 2, 1], "class": ["streaked", "coarse", "fine"], "note": list("xyz")}
    image, labels = viewer.add_image(IMAGE), viewer.add_labels(LABELS, features=features)
    space.train(image, labels)
    assert examples_in(space, image, labels) == {1: "fine", 2: "coarse", 6: "streaked"}
    assert labels.features.set_index("label")["note"][[6, 2, 1]].tolist() == list("xyz")
    labels.features = pd.DataFrame({"label": range(1, 25), "size": 1.0})
    assert len(examples_in(space, image, labels)) == 3


def test_examples_belong_to_their_image_and_not_to_shared_labels(viewer, space, trained):
    other = viewer.add_image(cells(seed=1)[0])
    assert examples_in(space, other, "cells") == {}
    assert examples_in(space, "image", "cells") == EXAMPLES


def test_each_plane_of_a_zcyx_image_meets_its_own_labels(viewer, space):
    planes = np.stack([LABELS * (LABELS < 4), LABELS * (LABELS < 7), LABELS * (LABELS > 3)])
    image = viewer.add_image(
        np.broadcast_to(IMAGE, (3, 3, *IMAGE.shape)), axis_labels=tuple("ZCYX")
    )
    labels = viewer.add_labels(planes)
    space.annotate(image, labels, {(1, n): name for n, name in EXAMPLES.items()})
    space.train()
    table = space.predict(image, labels)
    assert table["volume"].tolist() == np.bincount(planes.ravel())[1:].tolist()


def test_tracks_get_one_class_and_time_stays_time_in_exports(viewer, space, tmp_path):
    frames = np.stack([cells(seed=seed)[0] for seed in range(2)])
    image = viewer.add_image(frames, axis_labels=tuple("TYX"))
    labels = viewer.add_labels(np.stack([LABELS, LABELS]))
    space.read_as(image, tracks=True)
    space.annotate(image, labels, EXAMPLES)
    space.train()
    table = space.predict(image, labels)
    assert (len(table), table.groupby("label")["predicted"].nunique().max()) == (48, 1)
    assert mldcbp.read_image(space.export(tmp_path / "c.tif")).image.axes == "TYX"


def test_a_plain_mask_is_laid_on_a_calibrated_image(viewer, space):
    image, labels = viewer.add_image(IMAGE, scale=(0.5, 0.5), units="um"), viewer.add_labels(LABELS)
    space.add_class("a")
    space.choose(image, labels)
    space.click((8, 24))
    assert labels.features["class"][2] == "a"
    assert labels.get_value((8, 24), world=True) == 2


def test_a_label_pyramid_at_a_coarser_level_gives_areas_of_the_finest(viewer, space):
    image, labels, classes = cells(diameter=60)
    image = viewer.add_image([image, image[::2, ::2]], multiscale=True)
    layer = viewer.add_labels([labels, labels[::2, ::2]], multiscale=True)
    space.read_as(image, level=1)
    space.annotate(image, layer, EXAMPLES)
    space.train()
    table = space.predict(image, layer)
    assert table["area"].tolist() == np.bincount(labels.ravel())[1:].tolist()
    assert table["predicted"].tolist() == list(classes.values())
    space.forget()


def test_a_segmentation_gives_no_classes_and_undo_takes_back_a_whole_import(viewer, space):
    image, labels = viewer.add_image(IMAGE), viewer.add_labels(LABELS)
    with pytest.raises(ValueError, match="like a segmentation"):
        space.annotate_from(image, labels, viewer.add_labels(LABELS.copy()))
    assert space.annotate_from(image, labels, viewer.add_labels(LABELS % 3)) == 16
    space.undo()
    assert not (len(space.project.task.classes) or space.project.task.lesson.counts)
