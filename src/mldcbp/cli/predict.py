"""`mldcbp predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mldcbp.cli import options
from mldcbp.cli.batches import run_batch
from mldcbp.cli.finding import Finding


def predict(
    model: options.Model,
    images: options.Images,
    *,
    output: options.Rows = None,
    regions: options.Regions = None,
    finding: Finding,
    table: options.ClassTable = None,
    summary: Annotated[
        Path | None,
        Option(help="A CSV file for each class's count, share and area. A plot goes beside it."),
    ] = None,
    plate_map: Annotated[
        Path | None, Option(help="A CSV file of each well's or file's condition: table or grid.")
    ] = None,
    reference: Annotated[
        str | None, Option(metavar="CONDITION", help="Compare the other conditions with this one.")
    ] = None,
    within: Annotated[
        Path | None, Option(help="A model of tissue, or regions, that give cells a compartment.")
    ] = None,
    distance_to: Annotated[
        str | None, Option(metavar="TISSUE", help="Add each cell's distance to this one's border.")
    ] = None,
    without_border: Annotated[
        bool, Option("--without-border", help="Leave objects at the edge out of the summary.")
    ] = False,
    whole_images: Annotated[
        bool, Option("--whole-images", help="One class per image, whatever the model learnt from.")
    ] = False,
    tracks: Annotated[
        bool, Option("--tracks", help="In a time series, a label is a track, which gets one class.")
    ] = False,
    by_plane: options.ByPlane = False,
    measures: Annotated[
        bool, Option("--measures", help="Add each region's shape and intensity to the table.")
    ] = False,
    export: Annotated[
        Path | None, Option(help="A folder that gets each image's classified regions.")
    ] = None,
    export_format: Annotated[
        str, Option("--format", metavar="geojson|tif|zarr", help="For --export.")
    ] = "geojson",
    reading: options.Reading,
    resume: options.Resume = False,
    running: options.Running,
) -> None:
    """Classify each image, or each of its regions, into one table.

    A model that learnt from regions finds their masks beside the images, unless --regions is given.
    A file that fails is named with its reason, the rest are done, and the exit status is 1.

    \b
    Examples:
      mldcbp predict cells.mldcbp new_cells/ -o predictions.csv
      mldcbp predict cells.mldcbp new_cells/ -o predictions.csv --resume
      mldcbp predict nuclei.mldcbp images/ --find-objects -o nuclei.csv --summary summary.csv
      mldcbp predict nuclei.mldcbp images/ --regions labels/ -o nuclei.csv --export qupath/
      mldcbp predict cells.mldcbp plate/ --plate-map wells.csv --reference DMSO --summary shares.csv
      mldcbp predict cells.mldcbp slides/ --within tissue.mldcbp -o cells.h5ad --summary shares.csv
    """
    if reference and not summary:
        raise ValueError("--reference writes beside the summary. Name that with --summary.")
    if distance_to and not within:
        raise ValueError("--distance-to is for --within, which says where the tissues are.")
    if without_border and not summary:
        raise ValueError("--without-border is for --summary. The table has touches_border.")

    from mldcbp.batch.predict import prediction_batch
    from mldcbp.classifier.texture import load_model
    from mldcbp.datasets.listing import list_folder

    classifier = load_model(model)
    finder = None
    if finding.asked:
        finder = finding.finder(list_folder(images, **reading.settings), classifier.object_finder_)
    batch = prediction_batch(
        classifier,
        images,
        finder=finder,
        regions=regions,
        table=table,
        whole_images=whole_images,
        tracks=tracks,
        by_plane=by_plane,
        measures=measures,
        plate_map=plate_map,
        condition_folders=bool(reference),
        within=within,
        distance_to=distance_to,
        export=export,
        export_format=export_format,
        output=output,
        resume=resume,
        overwrite=running.overwrite,
        **reading.settings,
    )
    files = None
    if summary:
        from mldcbp.cli.summaries import SummaryFiles  # loads matplotlib

        files = SummaryFiles(summary, batch, classifier, without_border=without_border)
        if reference:
            files.add_comparison(reference)
        if within:
            files.add_compartments()
    run_batch(batch, running, model, files)
