"""`mldcbp map`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from mldcbp.cli import options
from mldcbp.cli.batches import run_batch


def map_textures(
    model: options.Model,
    images: options.Images,
    *,
    output: Annotated[
        Path, Option("--output", "-o", help="A .tif or .zarr for one image, or else a folder.")
    ],
    folder_format: Annotated[
        str, Option("--format", metavar="tif|zarr", help="For the maps in a folder.")
    ] = "tif",
    confidence: Annotated[
        bool, Option("--confidence", help="Write each pixel's confidence beside each map.")
    ] = False,
    areas: Annotated[
        Path | None, Option(help="The CSV file for the class areas. Without it, they go to stdout.")
    ] = None,
    window: options.Window = None,
    reading: options.Reading,
    resume: options.Resume = False,
    running: options.Running,
) -> None:
    """Give every pixel a class, and measure each class's area.

    The map is written tile by tile, so the image may be larger than memory.

    \b
    Examples:
      mldcbp map tissue.mldcbp slide.svs -o map.zarr --confidence
      mldcbp map tissue.mldcbp slides/ -o maps/ --areas areas.csv
    """
    from mldcbp.batch.maps import map_batch
    from mldcbp.classifier.texture import load_model

    batch = map_batch(
        load_model(model),
        images,
        output,
        folder_format=folder_format,
        confidence=confidence,
        window=window,
        areas=areas,
        resume=resume,
        overwrite=running.overwrite,
        **asdict(reading),
    )
    run_batch(batch, running)
