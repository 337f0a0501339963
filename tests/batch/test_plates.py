"""Plates as microscopes name them: one image for each field, and one replicate for each well."""

import string
from itertools import product

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from command_line import run
from hypothesis import given, settings
from hypothesis import strategies as st
from napari.components import ViewerModel
from ome_zarr_files import write_image, write_plate
from textures import BLURS, cells, texture

import mldcbp

LABELS = cells((1, 3), 12)[1].astype("u1")
PATTERN = r"(?P<well>[A-H]\d+)/site(?P<field>\d) t(?P<time>\d+)_z(?P<plane>\d+)_(?P<channel>\d)"
#: A file's name, and that of its field's mask.
NAMES = {
    "Harmony": (
        "Images/r{row:02}c{column:02}f{f:02}p{z:02}-ch{c}sk{t}fk1fl1.tiff",
        "Images/r{row:02}c{column:02}f{f:02}_mask.tif",
    ),
    "ImageXpress": ("TimePoint_{t}/ZStep_{z}/x_{well}_s{f}_w{c}.TIF", "x_{well}_s{f}_mask.tif"),
    "Yokogawa": (
        "x_{well}_T{t:04}F{f:03}L01A{c:02}Z{z:02}C{c:02}.tif",
        "x_{well}_T0001F{f:03}_mask.tif",
    ),
    "IN Cell": (
        "{letter} - {column}(fld {f} wv {c} z {z} time {t} - {t}00 ms).tif",
        "{letter} - {column}(fld {f}_mask.tif",
    ),
    "IN Cell, short": (
        "{letter}_{column:02}_f{f}_c{c}_xUV{c}_mDAPI_z{z}_t{t}.tif",
        "{letter}_{column:02}_f{f}_mask.tif",
    ),
    "own": ("{letter}{column}/site{f} t{t}_z{z}_{c}.tif", "{letter}{column}/site{f}_mask.tif"),
}


def save(path, pixels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(
        path, texture("fine", (16, 48)) if pixels is None else pixels, photometric="minisblack"
    )


def field_pixels(random, shape):
    """(time, channel, plane, row, column), with a random texture in each cell."""
    kinds = random.choice(list(BLURS), 3)
    planes = [
        np.hstack([texture(kind, (16, 16), random.integers(2**30)) for kind in kinds])
        for _ in np.ndindex(shape)
    ]
    return np.reshape(planes, (*shape, 16, 48))


def model_for(channels):
    image, labels, classes = cells((2, 6), 12)
    model = mldcbp.TextureClassifier(channel_axis=0)
    return model.fit_regions(np.stack([image] * channels), labels, classes)


@pytest.mark.parametrize("layout", NAMES)
@settings(max_examples=3)
@given(seed=st.integers(0, 2**30), shape=st.tuples(*[st.integers(1, 2)] * 3))
def test_a_plate_gives_the_results_of_the_same_plate_in_ome_zarr(
    layout, seed, shape, tmp_path_factory
):
    folder = tmp_path_factory.mktemp("plates")
    random = np.random.default_rng(seed)
    places = random.choice(list(product(range(1, 9), range(1, 13))), 4, replace=False).tolist()
    wells = [f"{string.ascii_uppercase[row - 1]}{column:02}" for row, column in places]
    mask = np.broadcast_to(LABELS, (shape[0], shape[2], *LABELS.shape))
    fields = range(1, random.integers(2, 4))
    for plate in ("plate 1", "plate 2"):
        store = folder / "zarr" / f"{plate}.zarr"
        write_plate(store, wells, len(fields))
        for ((row, column), well), f in product(zip(places, wells, strict=True), fields):
            pixels = field_pixels(random, shape)
            parts = {"row": row, "column": column, "letter": well[0], "well": well, "f": f}
            name, mask_name = NAMES[layout]
            for t, c, z in np.ndindex(shape):
                save(
                    folder / "files" / plate / name.format(t=t + 1, c=c + 1, z=z + 1, **parts),
                    pixels[t, c, z],
                )
            save(folder / "files" / plate / mask_name.format(**parts), mask.squeeze())
            write_image(store / well[0] / well[1:] / str(f - 1), pixels, "tczyx", mask[:, None])
    rows = product((1, 2), zip(wells, ["DMSO", "DMSO", "drug", "drug"], strict=True))
    (folder / "map.csv").write_text(
        "plate,well,condition\n" + "".join(f"{p},{w},{c}\n" for p, (w, c) in rows)
    )

    model = model_for(shape[1])
    tables = [
        mldcbp.predict_files(model, folder / source, plate_map=folder / "map.csv", **options)
        .drop(columns="file")
        .sort_values("group", kind="stable", ignore_index=True)
        for source, options in (
            ("zarr", {}),
            ("files", {"pattern": PATTERN} if layout == "own" else {}),
        )
    ]
    assert len(tables[0]) == 8 * len(fields) * 3 * shape[0]
    pd.testing.assert_frame_equal(*tables)
    comparisons = [mldcbp.compare_conditions(table, "DMSO") for table in tables]
    pd.testing.assert_frame_equal(*comparisons)
    assert set(comparisons[0]["replicates"]) == {4}


@pytest.fixture
def plates(tmp_path):
    """Two plates with masks for each plane, projections, a brightfield plane and strays."""
    for plate, well, field in product("12", ("B02", "B03"), "12"):
        for plane in range(4):
            stem = tmp_path / "all" / f"plate{plate}/TimePoint_1/ZStep_{plane}/x_{well}_s{field}"
            save(stem.with_name(f"{stem.name}_w1.TIF"), texture("fine", (16, 48), plane))
            save(stem.with_name(f"{stem.name}_w1_mask.tif"), np.roll(LABELS, 16 * plane, 1))
            if plane == 1:
                save(stem.with_name(f"{stem.name}_w2.TIF"))
    save(stem.with_name("shading.tif"))
    return tmp_path / "all"


def test_what_was_understood_is_said_and_the_rest_is_listed(plates):
    listing = mldcbp.list_folder(plates, find_regions=True, group_by_folder=True)
    assert listing.describe() == "2 plates, 4 wells, 2 fields each, 2 channels, 3 planes."
    assert {image.condition for image in listing.images} == {""}
    reasons = pd.Series(listing.passed_over.values()).value_counts()
    assert reasons["projections of stacks"] == 8
    assert reasons["files that fit no field"] == 1
    annotated = listing.images[0].load()
    assert annotated.image.axes == "ZYX"
    assert np.array_equal(
        annotated.image.data[2], [texture("fine", (16, 48), 3), texture("fine", (16, 48))]
    )
    assert annotated.regions.source.max() == 3
    save(plates / "plate1/TimePoint_1/ZStep_2/x_B02_s1_w2.TIF")
    with pytest.raises(ValueError, match="lack plane 3 of time point 1 in channel 2"):
        mldcbp.list_folder(plates, find_regions=True).images[0].read()


def test_a_project_keeps_its_stacks_when_it_is_moved(plates, tmp_path):
    space = mldcbp.workspace(viewer := ViewerModel())
    space.open_folder(plates)
    space.annotate(viewer.layers[0], viewer.layers[2], {1: "a", 2: "b"})
    space.next_image()
    table = space.table()
    assert len(table) == 8 * 3
    space.save_examples(plates / "project")
    later = mldcbp.workspace(viewer := ViewerModel())
    assert not later.open_examples(plates.rename(tmp_path / "moved") / "project")
    pd.testing.assert_frame_equal(later.table(), table)


@pytest.mark.parametrize(
    ("name", "index", "text"),
    [
        ("r02c03f01p01-ch01t01.tiff", "Index.idx.xml", '<ImageResolutionX Unit="m">6.5E-07</'),
        ("x_B03_T0001F001L01A01Z01C01.tif", "a.mrf", 'bts:HorizontalPixelDimension="0.65" '),
        ("B - 3(fld 1 wv UV - DAPI).tif", "a.xdce", '<ObjectiveCalibration pixel_width="0.65"'),
    ],
)
def test_one_channel_has_its_well_and_the_pixel_size_of_the_index(name, index, text, tmp_path):
    save(tmp_path / name)
    (tmp_path / index).write_text(text)
    (image,) = mldcbp.list_folder(tmp_path).images
    assert (image.group, image.read().pixel_size) == ("B03", (0.65, 0.65))
    assert mldcbp.list_folder(tmp_path, pixel_size=2).images[0].read().pixel_size == (2, 2)


def test_colours_and_cycles_are_channels(tmp_path):
    for ending in ("red", "Blue", "green"):
        save(tmp_path / "atlas" / f"a_{ending}.tif")
    (image,) = mldcbp.list_folder(tmp_path / "atlas").images
    assert image.read().channel_names == ("Blue", "green", "red")
    write_plate(store := tmp_path / "plate.zarr", ["B02"], 4, acquisitions=2)
    for number in range(4):
        write_image(store / f"B/02/{number}", np.full((2, 8, 8), number + 1), "cyx")
    images = [
        list(np.asarray(one.read().data)[:, 0, 0]) for one in mldcbp.list_folder(store).images
    ]
    assert images == [[1, 1, 3, 3], [2, 2, 4, 4]]


def test_unexplained_names_are_pointed_out_until_a_pattern_explains_them(tmp_path):
    for kind, number, channel in product(BLURS, range(3), range(2)):
        save(tmp_path / kind / f"cell{number}_ch{channel}.tif", texture(kind, seed=number))
    assert "suggest channels" in run(f"evaluate {tmp_path} --dry-run").stderr
    assert (
        "9 images, 2 channels." in run(f"evaluate {tmp_path} --pattern '_ch(?P<channel>.)'").stderr
    )
    for pattern, cause in (
        ("(", "no regular"),
        ("(?P<dose>.)", "some of the parts"),
        ("(?P<well>§)", "fits no"),
    ):
        with pytest.raises(ValueError, match=cause):
            mldcbp.list_folder(tmp_path, pattern=pattern)


def screen(random, plates, effect=0.0, wells=4):
    rows = []
    for plate in range(plates):
        base = 0.4 + random.normal(0, 0.08)
        for n, name in enumerate(["DMSO"] * 8 + ["hit", f"a{plate}", f"b{plate}"] * wells):
            share = base + random.normal(0, 0.04) + effect * (name == "hit")
            rows.append(("group", f"plate {plate}/B{n + 1:02}", name, "x", share))
    return pd.DataFrame(rows, columns=["level", "group", "condition", "class", "share"])


@pytest.mark.parametrize("wells", [1, 4])
def test_differences_between_plates_are_no_hits(wells):
    random = np.random.default_rng(0)
    screens = (mldcbp.compare_conditions(screen(random, 3, 0, wells), "DMSO") for _ in range(100))
    assert sum((one["p_adjusted"] < 0.05).any() for one in screens) <= 5


def test_plates_cost_no_power_and_need_their_own_controls():
    random = np.random.default_rng(0)
    first, second = (screen(random, 1, 0.1) for _ in range(2))
    second = second[second["condition"] != "hit"].assign(
        group=second["group"].str.replace("0/", "1/")
    )
    alone, beside = (
        mldcbp.compare_conditions(table, "DMSO").set_index("condition").loc["hit"]
        for table in (first, pd.concat([first, second.assign(share=second["share"] + 0.3)]))
    )
    pd.testing.assert_series_equal(alone, beside)
    lacking = pd.concat([first, second.query("condition == 'a0'").assign(condition="c")])
    row = mldcbp.compare_conditions(lacking, "DMSO").iloc[-1]
    assert np.isnan(row["difference"])
    assert "no wells of DMSO" in row["note"]


def test_chunks_of_zeros_are_zeros_unless_every_channel_lacks_them(tmp_path):
    pixels = np.ones((2, 8, 16), "u1")
    pixels[1, :, :8] = pixels[:, :4, 8:] = 0
    zarr.create_array(
        tmp_path / "a.zarr", data=pixels, chunks=(1, 4, 8), dimension_names=list("cyx")
    )
    missing = mldcbp.read_image(tmp_path / "a.zarr", lazy=False).data.mask
    assert np.array_equal(missing, np.broadcast_to(~pixels.any(axis=0), pixels.shape))


def test_cells_with_their_nuclei_and_their_cytoplasm_reach_anndata(tmp_path):
    anndata = pytest.importorskip("anndata")
    image, whole, classes = cells((2, 6))
    nuclei = whole * (np.hypot(*(np.indices(whole.shape) % 32 - 15.5)) < 7)
    pixels = np.stack([image, 50 * (whole > 0) + 100 * (nuclei > 0)]).astype("u1")
    tifffile.imwrite(tmp_path / "a.tif", pixels, imagej=True, metadata={"axes": "CYX"})
    tifffile.imwrite(tmp_path / "a_mask.tif", np.stack([whole, 2 * nuclei], -1)[None])
    names = {
        label: {"fine": "a/b", "coarse": "a_b"}.get(name, name) for label, name in classes.items()
    }
    model = mldcbp.TextureClassifier(channel_axis=0, cytoplasm=3).fit_regions(pixels, nuclei, names)
    model.save(tmp_path / "model")
    run(f"predict {tmp_path / 'model'} {tmp_path / 'a.tif'} -o {tmp_path / 'cells.h5ad'}")
    found = anndata.read_h5ad(tmp_path / "cells.h5ad")
    assert found.obs["area"].tolist() == np.bincount(whole.ravel())[1:].tolist()
    assert found.layers["cytoplasm"][:, 1].tolist() == [50] * 12
    assert len(found.obs.filter(like="probability_").columns) == 3
