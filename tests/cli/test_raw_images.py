"""From folders of raw images to a summary, with no masks."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from command_line import refusal, run
from pandas.testing import assert_frame_equal

import mldcbp
from mldcbp.io.tables import read_table
from mldcbp.layers.samples import CLASSES, make_cells

PREDICT = "predict nuclei.mldcbp plate --group-by-folder -o nuclei.csv --summary summary.csv"
QUICK = "--find-objects --sample 6 --features texture --scales 1,2"


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, array)


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    image, labels, truth = make_cells()
    for name in CLASSES:
        own = np.isin(labels, [label for label in truth if truth[label] == name])
        save(folder / f"kinds/{name}/field.tif", np.where(own, image, 8)[:384])
    run(f"train {folder}/kinds {QUICK} -o {folder}/nuclei.mldcbp")
    save(folder / "plate/treated/whole.tif", make_cells(1)[0])
    save(folder / "plate/control/empty.tif", np.random.default_rng(0).poisson(8, (99, 99)))
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(experiment, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(experiment, tmp_path / "work"))


def counts(file):
    return read_table("summary.csv").query("file == @file")["count"].tolist()


def test_a_model_finds_its_objects_again_and_the_summary_survives_a_resume():
    run(PREDICT)
    truth = list(make_cells(1)[2].values())
    assert counts("treated/whole.tif") == [truth.count(name) for name in CLASSES]
    assert counts("control/empty.tif") == [0, 0, 0]
    assert ">treated (n = 49)<" in Path("summary.svg").read_text("utf-8")

    save(Path("plate/control/cut.tif"), make_cells(2)[0][:200, :200])
    Path("plate/control/broken.tif").write_text("no image")
    run(f"{PREDICT} --resume --without-border", status=1)
    resumed = read_table("summary.csv")
    Path("summary.svg").write_text("retouched")
    assert "summary.svg was edited" in refusal(f"{PREDICT} --resume")
    cut = read_table("nuclei.csv").query("file == 'control/cut.tif'")
    assert 0 < sum(counts("control/cut.tif")) == (~cut["touches_border"]).sum() < len(cut)
    assert counts("control/broken.tif") == []
    run(f"{PREDICT} --overwrite --without-border", status=1)
    assert_frame_equal(read_table("summary.csv"), resumed)


def test_settings_are_estimated_for_a_model_that_has_none():
    model = mldcbp.load_model("nuclei.mldcbp")
    model.object_finder_ = None
    model.save("nuclei.mldcbp", overwrite=True)
    assert "Finding bright objects about 4" in run(f"{PREDICT} --find-objects").stderr
    assert sum(counts("treated/whole.tif")) == 49
    assert "channel 'DAPI'" in refusal(f"{PREDICT} --object-channel DAPI")


def test_a_summary_replaces_nothing_unasked():
    Path("summary.csv").write_text("mine")
    assert "--overwrite" in refusal(f"{PREDICT} --resume")
    assert "its own name" in refusal("predict nuclei.mldcbp plate -o a.csv --summary a.csv")
    assert not Path("nuclei.csv").exists()


def test_the_report_of_found_objects_says_how_they_were_found():
    run(f"evaluate kinds {QUICK} --diameter 45 --per-class 3 --splits 2 --report report.html")
    page = Path("report.html").read_text("utf-8")
    assert "about 45 pixels across" in page and "<h2>Overlay" in page
