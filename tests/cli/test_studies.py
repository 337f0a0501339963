"""From files to the figure: conditions, compartments, and what is handed to other programs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import studies
import tifffile
from command_line import refusal, run

import mldcbp
from mldcbp.io.tables import read_table

#: Cells per mm², with pixels of 0.5 µm.
DENSITIES = {"tumour": 1e6 / 16**2, "stroma": 1e6 / 32**2}


@pytest.fixture(scope="module")
def models():
    return studies.models()


@pytest.fixture(autouse=True)
def study(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models[0].save("cells.mldcbp"), models[1].save("tissue.mldcbp")
    save("slides/a", *studies.slide(1))


def save(stem, image, labels):
    Path(stem).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(f"{stem}.tif", image), tifffile.imwrite(f"{stem}_mask.tif", labels)


def box(left, top, right, bottom, **properties):
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def densities(path="s.csv"):
    rows = read_table(path).query("level == 'all'")
    return rows.groupby("compartment")["per_mm2"].sum().to_dict()


def test_a_slide_gives_its_known_densities_and_distances():
    line = "predict cells.mldcbp slides --within tissue.mldcbp -o c.csv --summary s.csv"
    run(f"{line} --pixel-size 0.5 --distance-to tumour")
    whole = np.mean(list(DENSITIES.values()))
    assert densities() == pytest.approx(DENSITIES | {"": whole}, rel=0.1)
    cells = read_table("c.csv")
    expected = np.where(cells["centroid_column"] < 384, "tumour", "stroma")
    assert (cells["compartment"] == expected).mean() > 0.95
    misses = cells["border_distance_um"] - (cells["centroid_column"] - 384) / 2
    assert misses.abs().median() < 8 and "grainy" in Path("s_compartments.svg").read_text("utf-8")
    assert "--pixel-size" in run(f"{line} --overwrite").stderr
    assert (read_table("s.csv")["per_mm2"] == "").all()
    assert "Choose from tumour, stroma" in refusal(f"{line} --overwrite --distance-to fat")


def test_compartments_and_images_without_cells_still_count():
    image, labels = studies.slide(2)
    save("slides/b", image, labels * (np.arange(768) < 384)), save("slides/c", image, 0 * labels)
    run("predict cells.mldcbp slides --within tissue.mldcbp --pixel-size .5 --summary s.csv")
    found = densities()
    assert found["stroma"] == pytest.approx(DENSITIES["stroma"] / 3, rel=0.1)
    assert found["tumour"] == pytest.approx(DENSITIES["tumour"] * 2 / 3, rel=0.1)


def test_regions_are_compartments_and_an_inner_one_keeps_its_area():
    inner = box(0, 0, 384, 384, classification={"name": "tumour"})
    Path("parts.geojson").write_text(json.dumps([inner, box(0, 0, 768, 384, name="stroma")]))
    run("predict cells.mldcbp slides --within parts.geojson --pixel-size .5 --summary s.csv")
    assert densities() == pytest.approx(DENSITIES | {"": np.mean([*DENSITIES.values()])}, rel=0.01)


def test_qupaths_cells_come_back_as_cells_and_their_parent_is_their_compartment():
    Path("slides/a_mask.tif").unlink()
    identity = "00000000-0000-4000-8000-000000000001"
    cell = box(5, 5, 28, 28, objectType="cell") | {"id": identity}
    cell["nucleusGeometry"] = box(9, 9, 23, 23)["geometry"]
    parent = box(0, 0, 100, 100, objectType="annotation", name="core")
    features = [parent, cell, box(41, 9, 55, 23, objectType="detection")]
    Path("slides/a.geojson").write_text(json.dumps(features))
    run("predict cells.mldcbp slides -o c.csv --export back")
    assert read_table("c.csv")["compartment"].tolist() == ["core", "core"]
    first, second = json.loads(Path("back/a_predicted.geojson").read_text())["features"]
    assert (first["id"], first["properties"]["objectType"]) == (identity, "cell")
    assert "nucleusGeometry" in first and second["properties"]["objectType"] == "detection"
    measured = second["properties"]["measurements"]
    assert measured["probability_grainy"] + measured["probability_smooth"] == pytest.approx(1)

    del parent["properties"]["name"]
    Path("slides/a.geojson").write_text(json.dumps(features))
    run("predict cells.mldcbp slides --pixel-size 0.5 --summary s.csv")
    assert densities() == pytest.approx({"": 2 / 0.05**2})


def test_a_screen_ends_in_differences_a_dot_plot_and_a_plate():
    image, labels = (array[:128, :256] for array in studies.slide())
    for number, well in enumerate(["A01", "A02", "A03", "B01", "B02", "B03"]):
        is_dropped = (labels % 2 == (well < "B")) & (labels % 12 > number % 3 * 2 + 1)
        save(f"plate/{well}_s1", image, labels * ~is_dropped)
    Path("wells.csv").write_text(",1,2,3\nA,DMSO,DMSO,DMSO\nB,$drug$,$drug$,$drug$\n")
    line = "predict cells.mldcbp plate --plate-map wells.csv -o c.csv --summary s.csv --reference"
    assert "The conditions are 'DMSO'; '$drug$'" in refusal(f"{line} water")
    assert not Path("c.csv").exists()
    assert "grainy: $drug$ against DMSO, +" in run(f"{line} DMSO").stderr
    expected = mldcbp.compare_conditions(read_table("c.csv"), reference="DMSO")
    saved = read_table("s_conditions.csv")
    pd.testing.assert_frame_equal(saved[["low", "high"]], expected[["low", "high"]])
    assert saved["low"][0] > 0 and ">$drug$<" in Path("s_conditions.svg").read_text("utf-8")
    assert ">B<" in Path("s_plate.svg").read_text("utf-8")


def test_h5ad_holds_the_means_the_table_and_the_places():
    anndata = pytest.importorskip("anndata")
    run("predict cells.mldcbp slides --within tissue.mldcbp -o cells.h5ad")
    cells, (image, labels) = anndata.read_h5ad("cells.h5ad"), studies.slide(1)
    assert cells.shape == (labels.max(), 1) and cells.obs_names.is_unique
    assert cells.X[4, 0] == pytest.approx(image[labels == 5].mean())
    np.testing.assert_allclose(cells.obsm["spatial"][4], np.argwhere(labels == 5).mean(0)[::-1])
    assert set(cells.obs["compartment"]) == {"tumour", "stroma"}
    assert "--overwrite" in refusal("predict cells.mldcbp slides -o cells.h5ad")
    assert "Leave out --resume" in refusal("predict cells.mldcbp slides -o cells.h5ad --resume")


def test_probabilities_add_up_and_agree_with_the_map():
    run("map tissue.mldcbp slides/a.tif -o map.ome.tif --probabilities --pixel-size 0.5")
    names = "tumour", "stroma"
    shares = np.array([tifffile.imread(f"map_probability_{name}.ome.tif") for name in names])
    np.testing.assert_allclose(shares.sum(axis=0), 1, atol=1e-4)
    assert (shares.argmax(axis=0) + 1 == mldcbp.read_labels("map.ome.tif")).mean() > 0.999
    with tifffile.TiffFile("map.ome.tif") as tiff:
        assert 'PhysicalSizeX="0.5"' in tiff.ome_metadata and tiff.pages[0].colormap[:, 1].any()
    assert mldcbp.read_image("map.ome.tif").class_names == dict(enumerate(names, 1))


def test_qupaths_starred_classes():
    def stroke(left, name):
        return [box(left, y, left + 250, y + 3, classification={"name": name}) for y in (60, 200)]

    area = box(0, 0, 768, 384, classification={"name": "Region*"})
    Path("s.geojson").write_text(json.dumps([area, *stroke(40, "Tumor"), *stroke(450, "Ignore*")]))
    run("train slides/a.tif --scribbles s.geojson -o starred.mldcbp")
    model = mldcbp.load_model("starred.mldcbp")
    assert (set(model.classes_), model.background_) == ({"Tumor", "Ignore*"}, ["Ignore*"])
