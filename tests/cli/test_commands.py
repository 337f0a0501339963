import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from command_line import refusal, run, run_json
from textures import cells, image_set, mosaic, texture

import mldcbp
from mldcbp.classifier.examples import MAX_EXAMPLES
from mldcbp.io.images.writing import write_labels
from mldcbp.io.tables import read_table
from mldcbp.segmentation.finder import ObjectFinder

NUCLEI = "nuclei --regions labels --table classes.csv"


def save(path, array):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, array)


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    images, classes = image_set()
    for n, (image, name) in enumerate(zip(images, classes, strict=True)):
        save(folder / f"cells/{name}/slide{n % 2}_{n}.tif", image)
    mldcbp.TextureClassifier().fit(images, classes).save(folder / "cells.mldcbp")
    rows = ["file,label,class"]
    for n in range(2):
        image, labels, named = cells(grid=(2, 3), seed=n)
        save(folder / f"nuclei/{n}.tif", image)
        save(folder / f"labels/{n}.tif", labels)
        rows += [f"{n}.tif,{label},{name}" for label, name in named.items()]
    (folder / "classes.csv").write_text("\n".join(rows))
    image, _, scribbles = mosaic()
    save(folder / "mosaic.tif", image)
    save(folder / "strokes.tif", scribbles)
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(experiment, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(experiment, tmp_path / "work"))


def loaded_by(line):
    script = (
        "import sys\nfrom mldcbp.cli import app\n"
        "app(sys.argv[1:], standalone_mode=False)\nprint(*sys.modules, file=sys.stderr)"
    )
    command = [sys.executable, "-c", script, *line.split()]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())


def test_help_loads_nothing_heavy_and_work_needs_no_qt():
    assert not loaded_by("train --help") & {"numpy", "numba", "pandas", "sklearn", "dask"}
    assert not loaded_by("train cells -o new.mldcbp") & {"napari", "qtpy", "PyQt6"}


@pytest.mark.parametrize("command", ["features", "train", "evaluate", "predict", "map"])
def test_help_has_examples(command):
    assert f"  mldcbp {command} " in run(f"{command} --help").stdout


def test_version():
    assert run("--version").stdout.startswith("mldcbp 0.")


def test_features_are_the_librarys_histograms():
    run("features mosaic.tif -o whole.csv")
    expected = mldcbp.histogram(tifffile.imread("mosaic.tif"))
    np.testing.assert_array_equal(read_table("whole.csv").filter(like="bin_"), [expected])
    run("features nuclei/0.tif --regions labels --descriptor lbp -o regions.csv")
    expected = mldcbp.region_histograms(*cells(grid=(2, 3))[:2], descriptor="LBP")
    np.testing.assert_array_equal(read_table("regions.csv").filter(like="bin_"), expected)


def test_train_then_predict():
    trained = run_json("train cells -o new.mldcbp --channels 0 --scales 1,2")
    assert trained["examples"] == {"coarse": 4, "fine": 4, "streaked": 4}
    assert trained["score"]["accuracy"] == 1 > trained["score"]["control_accuracy"]
    assert mldcbp.load_model("new.mldcbp").scales == (1, 2)
    header, first, *rest = run("predict new.mldcbp cells").stdout.splitlines()
    assert header.startswith("file,group,annotated,predicted,confidence,unfamiliar,probability_")
    assert first.startswith("coarse/slide0_4.tif,,,coarse,")
    assert len(rest) == 11


def test_too_little_data_still_gives_a_model():
    assert "Too little data" in run("train cells -o new.mldcbp --sample 1").stdout
    assert len(mldcbp.load_model("new.mldcbp").classes_) == 3


@pytest.mark.parametrize(
    ("options", "protocol"),
    [
        ("cells --splits 3", "3 random splits, learning from 6 of 12"),
        ("cells --splits 2 --train-size 9 --reduction pca", "learning from 9 of 12"),
        ("cells --splits 2 --per-class 3 --descriptor LBP", "3 examples per class"),
        ("cells --group-pattern 'slide(.)'", "Each of 2 groups held out whole"),
        (NUCLEI, "Each of 2 images held out whole"),
        (f"{NUCLEI} --splits 2 --per-class 2", "a new image may score lower"),
        (f"{NUCLEI} --splits 2 --sample 2 --train-size 0.5", "3 of 6 examples"),
    ],
)
def test_protocols(options, protocol):
    scores = run_json(f"evaluate {options}")
    assert protocol in scores["protocol"]
    assert scores["accuracy"] > 0.6


def test_the_papers_protocol_on_an_archive_shaped_like_hela():
    for name, kind in {"actin": "streaked", "dna": "fine", "golgia": "coarse"}.items():
        for n in range(22):
            file = f"DNA_{n:03}.TIF" if name == "dna" else f"{name}_{n:03}.tif"
            pixels = texture(kind, (24, 24 + n % 2 * 8), n).astype(np.uint16) * 9
            save(f"download/hela/{name}/{file}", pixels)
    Path("download/hela/dna/Thumbs.db").touch()
    shutil.make_archive("hela", "gztar", "download")
    scores = run_json("evaluate hela.tar.gz --preset paper --sample 20")
    assert "Mean of 100 random splits, learning from 30 of 60 examples." in scores["protocol"]
    assert scores == run_json("evaluate download/hela --preset paper --sample 20")


@pytest.mark.skipif(os.name == "nt", reason="names on Windows cannot hold <, > or :")
def test_names_are_never_markup_and_the_report_shows_the_mistakes():
    name = "[red]<b>:cat:"
    Path("cells/fine").rename(f"cells/{name}")
    save("cells/coarse/<i>misfiled.tif", texture("streaked", seed=9))
    assert name in run("evaluate cells --splits 4 --report report.html").stdout
    page = Path("report.html").read_text(encoding="utf-8")
    assert "[red]&lt;b&gt;:cat:" in page
    assert 'alt="coarse/&lt;i&gt;misfiled.tif"' in page
    assert 'src="data:image/' in page
    assert "<b>" not in page and "<i>" not in page
    assert "[/red]" in refusal("predict cells.mldcbp [/red]")


def test_regions_go_out_as_geojson_and_come_back_as_examples():
    assert "holding out whole images" in run(f"train {NUCLEI} -o a.mldcbp").stdout
    rows = run_json(f"predict a.mldcbp {NUCLEI} --export qupath")["rows"]
    assert [row["predicted"] for row in rows] == [row["annotated"] for row in rows]
    Path("qupath/1_predicted.geojson").unlink()
    again = run_json("train nuclei --regions qupath -o b.mldcbp")
    assert again["examples"] == {"coarse": 2, "fine": 2, "streaked": 2}
    assert "Left out 1 image" in again["notes"][0]


def test_masks_take_the_class_of_their_folder():
    save("mask.tif", np.pad(np.ones((40, 40), np.uint8), 4))
    trained = run_json("train cells --regions mask.tif -o new.mldcbp")
    assert trained["examples"] == {"coarse": 4, "fine": 4, "streaked": 4}


def test_a_table_names_regions_by_plane():
    image, labels, _ = cells(grid=(1, 3))
    tifffile.imwrite("stack.tif", np.stack([image] * 2), imagej=True, metadata={"axes": "TYX"})
    save("flat.tif", labels)
    Path("some.csv").write_text("file,plane,label,class\nstack,1,2,b\nstack,,1,a\n")
    options = "stack.tif --regions flat.tif --table some.csv"
    assert run_json(f"train {options} -o new.mldcbp")["examples"] == {"a": 2, "b": 1}
    rows = run_json(f"predict new.mldcbp {options}")["rows"]
    assert [row["annotated"] for row in rows] == ["a", "", "", "a", "b", ""]


@pytest.mark.parametrize("suffix", [".tif", ".zarr"])
def test_strokes_to_map(suffix):
    image, truth, scribbles = mosaic()
    write_labels(scribbles, "named.tif", class_names={1: "z", 2: "y", 3: "x"})
    trained = run_json("train mosaic.tif --scribbles named.tif --window 24 -o map.mldcbp")
    assert "whole strokes" in trained["score"]["protocol"]
    areas = run_json(f"map map.mldcbp mosaic.tif -o out{suffix} --confidence --pixel-size 2")[
        "rows"
    ]
    labels, confidence = mldcbp.load_model("map.mldcbp").predict_map(image, return_confidence=True)
    assert (labels == truth).mean() > 0.9
    np.testing.assert_array_equal(mldcbp.read_labels(f"out{suffix}"), labels)
    saved = mldcbp.read_image(f"out_confidence{suffix}")
    np.testing.assert_allclose(saved.data, confidence, atol=1e-5)
    assert {row["class"]: row["area_um2"] for row in areas} == {
        name: 4 * (labels == value).sum() for value, name in enumerate("zyx", 1)
    }


def test_a_folder_of_maps():
    run("train mosaic.tif --scribbles strokes.tif -o map.mldcbp")
    line = "map map.mldcbp nuclei -o nuclei/maps --areas areas.csv"
    assert "0_map.tif and 1 more." in run(line).stderr
    assert sorted(p.name for p in Path("nuclei/maps").iterdir()) == ["0_map.tif", "1_map.tif"]
    assert read_table("areas.csv")["class"].tolist() == [1, 2, 3] * 2
    summary = run_json(f"{line} --resume")
    assert (summary["done"], summary["done_before"]) == (0, 2)


def test_images_without_objects_are_counted():
    run(f"train {NUCLEI} -o nuclei.mldcbp")
    save("labels/1.tif", np.zeros_like(tifffile.imread("labels/1.tif")))
    result = run("predict nuclei.mldcbp nuclei --regions labels -o out.csv")
    assert "Images without any objects: 1 of 2." in result.stderr


def test_an_option_of_the_finder_is_pointed_to_it():
    with pytest.raises(TypeError, match=r"finder=ObjectFinder\(segmenter="):
        mldcbp.predict_files(mldcbp.load_model("cells.mldcbp"), "cells", segmenter="watershed")


def test_a_failed_file_fails_the_command_but_not_the_batch():
    tifffile.imwrite("cells/stack.tif", np.zeros((5, 48, 48), np.uint8))
    result = run("predict cells.mldcbp cells -o out.csv", status=1)
    assert "Failed: stack.tif has the shape" in result.stderr
    assert "--axes" in result.stderr
    assert "12 done, 1 failed" in result.stderr
    assert len(read_table("out.csv")) == 13


def test_a_dry_run_accounts_for_every_file_and_writes_nothing():
    Path("nuclei/notes.txt").touch()
    files = run_json(f"train {NUCLEI} -o new.mldcbp --dry-run")["files"]
    assert [(row["file"], row["role"]) for row in files] == [
        *(("0.tif", "image"), ("1.tif", "image")),
        *(("../labels/0.tif", "regions"), ("../labels/1.tif", "regions")),
        ("notes.txt", "passed over"),
    ]
    assert "1.tif,image" in run("predict cells.mldcbp nuclei -o out.csv --dry-run").stdout
    assert not [*Path().glob("new*"), *Path().glob("*out.csv*")]
    assert (
        "Passed over files of other kinds: notes.txt." in run("predict cells.mldcbp nuclei").stderr
    )


def test_a_model_does_the_job_that_it_was_trained_for():
    score = run_json(f"train {NUCLEI} -o a.mldcbp --features texture")["score"]["accuracy"]
    model = mldcbp.load_model("a.mldcbp")
    assert model.provenance_["score"] == score
    Path("labels").rename("aside")
    assert "--whole-images" in refusal("predict a.mldcbp nuclei")
    assert len(run_json("predict a.mldcbp nuclei --whole-images")["rows"]) == 2
    model.object_finder_ = ObjectFinder(28)
    model.save("finding.mldcbp")
    found = run_json("predict finding.mldcbp nuclei/0.tif")["rows"]
    assert len(found) > 1 and all(row["area"] for row in found)
    Path("aside").rename("nuclei/masks")
    save("nuclei/masks/1.tif", 255 * (cells(grid=(2, 3))[1] > 0).astype(np.uint8))
    rows = run_json("predict a.mldcbp nuclei --measures")["rows"]
    assert [row["predicted"] for row in rows] == ["fine", "coarse", "streaked"] * 4
    assert rows[0]["solidity"] > 0.9
    save("nuclei/masks/1.tif", (cells(grid=(2, 3))[1] > 0).astype(np.uint8))
    assert "6 pieces" in run_json("predict a.mldcbp nuclei")["rows"][-1]["note"]
    run("train mosaic.tif --scribbles strokes.tif -o map.mldcbp")
    assert "mldcbp map" in refusal("predict map.mldcbp cells")


def test_channels_are_matched_by_the_names_that_they_are_given():
    def stack(path, kinds, names, seed):
        pixels = np.stack([texture(kind, seed=seed) for kind in kinds])
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, pixels, metadata={"axes": "CYX", "Channel": {"Name": names}})

    for n in range(2):
        stack(f"two/a/{n}.ome.tif", ["fine", "coarse"], ["DAPI", "GFP"], n)
        stack(f"two/b/{n}.ome.tif", ["coarse", "fine"], ["DAPI", "GFP"], n)
    stack("new.ome.tif", ["coarse", "fine"], ["488", "405"], 7)
    run("train two -o two.mldcbp")
    assert "--channel-names" in run("predict two.mldcbp new.ome.tif", status=1).stderr
    (row,) = run_json("predict two.mldcbp new.ome.tif --channel-names GFP,DAPI")["rows"]
    assert row["predicted"] == "a"


@pytest.mark.parametrize(
    ("axes", "option", "rows"), [("ZYX", "", 3), ("ZYX", "--by-plane", 6), ("TYX", "--tracks", 6)]
)
def test_objects_in_depth_and_time(axes, option, rows):
    images = np.stack([cells(grid=(1, 3), seed=n)[0] for n in range(2)])
    tifffile.imwrite("stack.tif", images, imagej=True, metadata={"axes": axes})
    save("flat.tif", cells(grid=(1, 3))[1])
    found = run_json(f"predict cells.mldcbp stack.tif --regions flat.tif {option}")["rows"]
    assert len(found) == rows
    assert len({row["confidence"] for row in found}) == (6 if option == "--by-plane" else 3)


def test_output_survives_a_windows_code_page():
    command = [sys.executable, "-m", "mldcbp.cli", "train", "--help"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "γ" in subprocess.check_output(command, env=environment, encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("train nowhere -o cells.mldcbp", "with --overwrite"),
        ("train cells -o nowhere/new.mldcbp", "Create it first"),
        ("train cells -o labels --overwrite", "is a folder"),
        ("train cells -o new --channels red", "Choose from channel 1"),
        ("train cells -o new --preset best", "Choose from"),
        ("train cells -o new --preset paper --orientation", "--preset default"),
        ("train cells -o new --sample 5", "from 1 to 4"),
        ("train cells -o new --window 20", "--scribbles"),
        ("train mosaic.tif -o new --scribbles strokes.tif --sample 2", "takes no"),
        ("train nuclei -o new --regions labels", "No region has a class"),
        ("evaluate nowhere --report classes.csv", "with --overwrite"),
        ("evaluate cells --per-class 4", "every class needs more"),
        ("evaluate cells --train-size 1.5", "share below 1"),
        ("evaluate cells --group-pattern slide. --per-class 2", "held out whole"),
        ("predict classes.csv cells", "not an MLD-CBP model"),
        ("predict cells.mldcbp cells -o cells.mldcbp --overwrite", "is the model"),
        (f"train {NUCLEI} -o classes.csv --overwrite", "is an input"),
        ("predict cells.mldcbp cells --resume", "--output"),
        ("predict cells.mldcbp cells --export out", "Only regions"),
        ("predict cells.mldcbp cells --pixel-size -1", "positive number"),
        ("map cells.mldcbp mosaic.tif -o out.png", ".tif or .zarr"),
        ("map cells.mldcbp mosaic.tif -o strokes.tif", "with --overwrite"),
        ("map cells.mldcbp mosaic.tif -o mosaic.tif --overwrite", "its own name"),
        (f"predict cells.mldcbp {NUCLEI} --export mosaic.tif", "Name a folder"),
        ("map cells.mldcbp cells -o out.tif", "Name a folder"),
        ("features cells --descriptor none", "Choose from"),
    ],
)
def test_refusals_name_the_cure(line, cure):
    assert cure in refusal(line)


def test_a_listed_region_must_exist():
    Path("classes.csv").write_text("file,label,class\n0.tif,1,a\n0.tif,77,b\n")
    assert "0.tif: There is no region [77]" in refusal(f"train {NUCLEI} -o new")


def test_too_many_examples_are_refused_before_any_is_measured():
    for n in range(MAX_EXAMPLES):
        Path(f"cells/streaked/unreadable{n}.tif").touch()
    assert "limit is 5,000. Use a sample of each class, with --sample" in refusal("evaluate cells")
    rows = (f"0.tif,{n},{n % 2}" for n in range(1, MAX_EXAMPLES + 2))
    Path("classes.csv").write_text("\n".join(["file,label,class", *rows]))
    assert "limit is 5,000" in refusal(f"train {NUCLEI} -o new")
