"""Channels and the cytoplasm, from files to the canvas, the pictures and the report."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from classifier.test_channels import field, qupath_cells
from command_line import run
from napari.components import ViewerModel

import mldcbp
from mldcbp.project import review

KINDS = ["diffuse", "dim", "spotted", "dim"] * 4


def write_field(path, seed, idle=0):
    image, labels, classes = field(KINDS, seed, idle=idle)
    path.parent.mkdir(exist_ok=True)
    metadata = {"axes": "CYX", "Channel": {"Name": list(image.channel_names)}}
    tifffile.imwrite(f"{path}.ome.tif", image.data.astype("u2"), metadata=metadata)
    tifffile.imwrite(f"{path}_mask.tif", labels.astype("u2"))
    return classes


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("r02c{well:02}f01p01-ch{c}sk1fk1fl1.tiff", "r02c{well:02}f01p01-ch2sk1fk1fl1_mask.tif"),
        (
            "x_B{well:02}_s1_w{c}0{c}C1E2F3-AAAA-BBBB-CCCC-0123456789AB.TIF",
            "x_B{well:02}_s1_mask.tif",
        ),
        (
            "x_B{well:02}_T0001F001L01A0{c}Z01C0{c}.tif",
            "masks/x_B{well:02}_T0001F001L01A01Z01C01.tif",
        ),
    ],
)
def test_one_file_for_each_channel_is_one_image(space, tmp_path, monkeypatch, name, mask):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plate" / "masks").mkdir(parents=True)
    for well in (2, 3, 4):
        image, labels, classes = field(KINDS, well, idle=1)
        for c in (1, 2, 3) if well < 4 else (1, 3):
            tifffile.imwrite("plate/" + name.format(well=well, c=c), image.data[c - 1].astype("u2"))
        if well < 4 or "ch2" not in mask:
            tifffile.imwrite("plate/" + mask.format(well=well), labels.astype("u2"))
    tifffile.imwrite("plate/x_B02_s1_w1_thumb.TIF", np.zeros((8, 8), "u1"))
    listed = mldcbp.list_folder("plate", find_regions=True).table()
    assert listed.query("role == 'image'")["group"].tolist() == ["B02", "B03", "B04"]
    assert (listed["role"] == "channel").sum() == 5

    space.open_folder("plate")
    assert [layer.name[-9:] for layer in space.viewer.layers[:3]] == [
        f"channel {c}" for c in (1, 2, 3)
    ]
    space.annotate(space.viewer.layers[0], space.viewer.layers[3], classes)
    space.train()
    table = space.table()
    assert table.groupby("group")["predicted"].count().to_dict() == {"B02": 16, "B03": 16, "B04": 0}
    space.save_model("m.mldcbp")
    run("predict m.mldcbp plate -o table.csv", status=1)
    assert pd.read_csv("table.csv")["predicted"][:32].tolist() == table["predicted"][:32].tolist()


def test_pictures_and_the_next_image_look_like_the_canvas(space, viewer, tmp_path):
    for seed in (0, 1):
        classes = write_field(tmp_path / "images" / str(seed), seed, idle=6)
    space.open_folder(tmp_path / "images")
    assert [layer.visible for layer in viewer.layers[:8]] == [True] * 3 + [False] * 5
    for layer in viewer.layers[:8]:
        layer.visible = layer.name.endswith("GFP")
    viewer.layers[1].colormap, viewer.layers[1].contrast_limits = "red", (200, 4200)
    space.annotate(viewer.layers[0], viewer.layers[8], classes)
    space.configure(cytoplasm=12)
    space.train()
    picture = review.Portraits(space.project.task, space.table(), space.project.look)(16)
    assert 40 < np.quantile(picture[..., 0], 0.7) < 100
    assert np.quantile(picture[..., 1:], 0.8) == 0
    assert viewer.layers["0 objects cytoplasm"].data[24, 40:46].any()

    space.next_image()
    layer = viewer.layers["1 GFP"]
    assert (layer.colormap.name, layer.contrast_limits) == ("red", [200, 4200])
    assert sum(layer.visible for layer in viewer.layers[:8]) == 1
    profiles = space.class_profiles()
    assert (profiles.index[0], profiles.loc["GFP"].idxmin()) == ("GFP", "dim")
    report = space.export(tmp_path / "report.html").read_text()
    assert "relies on the absolute brightness of GFP" in report
    assert "<h2>Channels</h2>" in report


@pytest.mark.parametrize("drawn", [False, True])
def test_closed_examples_with_a_cytoplasm_train_the_same_model(space, viewer, tmp_path, drawn):
    classes = write_field(tmp_path / "images" / "0", 0)
    regions = tifffile.imread(tmp_path / "images" / "0_mask.tif")
    if drawn:
        (tmp_path / "images" / "0_mask.tif").unlink()
        regions = qupath_cells(tmp_path / "images" / "0.geojson", classes)
    width = None if drawn else 70
    image = mldcbp.read_image(tmp_path / "images" / "0.ome.tif").image
    given = {n: classes[n] for n in range(1, 9)}
    expected = mldcbp.TextureClassifier(cytoplasm=width).fit_regions(image, regions, given)
    space.open_folder(tmp_path / "images")
    space.configure(cytoplasm=width)
    space.annotate(viewer.layers[0], viewer.layers[2], given)
    space.train()
    space.save_examples(tmp_path / "saved")
    (tmp_path / "images" / "0.ome.tif").unlink()
    again = mldcbp.workspace(_viewer := ViewerModel())
    again.open_examples(tmp_path / "saved")
    again.train()
    for model in (space.model, again.model):
        tables = (one.predict_regions(image, regions) for one in (model, expected))
        pd.testing.assert_frame_equal(*tables, atol=0.005)
