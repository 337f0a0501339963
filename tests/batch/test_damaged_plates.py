"""Whatever happens to one image, it is named, and the others' rows are those of a clean run."""

import errno
import os
import random
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
import zarr
from command_line import refusal, run
from napari.components import ViewerModel
from ome_zarr_files import write_ome_zarr
from textures import cells

from mldcbp import TextureClassifier, list_folder, predict_files, workspace
from mldcbp.batch import engine

WELLS = "B/2", "B/3", "C/2"


@pytest.fixture(scope="module")
def model():
    return TextureClassifier(features=["texture"]).fit_regions(*cells())


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_field(group, seed, version, labels=("nuclei",), step=1):
    image, objects, _ = cells(grid=(1, 3), seed=seed)
    write_ome_zarr(group, image, "yx", version=version, scale=[500, 500])
    listed = {"labels": list(labels)}
    group.require_group("labels").attrs.update(listed if version == "0.4" else {"ome": listed})
    for number, name in enumerate(labels):
        own = (objects * (objects > number))[::step, ::step]
        write_ome_zarr(
            group.require_group(f"labels/{name}"),
            own,
            "yx",
            version=version,
            scale=[500 * step] * 2,
        )


def zarr_plate(version="0.5", **options):
    """Returns the name of each field, with the folder that holds it."""

    def describe(group, ome):
        group.attrs.update(ome if version == "0.4" else {"ome": ome})

    plate = zarr.open_group("plate/p.zarr", mode="w", zarr_format=2 if version == "0.4" else 3)
    describe(plate, {"plate": {"wells": [{"path": well} for well in WELLS]}})
    for seed, well in enumerate(WELLS):
        describe(plate.require_group(well), {"well": {"images": [{"path": "0"}]}})
        write_field(plate.require_group(f"{well}/0"), seed, version, **options)
    return {f"p.zarr [{well}/0]": Path("plate/p.zarr", well) for well in WELLS}


def tiff_plate():
    for seed, well in enumerate("ABC"):
        image, labels, _ = cells(grid=(1, 3), seed=seed)
        Path("plate", well).mkdir(parents=True)
        tifffile.imwrite(f"plate/{well}/f.ome.tif", image, compression="zlib")
        iio.imwrite(f"plate/{well}/f.ome_cp_masks.png", labels.astype(np.uint16))
    return {f"{well}/f.ome.tif": Path("plate", well) for well in "ABC"}


def harm(chance, folder, *, is_listed):
    parts = sorted(folder.rglob("*")) + [folder] * (is_listed or "p.zarr" in folder.parts)
    part = chance.choice(parts)
    how = chance.choice(["remove", "cut", "replace"]) if part.is_file() else "remove"
    # Without its file, a TIFF that was never listed leaves no trace.
    if how == "remove" and (is_listed or part.name != "f.ome.tif"):
        shutil.rmtree(part) if part.is_dir() else part.unlink()
    elif how == "cut":
        part.write_bytes(part.read_bytes()[: part.stat().st_size // 2])
    else:
        part.write_bytes(chance.randbytes(part.stat().st_size))
    return part, how


@pytest.mark.parametrize("seed", range(int(os.environ.get("MLDCBP_TEST_SEEDS", "24"))))
def test_one_part_of_a_plate_is_harmed_before_or_during_a_run(model, seed):
    chance = random.Random(seed)
    fields = chance.choice([tiff_plate, zarr_plate, lambda: zarr_plate("0.4")])()
    clean = predict_files(model, "plate")
    victim, harmed = chance.choice(sorted(fields)), []
    moment = chance.choice([None, 0, list(fields).index(victim)])

    def progress(done, total):
        if done == moment and not harmed:
            with suppress(OSError):  # Windows protects a file that is being read
                harmed.append(harm(chance, fields[victim], is_listed=True))

    if moment is None:
        harmed.append(harm(chance, fields[victim], is_listed=False))
    table = predict_files(model, "plate", progress=progress)
    rows, clean_rows = (
        {
            name: own.to_csv(index=False, columns=["label", "predicted", "confidence"])
            for name, own in t.groupby("file")
        }
        for t in (table, clean)
    )
    assert rows.keys() == clean_rows.keys(), harmed
    assert all(rows[name] == clean_rows[name] for name in fields if name != victim), harmed
    own = table[table["file"] == victim]
    is_reported = own["predicted"].isna().all() and (own["note"] != "").all()
    assert is_reported or rows[victim] == clean_rows[victim], harmed


def test_any_error_fails_one_image_and_only_the_callers_own_stops_the_run(model, monkeypatch):
    tiff_plate()
    model.save("m.mldcbp")
    load = engine.ImageJob.load
    monkeypatch.setattr(
        engine.ImageJob, "load", lambda job: {}[0] if job.source.name[0] == "B" else load(job)
    )
    assert (
        "Failed: B/f.ome.tif: KeyError(0)"
        in run("predict m.mldcbp plate -o t.csv", status=1).stderr
    )
    steps = []

    def stop(*step):
        steps.append(step)
        if len(steps) > 1:
            raise ValueError("stopped within an image")

    with pytest.raises(ValueError, match="stopped within an image"):
        predict_files(model, "plate/A", progress=stop)


def test_label_images_are_chosen_by_name_and_may_be_coarser_or_zipped(model):
    zarr_plate(labels=("nuclei", "cells"), step=2)
    model.save("m.mldcbp")
    message = refusal("predict m.mldcbp plate")
    assert "cells and nuclei" in message and "--regions labels/cells" in message
    assert predict_files(model, "plate", regions="labels/nuclei")["predicted"].count() == 9
    table = predict_files(model, "plate", regions="plate/p.zarr/B/2/0/labels/cells")
    assert table["label"].tolist() == [2, 3] * 3
    shutil.make_archive("p.zarr", "zip", "plate/p.zarr")
    assert predict_files(model, "p.zarr.zip", regions="labels/cells").equals(table)


def test_each_pair_of_brackets_is_part_of_the_group():
    tiff_plate()
    images = list_folder("plate", group_pattern=r"((A|B)|C)/(f)(x)?").images
    assert [image.group for image in images] == ["A/f", "B/f", "C/f"]


@pytest.mark.skipif(os.name == "nt", reason="uses fcntl and SIGTERM")
def test_a_disk_without_locks_gets_its_table_and_sigterm_leaves_no_draft(model, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    tiff_plate()
    model.save("m.mldcbp")
    monkeypatch.setattr("fcntl.flock", no_locks)
    run("predict m.mldcbp plate -o t.csv")
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    run("predict m.mldcbp plate -o u.csv --export out", status=128 + signal.SIGTERM)
    assert not list(Path().rglob(".mldcbp-*"))


def test_resuming_notices_a_change_in_the_second_file_of_an_image():
    def write(number, seed):
        planes = "".join(
            f'<TiffData FirstC="{n}"><UUID FileName="c{n}.ome.tif">urn:uuid:{n}</UUID></TiffData>'
            for n in range(2)
        )
        xml = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{number}">'
            '<Image ID="Image:0"><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="32" SizeY="32" '
            f'SizeC="2" SizeZ="1" SizeT="1">{planes}</Pixels></Image></OME>'
        )
        pixels = np.random.default_rng(seed).integers(255, size=(32, 32), dtype=np.uint8)
        tifffile.imwrite(f"images/c{number}.ome.tif", pixels, description=xml, metadata=None)

    Path("images").mkdir()
    write(0, 0), write(1, 1)
    run("features images -o t.csv")
    write(1, 2)
    run("features images -o t.csv --resume")
    run("features images -o fresh.csv")
    assert Path("t.csv").read_text() == Path("fresh.csv").read_text()


def test_the_viewer_steps_past_a_damaged_field_and_an_absent_well_is_called_so(model):
    zarr_plate()
    Path("plate/p.zarr/B/3/0/s0/c/0/0").write_bytes(b"cut")
    viewer = ViewerModel()
    space = workspace(viewer)
    space.open_folder("plate")
    assert "B/3/0" in space.next_image()
    assert [layer.name for layer in viewer.layers] == ["p C/2/0", "p C/2/0 objects"]
    shutil.rmtree("plate/p.zarr/B/3")
    table = predict_files(model, "plate", group_by_folder=True)
    assert "listed in its store, but is not there" in table["note"].iloc[-1]
    assert (set(table["group"]), set(table["condition"])) == ({"p/B2", "p/B3", "p/C2"}, {""})
