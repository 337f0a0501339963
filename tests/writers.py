"""Files of each format, from writers that share no code with our readers.

Each takes a `Specimen`, and returns the path and those of its fields that the format can hold.
"""

import struct
from dataclasses import dataclass
from itertools import product

import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr


@dataclass
class Specimen:
    #: (time, depth, channel, row, column)
    pixels: np.ndarray
    rgb: bool
    names: list
    #: (depth, row, column), in µm. The origin is a whole number of pixels.
    steps: tuple
    origin: tuple
    seconds: float
    random: np.random.Generator

    def choose(self, *options):
        return options[self.random.integers(len(options))]


EVERYTHING = {"pixel_size", "z_spacing", "origin", "time_step", "channel_names", "rgb"}


def ome_tiff(folder, specimen):
    order = "TZYXS" if specimen.rgb else "".join(specimen.random.permutation(list("TZC"))) + "YX"
    pixels = specimen.pixels.transpose(["TZCYX".index(a) for a in order.replace("S", "C")])
    unit, size = specimen.choose(("µm", 1), ("nm", 1e-3), ("mm", 1e3))
    metadata = {"axes": order, "TimeIncrement": specimen.seconds * 1000, "TimeIncrementUnit": "ms"}
    count, metadata["Plane"] = int(np.prod(pixels.shape[: order.index("Y")])), {}
    for axis, step, start in zip("ZYX", specimen.steps, specimen.origin, strict=True):
        metadata |= {f"PhysicalSize{axis}": step / size, f"PhysicalSize{axis}Unit": unit}
        metadata["Plane"][f"Position{axis}"] = [start / size] * count
        metadata["Plane"][f"Position{axis}Unit"] = [unit] * count
    metadata |= {} if specimen.rgb else {"Channel": {"Name": specimen.names}}
    layout = {
        "photometric": "rgb" if specimen.rgb else "minisblack",
        "tile": specimen.choose(None, (16, 16)),
        "compression": specimen.choose(None, "zlib", "lzw", "zstd"),
        "byteorder": specimen.choose("<", ">"),
    }
    tifffile.imwrite(folder / "a.ome.tif", pixels, metadata=metadata, **layout)
    return folder / "a.ome.tif", EVERYTHING


def imagej(folder, specimen):
    if specimen.rgb and specimen.pixels.dtype != np.uint8:
        specimen.pixels = specimen.pixels.astype(np.uint8)
    unit, size = specimen.choose(("micron", 1), ("\\u00B5m", 1), ("\\u00C5", 1e-4), ("nm", 1e-3))
    depth, row, column = np.divide(specimen.steps, size)
    metadata = {"unit": unit, "finterval": specimen.seconds} | (
        {} if depth == 1 else {"spacing": depth}
    )
    for axis, step, start in zip("zyx", specimen.steps, specimen.origin, strict=True):
        metadata[f"{axis}origin"] = -start / step
    pixels = np.moveaxis(specimen.pixels, 2, -1) if specimen.rgb else specimen.pixels
    metadata["axes"] = "TZYXS" if specimen.rgb else "TZCYX"
    options = {"imagej": True, "resolution": (1 / column, 1 / row), "metadata": metadata}
    tifffile.imwrite(folder / "a.tif", pixels, **options)
    return folder / "a.tif", EVERYTHING - {"channel_names"}


def ome_zarr(folder, specimen):
    version = specimen.choose("0.4", "0.5")
    group = zarr.open_group(folder / "a.zarr", mode="w", zarr_format=2 if version == "0.4" else 3)
    unit, size = specimen.choose(("micrometer", 1), ("nanometer", 1e-3))
    shards = {"shards": (1, 1, 1, 32, 32)} if version == "0.5" and specimen.choose(0, 1) else {}
    datasets = []
    for level in (1, 2):  # the second is halved in depth too
        pixels = specimen.pixels[:, ::level, :, ::level, ::level]
        group.create_array(f"s{level}", data=pixels, chunks=(1, 1, 1, 16, 16), **shards)
        scale = [specimen.seconds, specimen.steps[0], 1, *specimen.steps[1:]]
        start = [0, specimen.origin[0], 0, *specimen.origin[1:]]
        factors = np.array([1, level / size, 1, level / size, level / size])
        steps = [
            {"type": "scale", "scale": (scale * factors).tolist()},
            {"type": "translation", "translation": np.divide(start, size).tolist()},
        ]
        datasets.append({"path": f"s{level}", "coordinateTransformations": steps})
    kinds = {"t": {"type": "time", "unit": "second"}, "c": {"type": "channel"}}
    axes = [{"name": a} | kinds.get(a, {"type": "space", "unit": unit}) for a in "tzcyx"]
    ome = {"multiscales": [{"axes": axes, "datasets": datasets}], "version": version}
    ome["omero"] = {"channels": [{"label": name} for name in specimen.names]}
    group.attrs.update(ome if version == "0.4" else {"ome": ome})
    specimen.rgb = False
    return folder / "a.zarr", EVERYTHING


def czi(folder, specimen):
    """A mosaic of two tiles, whose planes need not count from 0."""
    zeiss = pytest.importorskip("pylibCZIrw.czi")
    _, top, left = np.divide(specimen.origin, specimen.steps).round().astype(int).tolist()
    first = specimen.choose(0, 3)
    compression = specimen.choose(None, "zstd0:ExplicitLevel=1", "zstd1:ExplicitLevel=1")
    samples = np.moveaxis(specimen.pixels, 2, -1)
    channels = [samples[..., ::-1]] if specimen.rgb else np.moveaxis(samples, -1, 0)
    with zeiss.create_czi(str(folder / "a.czi"), compression_options=compression) as file:
        for number, channel in enumerate(channels):
            for (time, depth), start in product(np.ndindex(channel.shape[:2]), (0, 9)):
                tile = np.ascontiguousarray(channel[time, depth, :, start : None if start else 9])
                plane = {"T": time + first, "Z": depth + first, "C": number}
                file.write(tile, (left + start, top), plane)
        scales = {f"scale_{a}": step * 1e-6 for a, step in zip("zyx", specimen.steps, strict=True)}
        file.write_metadata(
            channel_names=dict(enumerate(specimen.names[: len(channels)])), **scales
        )
    specimen.origin = (0, *specimen.origin[1:])
    return folder / "a.czi", EVERYTHING - {"time_step"}


def lif(folder, specimen):
    """An XML header and one block of memory. Leica stores colour as blue, green and red."""
    pytest.importorskip("liffile")
    order = "TZYXC" if specimen.rgb else specimen.choose("TZCYX", "TCZYX")
    pixels = specimen.pixels[:, :, :: -1 if specimen.rgb else 1]
    pixels = pixels.transpose(["TZCYX".index(axis) for axis in order]).copy()
    stride = {
        axis: pixels.itemsize * int(np.prod(pixels.shape[n + 1 :])) for n, axis in enumerate(order)
    }
    kind = f'DataType="{int(pixels.dtype.kind == "f")}" Resolution="{8 * pixels.itemsize}"'
    channels = "".join(
        f'<ChannelDescription {kind} ChannelTag="{(3 - n) * specimen.rgb}" '
        'NameOfMeasuredQuantity="" '
        f'Min="0" Max="1" Unit="" LUTName="Gray" IsLUTInverted="0" BytesInc="{n * stride["C"]}" '
        f'BitInc="0"><ChannelProperty><Key>DyeName</Key><Value>Leica/{name}</Value>'
        "</ChannelProperty></ChannelDescription>"
        for n, name in enumerate(specimen.names)
    )
    has_unit = specimen.choose(True, True, False)
    steps = [*(step * 1e-6 for step in specimen.steps[::-1]), specimen.seconds]
    dimensions = "".join(
        f'<DimensionDescription DimID="{n}" NumberOfElements="{count}" Origin="0" '
        f'Length="{step * (count - 1)}" Unit="{unit}" BitInc="0" BytesInc="{stride[axis]}"/>'
        for n, axis, step in zip((1, 2, 3, 4), "XYZT", steps, strict=True)
        for count, unit in [(pixels.shape[order.index(axis)], "s" if n == 4 else "m" * has_unit)]
        if count > 1
    )
    header = (
        '<LMSDataContainerHeader Version="2"><Element Name="a"><Children><Element Name="field">'
        f"<Data><Image><ImageDescription><Channels>{channels}</Channels><Dimensions>{dimensions}"
        f'</Dimensions></ImageDescription></Image></Data><Memory Size="{pixels.nbytes}" '
        'MemoryBlockID="MemBlock_1"/></Element></Children></Element></LMSDataContainerHeader>'
    ).encode("utf-16-le")
    name = "MemBlock_1".encode("utf-16-le")
    (folder / "a.lif").write_bytes(
        struct.pack("<IIBI", 0x70, len(header) + 5, 0x2A, len(header) // 2)
        + header
        + struct.pack("<IIBQBI", 0x70, len(name) + 14, 0x2A, pixels.nbytes, 0x2A, len(name) // 2)
        + name
        + pixels.tobytes()
    )
    return folder / "a.lif", EVERYTHING - {"origin"} - (
        set() if has_unit else {"pixel_size", "z_spacing"}
    )


def png(folder, specimen):
    specimen.pixels = specimen.pixels[:1, :1, : 3 if specimen.rgb else 1].astype(np.uint8)
    picture = np.moveaxis(specimen.pixels[0, 0], 0, -1).squeeze()
    PIL.Image.fromarray(picture).save(folder / "a.png", dpi=(300, 300))
    return folder / "a.png", {"rgb"}


def qptiff(folder, specimen):
    specimen.pixels, specimen.rgb = specimen.pixels[:1, :1], False
    options = {"software": "PerkinElmer-QPI", "metadata": None, "resolutionunit": "CENTIMETER"}
    options["resolution"] = 1e4 / specimen.steps[2], 1e4 / specimen.steps[1]
    tag = "PerkinElmer-QPI-ImageDescription"
    with tifffile.TiffWriter(folder / "a.qptiff") as file:
        for name, plane in zip(specimen.names, specimen.pixels[0, 0], strict=True):
            about = f"<{tag}><Name>Opal</Name><Biomarker>{name}</Biomarker></{tag}>"
            file.write(plane, description=about, tile=(16, 16), **options)
        file.write(np.zeros((5, 5, 3), np.uint8), description=f"<{tag}/>", **options)
    return folder / "a.qptiff", {"pixel_size", "channel_names", "rgb"}


WRITERS = ome_tiff, imagej, ome_zarr, czi, lif, png, qptiff
