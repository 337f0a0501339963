"""`mldcbp map`."""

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
        Path,
        Option("--output", "-o", help="A .tif, .zarr or .geojson for one image, or else a folder."),
    ],
    folder_format: Annotated[
        str, Option("--format", metavar="tif|zarr|geojson", help="For the maps in a folder.")
    ] = "tif",
    confidence: Annotated[
        bool, Option("--confidence", help="Write each pixel's confidence beside each map.")
    ] = False,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Write each class's probability beside each map.")
    ] = False,
    areas: Annotated[
        Path | None, Option(help="The CSV file for the class areas. Without it, they go to stdout.")
    ] = None,
    regions: Annotated[
        Path | None,
        Option(
            help="Map only these, with areas for each: labels, a ROI file, or a folder of them."
        ),
    ] = None,
    background: options.Background = None,
    min_area: Annotated[
        float | None,
        Option(min=0, help="Remove smaller islands: in µm², or in pixels without a pixel size."),
    ] = None,
    window: options.Window = None,
    reading: options.Reading,
    resume: options.Resume = False,
    running: options.Running,
) -> None:
    """Give every pixel a class, and measure each class's area.

    The image may be larger than memory. A .geojson holds polygons for QuPath.

    \b
    Examples:
      mldcbp map tissue.mldcbp slide.svs -o map.zarr --confidence
      mldcbp map tissue.mldcbp slide.svs -o map.geojson --min-area 500 --background glass
      mldcbp map tissue.mldcbp slides/ -o maps/ --areas areas.csv
    """
    from mldcbp.batch.maps import map_batch
    from mldcbp.classifier.maps.mapper import background_classes
    from mldcbp.classifier.texture import load_model

    classifier = load_model(model)
    if background:
        classifier.background_ = background_classes(classifier.classes_, background)
    batch = map_batch(
        classifier,
        images,
        output,
        folder_format=folder_format,
        confidence=confidence,
        probabilities=probabilities,
        window=window,
        regions=regions,
        min_area=min_area,
        areas=areas,
        resume=resume,
        overwrite=running.overwrite,
        **reading.settings,
    )
    run_batch(batch, running, model)
