"""Files of several images, and images in several files."""

import shutil
import sys

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from ome_zarr_files import write_ome_zarr

from mldcbp.io.images.reading import list_labels, list_series, read_image

PIXELS = np.random.default_rng(0).integers(0, 255, (3, 2, 20, 30)).astype(np.uint8)


def ome(content, own=None):
    uuid = f' UUID="urn:uuid:{own}"' if own else ""
    return f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"{uuid}>{content}</OME>'


def described(position, place):
    """A position of two channels, each of which lies at `place(channel)`: a file and a page."""
    parts = "".join(
        f'<TiffData FirstC="{channel}" IFD="{page}" PlaneCount="1">'
        f'<UUID FileName="{name}.ome.tif">urn:uuid:{name}</UUID></TiffData>'
        for channel, (name, page) in enumerate(map(place, range(2)))
    )
    return (
        f'<Image ID="Image:{position}"><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="30" '
        f'SizeY="20" SizeC="2" SizeZ="1" SizeT="1" PhysicalSizeX="{position + 1}" '
        f'PhysicalSizeY="1"><Channel Name="a"/><Channel Name="b"/>{parts}</Pixels></Image>'
    )


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("kind", ["by id", "by name", "companion"])
def test_each_file_gives_its_own_position_even_alone(tmp_path, kind, lazy):
    xml = "".join(described(n, lambda channel, n=n: (f"p{n}", channel)) for n in range(3))
    (tmp_path / "alone").mkdir()
    if kind == "companion":
        for folder in (tmp_path, tmp_path / "alone"):
            (folder / "all.companion.ome").write_text(ome(xml, "all"))
        xml = '<BinaryOnly MetadataFile="all.companion.ome" UUID="urn:uuid:all"/>'
    paths = [tmp_path / f"p{n}.ome.tif" for n in range(3)]
    for n, path in enumerate(paths):
        description = ome(xml, None if kind == "by name" else f"p{n}")
        tifffile.imwrite(path, PIXELS[n], description=description, metadata=None)
    copy = shutil.copy(paths[2], tmp_path / "alone" / ("" if kind == "by name" else "renamed.tif"))
    for n, path in [*enumerate(paths), (2, copy)]:
        assert list_series(path) == [""]
        file = read_image(path, lazy=lazy)
        assert (file.axes, file.pixel_size, file.channel_names) == ("CYX", (1, n + 1), ("a", "b"))
        assert_array_equal(np.asarray(file.data), PIXELS[n])


def test_a_file_that_knows_itself_by_name_opens_when_renamed(tmp_path):
    xml = ome(described(0, lambda channel: ("old", channel)))
    tifffile.imwrite(tmp_path / "new.tif", PIXELS[0], description=xml, metadata=None)
    assert_array_equal(read_image(tmp_path / "new.tif").image.data, PIXELS[0])


def test_an_image_with_a_file_for_each_channel_is_listed_once(tmp_path):
    xml = described(0, lambda channel: (f"c{channel}", 0))
    paths = [tmp_path / f"c{n}.ome.tif" for n in range(2)]
    for n, path in enumerate(paths):
        tifffile.imwrite(path, PIXELS[0, n], description=ome(xml, f"c{n}"), metadata=None)
    assert [list_series(path) for path in paths] == [[""], []]
    assert_array_equal(read_image(paths[1], lazy=True).data.compute(), PIXELS[0])
    paths[0].unlink()
    assert list_series(paths[1]) == [""]
    with pytest.raises(ValueError, match=r"goes on in c0\.ome\.tif"):
        read_image(paths[1])


def test_unlike_series_are_read_by_name(tmp_path):
    path, parts = tmp_path / "a.ome.tif", [PIXELS[0, 0], PIXELS[1, 0, :7, :7]]
    with tifffile.TiffWriter(path) as writer:
        for part in parts:
            writer.write(part, metadata={"Name": "field"})
    assert list_series(path) == ["field 1", "field 2"]
    for name, part in zip(list_series(path), parts, strict=True):
        assert_array_equal(read_image(path, series=name).data, part)
    for series in (None, "field 3"):
        with pytest.raises(ValueError, match=r'holds 2 images.*series="field 1"'):
            read_image(path, series=series)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("metadata", [None, {}])
def test_a_thumbnail_is_passed_over(tmp_path, step, metadata):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for page in [PIXELS[0, 0], np.zeros((6, 9, 3), np.uint8)][::step]:
            writer.write(page, metadata=metadata)
    assert list_series(tmp_path / "a.tif") == [""]
    assert_array_equal(read_image(tmp_path / "a.tif").data, PIXELS[0, 0])


def test_a_plate_is_its_fields(tmp_path):
    path, fields = tmp_path / "plate.zarr", ["A/2/0", "A/10/0", "B/1/0"]
    for field, pixels in zip(fields, PIXELS, strict=True):
        write_ome_zarr(zarr.open_group(path).require_group(field), pixels, "cyx")
    write_ome_zarr(zarr.open_group(path).require_group("B/1/0/labels/cells"), PIXELS[0, 0], "yx")
    assert list_series(path) == fields
    assert_array_equal(read_image(path, series="A/10/0", lazy=False).data, PIXELS[1])
    assert [list_labels(path, field) for field in fields[1:]] == [[], [path / "B/1/0/labels/cells"]]


@pytest.mark.parametrize("name", ["a.czi", "a.ND2", "a.lif", "a.vsi"])
def test_without_the_extra_the_message_says_what_to_install(tmp_path, monkeypatch, name):
    for library in ("slideio", "nd2", "liffile", "pylibCZIrw.czi"):
        monkeypatch.setitem(sys.modules, library, None)
    (tmp_path / name).write_bytes(b"II*\0")
    assert list_series(tmp_path / name) == [""]
    with pytest.raises(ValueError, match=r"pip install .napari-mldcbp\[formats\]"):
        read_image(tmp_path / name)


def test_the_preview_in_a_vsi_is_not_taken_for_its_image(tmp_path):
    pytest.importorskip("slideio")
    tifffile.imwrite(tmp_path / "a.vsi", PIXELS[0, 0])
    with pytest.raises(ValueError, match="lacks its folder _a_"):
        read_image(tmp_path / "a.vsi")
