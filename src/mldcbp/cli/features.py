"""`mldcbp features`."""

from typing import Annotated

from typer import Option

from mldcbp.cli import options
from mldcbp.cli.batches import run_batch
from mldcbp.cli.finding import Finding


def features(
    images: options.Images,
    *,
    output: options.Rows = None,
    regions: options.Regions = None,
    finding: Finding,
    descriptor: Annotated[str, Option(metavar="NAME", help="What to count.")] = "MLD-CBP",
    channels: options.Channels = None,
    by_plane: options.ByPlane = False,
    reading: options.Reading,
    resume: options.Resume = False,
    running: options.Running,
) -> None:
    """Write the histogram of codes of each image or region.

    \b
    Examples:
      mldcbp features cells/ -o histograms.csv
      mldcbp features cells.tif --regions RoiSet.zip --channels 1 -o histograms.csv
    """
    from mldcbp.batch.histograms import CountCodes
    from mldcbp.batch.outputs import Outputs
    from mldcbp.batch.runs import Batch
    from mldcbp.datasets.listing import list_folder
    from mldcbp.descriptors import get_descriptor

    analysis = CountCodes(
        get_descriptor(descriptor),
        options.channel_list(channels),
        by_region=regions is not None or finding.asked,
        by_plane=by_plane,
    )
    listing = list_folder(images, regions=regions, by_plane=by_plane, **reading.settings)
    listing = finding.applied_to(listing)
    outputs = Outputs(listing, output, resume=resume, overwrite=running.overwrite)
    run_batch(Batch(analysis, outputs), running)
