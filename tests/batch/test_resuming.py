"""Whenever a batch is stopped, and whatever changes meanwhile, resuming equals a fresh run."""

import errno
import os
import random
import shutil
import sys
from itertools import count
from pathlib import Path

import pytest
import tifffile
from textures import cells

from mldcbp import TextureClassifier, predict_files
from mldcbp.batch import runs
from mldcbp.batch.predict import prediction_batch

OPTIONS = {"regions": "masks", "table": "classes.csv", "output": "out.csv", "export": "out"}


@pytest.fixture(scope="module")
def model():
    return TextureClassifier(features=["texture"]).fit_regions(*cells())


def save(number, seed, first_label=1):
    image, labels, _ = cells(grid=(1, 2), seed=seed)
    tifffile.imwrite(f"images/{number}.tif", image)
    tifffile.imwrite(f"masks/{number}.tif", labels * first_label)


@pytest.fixture(autouse=True)
def plate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir(), Path("masks").mkdir()
    for number in range(4):
        save(number, number)
    Path("classes.csv").write_text("file,class\n0,old\n")


def killed(work, moment):
    """Die, with no cleaning up, at the given opening or renaming of a file. True if that came."""
    if not (child := os.fork()):
        steps = count()

        def die(event, arguments):
            if event in {"open", "os.rename", "os.truncate"} and next(steps) == moment:
                os._exit(9)

        runs._SECONDS_UNSAVED = 0
        sys.addaudithook(die)
        try:
            work()
        except BaseException:
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in {0, 9}
    return status == 9


def change_something(chance):
    number, seed = chance.randrange(1, 6), chance.randrange(1000)
    match chance.randrange(5):
        case 0:
            save(number, seed)
        case 1:
            save(number, number, first_label=seed + 1)
        case 2:
            Path(f"images/{number}.tif").unlink(missing_ok=True)
        case 3:
            Path("classes.csv").write_text(f"file,class\n0,c{seed}\n")
        case 4:
            Path(f"images/{number}.tif").write_bytes(b"damaged")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("seed", range(int(os.environ.get("MLDCBP_TEST_SEEDS", "3"))))
def test_killed_at_random_moments_with_inputs_changed_in_between(model, seed):
    chance, kills = random.Random(seed), 0
    predict_files(model, "images/0.tif", **OPTIONS | {"output": "warm.csv", "export": "warm"})
    for _ in range(6):
        kills += killed(
            lambda: predict_files(model, "images", resume=True, **OPTIONS), chance.randrange(80)
        )
        change_something(chance)
    assert kills
    predict_files(model, "images", resume=True, **OPTIONS)
    predict_files(model, "images", **OPTIONS | {"output": "fresh.csv", "export": "fresh"})
    assert Path("out.csv").read_bytes() == Path("fresh.csv").read_bytes()
    for path in Path("fresh").iterdir():
        assert Path("out", path.name).read_bytes() == path.read_bytes()


def test_only_what_has_changed_is_done_again(model):
    def redone(**changes):
        batch = prediction_batch(model, "images", resume=True, **OPTIONS | changes)
        return [result.file for result in batch.run()]

    assert len(redone()) == 4
    assert redone() == []
    before = Path("images/1.tif").stat()
    save(1, seed=9)
    os.utime("images/1.tif", ns=(before.st_atime_ns, before.st_mtime_ns))
    Path("out/2_predicted.geojson").unlink()
    Path("classes.csv").write_text("file,class\n0,new\n")
    assert redone() == ["0.tif", "1.tif", "2.tif"]
    assert len(redone(export_format="tif")) == len(list(Path("out").glob("*.tif"))) == 4


def test_nothing_of_the_users_is_replaced(model):
    predict_files(model, "images", **OPTIONS)
    edited = Path("out/1_predicted.geojson")
    edited.write_text("mine")
    predict_files(model, "images", resume=True, **OPTIONS)
    save(1, seed=9)
    with pytest.raises(FileExistsError, match=r"1_predicted\.geojson was edited"):
        predict_files(model, "images", resume=True, **OPTIONS)
    assert edited.read_text() == "mine"
    edited.unlink()
    with Path("out.csv").open("a") as table:
        table.write("my own row\n")
    with pytest.raises(ValueError, match=r"out\.csv has been edited"):
        predict_files(model, "images", resume=True, **OPTIONS)
    assert Path("out.csv").read_text("utf-8").endswith("my own row\n")


def test_the_old_table_stays_until_the_new_one_is_whole(model):
    predict_files(model, "images", **OPTIONS)
    old = Path("out.csv").read_bytes()
    save(0, seed=9)

    def stop(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        predict_files(model, "images", overwrite=True, progress=stop, **OPTIONS)
    assert Path("out.csv").read_bytes() == old
    assert len(list(prediction_batch(model, "images", resume=True, **OPTIONS).run())) == 2
    assert Path("out.csv").read_bytes() != old


@pytest.mark.parametrize("export", [None, "out"])
def test_a_full_disk_is_named_and_loses_nothing(model, monkeypatch, export):
    options = OPTIONS | {"export": export}
    expected = predict_files(model, "images", **options)
    old = Path("out.csv").read_bytes()

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="the disk is full"):
            predict_files(model, "images", overwrite=True, **options)
    assert Path("out.csv").read_bytes() == old
    assert predict_files(model, "images", resume=True, **options).equals(expected)


def test_a_second_run_on_one_table_is_refused(model):
    def start_another(done, total):
        with pytest.raises(BlockingIOError, match="Another run"):
            predict_files(model, "images", resume=True, **OPTIONS)

    assert len(predict_files(model, "images", progress=start_another, **OPTIONS)) == 8


def test_an_archive_is_resumed_although_it_is_unpacked_anew(model):
    shutil.copytree("masks", "images/masks")
    archive = shutil.make_archive("plate", "zip", "images")
    assert len(predict_files(model, archive, output="out.csv")) == 8
    assert not list(prediction_batch(model, archive, output="out.csv", resume=True).run())
