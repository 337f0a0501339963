"""What version 0.3.0 stored still gives the results that it gave."""

import json
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from command_line import run
from napari.components import ViewerModel
from stored_jobs import COMMANDS, MAP_COMMAND, STORED, STUDY, model_inputs

import mldcbp
from mldcbp.io.tables import read_table


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STUDY, tmp_path / "study"))


def assert_as_stored(path, name, rtol=0.01):
    """A pixel on a map's border may fall either way, so numbers get some room."""
    stored = read_table(STUDY / "tables" / f"{name}.csv")
    stored = stored.drop(columns="compartments_mm2", errors="ignore")
    found = read_table(path)
    uncorrected = found.filter(like="raw_").rename(columns=lambda name: name.removeprefix("raw_"))
    found = found.assign(**uncorrected)[stored.columns]
    distances = list(stored.filter(like="border_distance"))
    np.testing.assert_allclose(found[distances], stored[distances], atol=1.5)
    found, stored = (table.drop(columns=distances) for table in (found, stored))
    pd.testing.assert_frame_equal(found, stored, rtol=rtol, atol=0.002)


@pytest.mark.parametrize("name", model_inputs(5))
def test_models_of_several_channels_predict_as_they_did(name, tmp_path):
    then = json.loads((STORED / "channels/predictions.json").read_text())[name]
    image, labels, _ = model_inputs(5)[name]
    path = STORED / "channels" / f"{name}-3.mldcbp"
    mldcbp.load_model(path).save(tmp_path / "again")
    for model in map(mldcbp.load_model, (path, tmp_path / "again")):
        probabilities = model.predict_regions(image, labels).filter(like="probability")
        np.testing.assert_allclose(probabilities, then["probabilities"], atol=0.002)
        assert list(model.feature_weights_) == list(then["weights"])
        if "map_areas" in then:
            areas = np.bincount(model.predict_map(image).ravel())
            assert areas.tolist() == pytest.approx(then["map_areas"], abs=20)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_job_gives_its_table_and_summary(study, name):
    run(f"{shlex.join(COMMANDS[name])} -o table.csv --summary summary.csv")
    assert_as_stored("table.csv", name)
    assert_as_stored("summary.csv", f"{name}-summary")


def test_maps_give_their_areas(study):
    run(f"{shlex.join(MAP_COMMAND)} -o maps --areas areas.csv")
    assert_as_stored("areas.csv", "maps")


@pytest.mark.parametrize("name", [*COMMANDS, "maps"])
def test_a_stored_table_gives_its_summary(name, tmp_path):
    classes = read_table(STUDY / "tables" / f"{name}-summary.csv")["class"].unique()
    table = read_table(STUDY / "tables" / f"{name}.csv")
    mldcbp.write_table(mldcbp.summarise(table, classes), tmp_path / "summary.csv")
    assert_as_stored(tmp_path / "summary.csv", f"{name}-summary")


@pytest.mark.parametrize("name", ["project", "project-4"])
def test_a_project_with_everything_in_it_opens_whole(study, name):
    viewer = ViewerModel()
    space = mldcbp.workspace(viewer)
    assert not space.open_examples(f"{name}.mldcbp-examples")
    image = viewer.layers[0]
    space.train(image, space.strokes(image))
    space.train(image, "f objects")
    space.export("table.csv")
    space.export_shares("summary.csv")
    assert_as_stored("table.csv", "project")
    assert_as_stored("summary.csv", "project-summary", rtol=0.03)  # the map is trained anew
    assert space.accuracy().value == 1
    assert set(space.compare_conditions()["reference"]) == {"drug"}
    assert "border_distance_um" in space.table()
    check = space.judge([], None)
    assert check.checked == 8
    assert check.is_current(space.table(), without_border=True)
    assert "#123456" in space.model.colours_


def test_recounted_squares_and_judged_points_come_back(study):
    viewer = ViewerModel()
    space = mldcbp.workspace(viewer)
    assert not space.open_examples("checks-4.mldcbp-examples")
    document = space.project.document
    assert [len(square.cells) for square in document.count_check.squares] == [1, 2, 3]
    assert document.area_check.checked == 6
    answers = [one for some in document.tissue.examples.values() for one in some if one.point]
    assert len(answers) == 2
    assert space.checked_counts()["high"].notna().any()
