import os
import pickle
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import PIL.Image
import psutil
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from ome_zarr_files import write_ome_zarr

from mldcbp.core.image import as_image
from mldcbp.io.images.reading import is_image_file, read_image, read_labels
from mldcbp.io.images.stored import AmbiguousAxesError

lazy_or_not = pytest.mark.parametrize("lazy", [False, True])


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape).astype(dtype)


@pytest.fixture
def tif(tmp_path):
    return tmp_path / "image.tif"


@lazy_or_not
@pytest.mark.parametrize(
    ("axes", "shape", "options"),
    [
        ("YX", (40, 50), {"byteorder": ">"}),
        ("YX", (40, 50), {"compression": "lzw", "predictor": True, "rowsperstrip": 7}),
        ("YX", (40, 50), {"tile": (16, 32)}),
        ("TZCYX", (2, 3, 4, 40, 50), {"imagej": True}),
        ("ZYX", (5, 40, 50), {"imagej": True, "truncate": True, "byteorder": ">"}),
        ("CZYX", (3, 2, 40, 50), {"ome": True, "compression": "zlib"}),
        ("ZYX", (5, 40, 50), {"volumetric": True, "tile": (2, 16, 16)}),
        ("TYXS", (2, 40, 50, 3), {"photometric": "rgb", "compression": "zlib"}),
    ],
)
def test_tiff_pixels_and_axes(tif, axes, shape, options, lazy):
    pixels = noise(*shape, dtype=np.uint16)
    tifffile.imwrite(tif, pixels, metadata={"axes": axes}, **options)
    file = read_image(tif, lazy=lazy, axes="RZTCYX")  # which fits none of them
    assert file.axes == axes
    assert file.data.dtype == np.uint16
    data = pickle.loads(pickle.dumps(file.data))
    assert_array_equal(np.asarray(data), pixels)
    for index in [np.s_[..., 3:39:5, 1], np.s_[-1, ..., ::-2], np.s_[..., 9:9, :]]:
        assert_array_equal(np.asarray(data[index]), pixels[index])


def test_given_axes_override_those_of_the_file(tif):
    tifffile.imwrite(tif, noise(2, 20, 30), imagej=True, metadata={"axes": "ZYX"})
    assert read_image(tif, axes="CYX").image.channels == 2
    tifffile.imwrite(tif, noise(20, 30, 3), photometric="rgb")
    assert read_image(tif, axes="CYX").axes == "YXS"


@lazy_or_not
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_planar_rgb_ends_in_samples(tif, lazy, compression):
    pixels = noise(3, 20, 30)
    tifffile.imwrite(tif, pixels, photometric="rgb", planarconfig=2, compression=compression)
    file = read_image(tif, lazy=lazy)
    assert (file.axes, file.rgb, file.channel_axis) == ("YXS", True, 2)
    assert_array_equal(np.asarray(file.image.data), pixels)
    assert read_image(tif, axes="ZYX").axes == "ZYX"
    assert_array_equal(np.asarray(read_labels(tif, lazy=lazy)), pixels)


@lazy_or_not
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"metadata": {"axes": "YXS"}}])
def test_a_fourth_channel_is_dropped_only_if_constant_or_called_alpha(tif, dtype, options, lazy):
    def channels(axes=None):
        return read_image(tif, axes=axes, lazy=lazy).image.channels

    pixels = noise(20, 30, 4, dtype=dtype)
    tifffile.imwrite(tif, pixels, photometric="rgb", **options)
    assert_array_equal(np.asarray(read_image(tif).image.data), np.moveaxis(pixels, -1, 0))
    assert [channels(axes) for axes in ("YXC", "CYX", "YXS")] == [4, 4, 3]
    assert as_image(pixels, channel_axis=-1).channels == 4
    pixels[..., 3] = 255
    tifffile.imwrite(tif, pixels, photometric="rgb", **options)
    assert [channels(axes) for axes in (None, "CYX", "YXC")] == [3, 3, 4]
    assert as_image(pixels, channel_axis=-1).rgb


def test_the_alpha_of_a_png_can_be_called_a_channel(tmp_path):
    PIL.Image.fromarray(noise(20, 30, 4)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png").image.rgb
    assert read_image(tmp_path / "a.png", axes="YXC").image.channels == 4


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["DAPI", "β"] * 3, ("DAPI", "β")),
        ([f"c:{c}/2 z:1/3 - day1" for c in (1, 2)] * 3, ()),
        (["a_w1.TIF", "a_w2.TIF"] * 3, ()),
        (list("abcdef"), ()),
    ],
)
def test_what_imagej_says_of_a_stack(tif, labels, names):
    space = {"unit": "nm", "spacing": 2000, "xorigin": -8, "zorigin": 1}
    metadata = {"axes": "ZCYX", "Labels": labels, **space}
    tifffile.imwrite(
        tif, noise(3, 2, 8, 8), imagej=True, resolution=(0.004,) * 2, metadata=metadata
    )
    image = read_image(tif).image
    assert (image.axes, image.channel_names, image.z_spacing) == ("ZYX", names, 2)
    assert image.origin == pytest.approx((-2, 0, 2))


def test_rgb_channels_of_a_hyperstack_all_stay_channels(tif):
    tifffile.imwrite(tif, noise(2, 20, 30, 3), imagej=True, metadata={"axes": "CYXS"})
    assert read_image(tif).image.data.shape == (6, 20, 30)


def test_an_unnamed_axis_is_asked_for(tif):
    pixels = noise(2, 20, 30)
    tifffile.imwrite(tif, pixels, metadata=None)
    for axes in (None, "TZYX", "SYX"):
        with pytest.raises(AmbiguousAxesError, match=r"image\.tif.*CYX") as caught:
            read_image(tif, axes=axes)
        assert pickle.loads(pickle.dumps(caught.value)).shape == (2, 20, 30)
    assert read_image(tif, axes="cyx").image.channels == 2
    assert read_image(tif, axes="ZYX").image.shape == (2, 20, 30)
    assert read_image(tif, axes="YXC").data.shape == (30, 2, 20)
    assert_array_equal(read_labels(tif), pixels)
    with pytest.raises(ValueError, match="its own letter"):
        read_image(tif, axes="CCX")


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"imagej": True, "resolution": (2, 4), "metadata": {"unit": "micron"}}, (0.25, 0.5)),
        ({"imagej": True, "resolution": (0.01, 0.01), "metadata": {"unit": "nm"}}, (0.1, 0.1)),
        ({"imagej": True, "resolution": (300, 300), "metadata": {"unit": "inch"}}, None),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 2}}, (2, 0.5)),
        ({"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}, (0.5, 0.5)),
        ({"resolution": (96, 96), "resolutionunit": "inch"}, None),
        ({"resolution": (4800, 4800), "resolutionunit": "inch"}, None),
        ({}, None),
    ],
)
def test_pixel_size(tif, options, size):
    tifffile.imwrite(tif, noise(8, 8), **options)
    assert read_image(tif).image.pixel_size == (size and pytest.approx(size))


@lazy_or_not
def test_series_of_one_shape_are_positions(tif, lazy):
    pixels = noise(2, 2, 20, 30)
    with tifffile.TiffWriter(tif, ome=True) as writer:
        for series in pixels:
            writer.write(series, metadata={"axes": "CYX"})
    file = read_image(tif, lazy=lazy)
    assert file.axes == "RCYX"
    assert_array_equal(np.asarray(file.data), pixels)


def test_a_pyramid_is_lazy(tif):
    pixels = noise(64, 96)
    with tifffile.TiffWriter(tif, ome=True) as writer:
        writer.write(pixels, subifds=1, tile=(32, 32))
        writer.write(pixels[::2, ::2], subfiletype=1, tile=(32, 32))
    assert_array_equal(read_image(tif).levels[1].compute(), pixels[::2, ::2])
    assert read_image(tif).image.coarser_levels[0].shape == (1, 32, 48)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_one_large_strip_is_many_chunks_that_another_process_reads(tif, compression):
    pixels = np.add.outer(np.arange(2100), np.arange(1100)).astype(np.uint16)
    tifffile.imwrite(tif, pixels, rowsperstrip=2100, compression=compression)
    data = read_image(tif, lazy=True).data
    assert data.numblocks == (3, 2)
    script = (
        "import pickle, sys; print(pickle.load(sys.stdin.buffer)[1000:, 1000:].sum().compute())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(data))
    assert int(output) == pixels[1000:, 1000:].sum()


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_lazy_image_holds_no_file_open_which_windows_could_not_replace(tif, compression):
    tifffile.imwrite(tif, noise(8, 8), compression=compression)
    data = pickle.loads(pickle.dumps(read_image(tif, lazy=True).data))
    assert_array_equal(data.compute(), noise(8, 8))
    assert str(tif) not in [file.path for file in psutil.Process().open_files()]


def test_a_file_that_changed_is_not_read_by_a_worker(tif):
    tifffile.imwrite(tif, noise(8, 8))
    sent = pickle.dumps(read_image(tif, lazy=True).data)
    os.utime(tif, (0, 0))
    with pytest.raises(ValueError, match="has changed"):
        pickle.loads(sent)


@pytest.mark.parametrize("shape", [(9, 11), (9, 11, 2), (9, 11, 3), (9, 11, 4)])
def test_png_keeps_16_bits(tmp_path, shape):
    pixels = noise(*shape, dtype=np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    channels = np.moveaxis(np.atleast_3d(pixels), -1, 0)
    expected = channels[: 3 if len(channels) > 2 else 1]
    assert_array_equal(read_image(tmp_path / "a.png").image.data, expected)


def test_palettes(tmp_path, tif):
    indices, palette = noise(9, 11), noise(256, 3)
    picture = PIL.Image.fromarray(indices)
    picture.putpalette(palette.tobytes())
    picture.save(tmp_path / "a.png")
    picture.save(tif)
    assert_array_equal(read_image(tmp_path / "a.png").data, palette[indices])
    assert_array_equal(read_labels(tmp_path / "a.png"), indices)
    assert_array_equal(read_image(tif).data, indices)


@pytest.mark.parametrize("name", ["a.JPG", "a.bmp"])
def test_jpeg_and_bmp(tmp_path, name):
    PIL.Image.new("RGB", (11, 9), (200, 100, 50)).save(tmp_path / name, dpi=(300, 300))
    file = read_image(tmp_path / name)
    assert is_image_file(tmp_path / name)
    assert (file.axes, file.data.shape, file.pixel_size) == ("YXS", (9, 11, 3), None)
    assert file.data[0, 0] == pytest.approx([200, 100, 50], abs=2)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr(tmp_path, version):
    pixels = noise(1, 2, 3, 20, 30)
    group = zarr.open_group(tmp_path / "a.zarr", zarr_format=2 if version == "0.4" else 3)
    datasets = []
    for step in (1, 2):
        group.create_array(f"s{step}", data=pixels[..., ::step, ::step])
        scale = {"type": "scale", "scale": [1, 1, 1, 250 * step, 500 * step]}
        datasets.append({"path": f"s{step}", "coordinateTransformations": [scale]})
    axes = [{"name": "t", "type": "time"}, {"name": "stain", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    ome = {"multiscales": [{"axes": axes, "datasets": datasets}], "version": version}
    group.attrs.update(ome if version == "0.4" else {"ome": ome})

    file = read_image(tmp_path / "a.zarr")
    assert (file.axes, file.pixel_size, len(file.levels)) == ("CZYX", (0.25, 0.5), 2)
    assert_array_equal(pickle.loads(pickle.dumps(file.data)).compute(), pixels[0])


@pytest.mark.parametrize("version", ["0.4", "0.5", "0.6"])
def test_what_ome_zarr_says_of_a_stack(tmp_path, version):
    write_ome_zarr(
        zarr.open_group(tmp_path / "a.zarr", zarr_format=2 if version == "0.4" else 3),
        noise(2, 3, 8, 9),
        "czyx",
        version=version,
        scale=[1, 2000, 500, 250],
        translation=[0, 4000, -1000, 3000],
        omero={"channels": [{"label": "DAPI"}, {"label": "GFP"}]},
    )
    image = read_image(tmp_path / "a.zarr").image
    assert (image.axes, image.channel_names) == ("ZYX", ("DAPI", "GFP"))
    assert (image.z_spacing, image.pixel_size, image.origin) == (2, (0.5, 0.25), (4, -1, 3))


def test_plain_zarr(tmp_path):
    pixels = noise(20, 30, 3)
    for name in "ab":
        zarr.open_group(tmp_path / "g.zarr").create_array(name, data=pixels)
    with pytest.raises(ValueError, match="Open one of them"):
        read_image(tmp_path / "g.zarr")
    with pytest.raises(AmbiguousAxesError):
        read_image(tmp_path / "g.zarr/a")
    assert_array_equal(read_image(tmp_path / "g.zarr/a", axes="YXS", lazy=False).data, pixels)


@lazy_or_not
def test_labels_are_whole_numbers(tif, lazy):
    tifffile.imwrite(tif, np.float32([[0, 70_000], [2, 3]]))
    labels = np.asarray(read_labels(tif, lazy=lazy))
    assert (labels.dtype.kind, labels[0, 1]) == ("i", 70_000)
    tifffile.imwrite(tif, np.float32([[0, 0.5], [2, np.nan]]))
    with pytest.raises(ValueError, match="not whole numbers"):
        np.asarray(read_labels(tif, lazy=lazy))
    tifffile.imwrite(tif, noise(8, 8, 3))
    with pytest.raises(ValueError, match="colour picture"):
        read_labels(tif, lazy=lazy)


@lazy_or_not
@pytest.mark.parametrize("share", [0, 0.001, 0.3, 0.9])
@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"ome": True}, {"compression": "zlib", "metadata": None}]
)
def test_a_cut_off_tiff_is_refused_quietly(tif, options, share, lazy, caplog):
    tifffile.imwrite(tif, noise(5, 64, 64), **options)
    os.truncate(tif, int(tif.stat().st_size * share))
    with pytest.raises(ValueError, match=r"image\.tif is (damaged|empty|not a TIFF)"):
        read_image(tif, lazy=lazy, axes="ZYX")
    assert not caplog.records


@lazy_or_not
@pytest.mark.parametrize("side", [100_000, 2**31])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"tile": (16, 16)}])
def test_a_tiff_that_declares_an_enormous_array_is_refused(tif, options, side, lazy):
    tifffile.imwrite(tif, noise(16, 16), metadata=None, **options)
    with tifffile.TiffFile(tif, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages.first.tags[tag].overwrite(side)
    with pytest.raises(ValueError, match=r"image\.tif (declares|is damaged)"):
        read_image(tif, lazy=lazy)


def test_other_enormous_arrays_are_refused(tmp_path):
    png = bytearray(imagecodecs.png_encode(noise(8, 8)))
    png[16:24] = struct.pack(">II", 10**6, 10**6)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    zarr.create_array(tmp_path / "a.zarr", shape=(10**9, 10**9), chunks=(9, 9), dtype="u1")
    for name in ("a.png", "a.zarr"):
        with pytest.raises(ValueError, match="declares an array"):
            read_image(tmp_path / name)


def test_what_is_no_image(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.tif"):
        read_image(tmp_path / "gone.tif")
    with pytest.raises(ValueError, match="is a folder"):
        read_image(tmp_path)
