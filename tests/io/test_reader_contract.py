"""Every reader gives back the pixels and the meaning that another program wrote."""

import pickle
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from ome_zarr_files import write_ome_zarr
from writers import WRITERS, Specimen

from mldcbp import list_folder, list_series, read_image, read_labels
from mldcbp.io.images.makers import zeiss

each_writer = pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)


def random_specimen(seed):
    random = np.random.default_rng(seed)
    rgb = seed % 3 == 0
    shape = (
        *random.integers(1, 4, 2),
        3 if rgb else random.integers(1, 6),
        *random.integers(17, 50, 2),
    )
    dtype = random.choice(["u1", "u2"] if rgb else ["u1", "u2", "f4"])
    pixels = random.uniform(1, 255 if dtype == "u1" else 60_000, shape).astype(dtype)
    steps = random.choice([1, 0.5, 2.5]), *random.choice([0.125, 0.25, 0.65], 2)
    origin = tuple(steps * random.integers(-300, 300, 3))
    names = ["DAPI", "CD3", "CK", "Ki67", "GFP"][: shape[2]]
    return Specimen(pixels, rgb, names, steps, origin, random.choice([0.5, 30]), random)


@each_writer
@pytest.mark.parametrize("seed", range(12))
def test_pixels_and_meaning_come_back(write, seed, tmp_path):
    specimen = random_specimen(seed)
    path, held = write(tmp_path, specimen)
    times, depths, *plane = specimen.pixels.shape
    expected = {
        "pixel_size": specimen.steps[1:],
        "z_spacing": specimen.steps[0] if depths > 1 else None,
        "origin": specimen.origin,
        "time_step": specimen.seconds,
        "channel_names": () if specimen.rgb else tuple(specimen.names),
        "rgb": specimen.rgb,
    }
    nothing = {"origin": (0, 0, 0), "channel_names": ()}
    assert [image.path for image in list_folder(tmp_path).images] == [path]
    for lazy in (False, True):
        image = read_image(path, lazy=lazy).image
        assert sorted(image.axes) == sorted("T" * (times > 1) + "Z" * (depths > 1) + "YX")
        pixels = pickle.loads(pickle.dumps(image.data)).compute() if lazy else image.data
        pixels = pixels.swapaxes(0, 1) if image.axes == "ZTYX" else pixels
        assert not np.ma.is_masked(pixels)
        assert pixels.dtype.newbyteorder("=") == specimen.pixels.dtype
        assert_array_equal(pixels.reshape(times, depths, *plane), specimen.pixels)
        assert all(level.shape[:-2] == image.data.shape[:-2] for level in image.coarser_levels)
        for name, value in expected.items():
            if name != "time_step" or times > 1:
                value = value if name in held else nothing.get(name)
                is_length = name not in {"rgb", "channel_names"} and value is not None
                assert getattr(image, name) == (pytest.approx(value) if is_length else value), name


@pytest.mark.parametrize(
    "write", [w for w in WRITERS if w.__name__ != "png"], ids=lambda w: w.__name__
)
def test_a_file_that_goes_or_changes_while_it_is_open_is_refused(write, tmp_path):
    path, _ = write(tmp_path, random_specimen(1))
    opened = read_image(path, lazy=True).data
    path.rename(tmp_path / "moved")
    with pytest.raises(ValueError, match=rf"{path.name}.* cannot be found"):
        opened.compute()
    write(tmp_path, random_specimen(2))
    with pytest.raises(ValueError, match=path.name):
        opened.compute()


@pytest.mark.parametrize("lazy", [False, True])
def test_the_gaps_and_scenes_of_a_czi(tmp_path, lazy):
    library = pytest.importorskip("pylibCZIrw.czi")
    tile = np.full((10, 20), 7, np.uint8)
    with library.create_czi(str(tmp_path / "a.czi")) as file:
        file.write(tile, (-30, -10))
        file.write(tile, (-10, 0))
        file.write(tile.astype(np.uint16) * 100, (-30, -10), {"C": 1})
        file.write(tile + 1, (-20, -5), scene=1)
    first, second = (
        read_image(tmp_path / "a.czi", series=f"scene {n}", lazy=lazy).data for n in (1, 2)
    )
    expected = np.zeros((2, 20, 40))
    expected[0, :10, :20], expected[0, 10:, 20:], expected[1, :10, :20] = 7, 7, 700
    first = first.compute() if lazy else first
    assert_array_equal(first.data, expected)
    assert_array_equal(first.mask, expected == 0)
    assert_array_equal(np.asarray(second), tile + 1)


@pytest.mark.parametrize("step", [2, 3, 8])
def test_a_coarser_level_of_a_czi_covers_the_same_field(tmp_path, monkeypatch, step):
    """Zeiss's writer makes no pyramid, so the reader is told that the file has one."""
    library = pytest.importorskip("pylibCZIrw.czi")
    ramp = np.add.outer(np.arange(101), np.arange(131)).astype(np.uint16)
    with library.create_czi(str(tmp_path / "a.czi")) as file:
        file.write(ramp, (-7, 12))
    tiles_by_image = zeiss._tiles_by_image

    def with_pyramid(file):
        found = tiles_by_image(file).items()
        return {key: [tile, tile._replace(downsample=step)] for key, (tile,) in found}

    monkeypatch.setattr(zeiss, "_tiles_by_image", with_pyramid)
    coarse = np.asarray(read_image(tmp_path / "a.czi").levels[1])
    expected = ramp[step // 2 :: step, step // 2 :: step][: 101 // step, : 131 // step]
    assert abs(coarse.astype(int) - expected).max() <= 2 * step


@pytest.mark.parametrize("shards", [None, (16, 16)])
def test_chunks_that_a_store_lacks_are_missing_pixels_or_background(tmp_path, shards):
    pixels = np.ones((32, 32), np.uint8)
    pixels[:16, :16] = pixels[24:, 24:] = pixels[20, 3] = 0
    zarr.create_array(tmp_path / "a.zarr", data=pixels, chunks=(8, 8), shards=shards)
    missing = pixels == 0
    missing[20, 3] = False
    image = read_image(tmp_path / "a.zarr").data
    assert_array_equal(image.compute().mask, missing)
    assert_array_equal(image[18:30:2, 25].compute().mask, missing[18:30:2, 25])
    assert not np.ma.isMaskedArray(read_labels(tmp_path / "a.zarr").compute())
    shutil.rmtree(tmp_path / "a.zarr/c")
    with pytest.raises(ValueError, match="has changed"):
        image.compute()
    with pytest.raises(ValueError, match="holds no pixels"):
        read_image(tmp_path / "a.zarr")


def test_nd2_is_turned_from_blue_first_and_frames_that_were_never_taken_are_missing(
    tmp_path, monkeypatch
):
    """No writer of ND2 can be installed, so this stands in for the nd2 package."""

    class ND2File(SimpleNamespace):
        def __init__(self, path):
            volume = SimpleNamespace(axesCalibration=(0.5, 0.5, 1), axesCalibrated=(1, 1, 0))
            channel = SimpleNamespace(volume=volume, channel=SimpleNamespace(name="RGB"))
            self.sizes, self.dtype = {"T": 2, "Y": 5, "X": 6, "S": 3}, np.dtype("u1")
            self.metadata, self.experiment = SimpleNamespace(channels=[channel]), []
            self.attributes = SimpleNamespace(sequenceCount=1)
            self.read_frame = lambda _: np.full((5, 6, 3), (1, 2, 3), "u1")

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

    monkeypatch.setitem(sys.modules, "nd2", SimpleNamespace(ND2File=ND2File))
    (tmp_path / "a.nd2").touch()
    assert read_image(tmp_path / "a.nd2").data[:, 0, 0].tolist() == [[3, 2, 1], [None] * 3]


def test_photographs_of_a_slide_are_no_images(tmp_path):
    titles, slide = ["label", "20x", "a.svs - macro image"], np.ones((40, 40), np.uint8)
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for title in titles:
            file.write(slide * (title == "20x"), metadata={"Name": title})
    for name in ("a_macro.tif", "a_label.jpg", "a_thumbnail.png"):
        (tmp_path / name).touch()
    group = zarr.open_group(tmp_path / "b.zarr")
    for number in range(3):
        write_ome_zarr(group.require_group(str(number)), slide * (2 - number % 2), "yx")
    (tmp_path / "b.zarr/OME").mkdir()
    images = "".join(f'<Image Name="{title}"/>' for title in titles)
    (tmp_path / "b.zarr/OME/METADATA.ome.xml").write_text(f'<OME xmlns="x">{images}</OME>')
    listed = list_folder(tmp_path, find_regions=True).images
    assert [(image.name, image.regions) for image in listed] == [
        ("a.ome.tif", None),
        ("b.zarr", None),
    ]
    for image in listed:
        assert list_series(image.path) == [""]
        assert_array_equal(np.asarray(read_image(image.path).data), slide)


@pytest.mark.parametrize(("state", "size"), [("on", (0.65, 0.65)), ("off", None)])
def test_the_calibration_of_metamorph(tmp_path, state, size):
    known = {"state": ("bool", state), "x": ("float", 0.65), "y": ("float", 0.65)}
    properties = "".join(
        f'<prop id="spatial-calibration-{name}" type="{kind}" value="{value}"/>'
        for name, (kind, value) in (known | {"units": ("string", "um")}).items()
    )
    about = f"<MetaData><PlaneInfo>{properties}</PlaneInfo></MetaData>"
    options = {"description": about, "software": "MetaSeries", "metadata": None}
    tifffile.imwrite(tmp_path / "a.tif", np.ones((8, 8), np.uint16), **options)
    assert read_image(tmp_path / "a.tif").pixel_size == size
