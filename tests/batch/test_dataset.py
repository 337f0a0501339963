import gc
import io
import pickle
import shutil
import tarfile
import tempfile
import zipfile

import numpy as np
import pytest
import tifffile

from mldcbp.batch.examples import load_dataset

NAMES = ["actin/s1_2.tif", "actin/S2_10.TIF", "noyau é/s1_1.tiff", "noyau é/s2_1.tif"]
STRAYS = [".DS_Store", "actin/._s1_2.tif", "actin/Thumbs.db", "docs/notes.txt", "overview.png"]


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return [root / name for name in names]


@pytest.fixture
def source(tmp_path):
    """Class folders in a wrapper, as a Mac leaves them."""
    touch(tmp_path / "source", "__MACOSX/hela/actin/a.tif")
    root = tmp_path / "source/hela"
    touch(root, *STRAYS, "actin/s1_2_mask.png")
    for number, path in enumerate(touch(root, *(n.replace("é", "e\u0301") for n in NAMES))):
        tifffile.imwrite(path, np.full((8 + number, 9), number, ["u1", "u2"][number % 2]))
    return root.parent


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.mark.parametrize("form", [None, "zip", "tar", "gztar"])
def test_class_folders_and_their_archives(source, form):
    data = load_dataset(shutil.make_archive(source, form, source) if form else source)
    assert data.names == NAMES
    assert data.counts == {"actin": 2, "noyau é": 2}
    assert [(len(pixels), pixels.max()) for pixels in data.images] == [(8 + n, n) for n in range(4)]
    assert (len(data), data.groups, data.channel_axis) == (4, None, None)


def test_an_archive_is_unpacked_for_as_long_as_it_is_used(source, scratch):
    images = load_dataset(shutil.make_archive(source, "zip", source)).images[2:]
    assert pickle.loads(pickle.dumps(images))[0].max() == 2
    gc.collect()
    assert images[-1].max() == 3
    del images
    assert not list(scratch.iterdir())


def test_nothing_is_unpacked_outside_the_temporary_folder(tmp_path, scratch):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../out.txt"), io.BytesIO())
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../out.txt", "")
    for name in ("a.tar", "a.zip"):
        with pytest.raises(ValueError, match=name):
            load_dataset(tmp_path / name)
    gc.collect()
    assert not list(scratch.iterdir())


def test_an_archive_that_declares_too_much_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a/b.tif", "")
        archive.infolist()[0].file_size = 2**40
    with pytest.raises(ValueError, match="unpacks to at least"):
        load_dataset(tmp_path / "a.zip")


def test_picking_and_sampling(source):
    data = load_dataset(source, group_pattern=r"(?i)s(\d)")
    assert data.groups.tolist() == ["1", "2", "1", "2"]
    assert data.images[[3, 0]].names == [NAMES[3], NAMES[0]]
    assert data.images[data.classes == "actin"].name(1) == NAMES[1]
    sample = data.sample(1, seed=3)
    assert sample.counts == {"actin": 1, "noyau é": 1}
    assert sample.names == data.sample(1, seed=3).names
    assert sample.groups.tolist() == [name.split("/")[1][1] for name in sample.names]
    with pytest.raises(ValueError, match="from 1 to 2"):
        data.sample(3)
    with pytest.raises(ValueError, match=r"actin/S2_10\.TIF"):
        load_dataset(source, group_pattern=r"s\d")


def test_channels_come_last(tmp_path):
    for path in touch(tmp_path, "a/1.tif", "b/1.tif"):
        tifffile.imwrite(path, np.zeros((2, 8, 9), "u1"))
    data = load_dataset(tmp_path, axes="CYX")
    assert (data.channel_axis, data.images[0].shape) == (-1, (8, 9, 2))
    assert data.images.image(1).channels == 2


def test_classes_from_a_table(source, tmp_path):
    table = tmp_path / "classes.csv"
    rows = "file;class;group\nS2_1;NA;m2\nC:\\hela\\actin\\s1_2.tif;007;m1\nnoyau é/s1_1.tiff;x;m1"
    table.write_text(rows, encoding="utf-8")
    data = load_dataset(source, table=table)
    assert data.names == [NAMES[0], NAMES[2], NAMES[3]]
    assert (data.classes.tolist(), data.groups.tolist()) == (["007", "x", "NA"], ["m1", "m1", "m2"])

    touch(source, "hela/actin/s2_1.tif")
    with pytest.raises(ValueError, match="S2_1, which may be"):
        load_dataset(source, table=table)
    table.write_text("file,class\nother/s1_2.tif,a")
    with pytest.raises(FileNotFoundError, match=r"other/s1_2\.tif"):
        load_dataset(source, table=table)


def test_a_flat_folder_has_no_classes(source):
    with pytest.raises(ValueError, match="no class folders"):
        load_dataset(source / "hela/actin")
