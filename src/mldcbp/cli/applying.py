"""The commands that go through a folder: `predict`, `map` and `features`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from mldcbp.cli import options
from mldcbp.cli.console import connected, in_option_terms, progress_bars, show_csv, show_json, tell
from mldcbp.cli.finding import Finding
from mldcbp.cli.options import Running
from mldcbp.cli.weights import prepare_network
from mldcbp.core.messages import Refusal, with_name
from mldcbp.core.options import ClassifierOptions, FolderOptions, MapOptions, parse_channels

if TYPE_CHECKING:
    from mldcbp.batch.listing import Listing
    from mldcbp.batch.runs import Batch
    from mldcbp.cli.summaries import SummaryFiles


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
    network_model: options.NetworkModel = None,
    reading: FolderOptions,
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
        raise Refusal("--reference writes beside the summary. Name that with --summary.")
    if distance_to and not within:
        raise Refusal("--distance-to is for --within, which says where the tissues are.")
    if without_border and not summary:
        raise Refusal("--without-border is for --summary. The table has touches_border.")

    from mldcbp.batch.listing import list_folder
    from mldcbp.batch.predict import prediction_batch
    from mldcbp.classifier.estimator import load_model

    classifier = load_model(model, network=network_model)
    finder = None
    if finding.asked:
        finder = finding.finder(list_folder(images, **reading.as_dict()), classifier.object_finder_)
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
        **reading.as_dict(),
    )
    files = None
    if summary:
        from mldcbp.cli.summaries import SummaryFiles  # loads matplotlib

        files = SummaryFiles(summary, batch, classifier, without_border=without_border)
        if reference:
            files.add_comparison(reference)
        if within:
            files.add_compartments()
    if not running.dry_run:
        prepare_network(classifier, batch.listing)
    run_batch(batch, running, model, files)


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
    min_area: Annotated[float | None, options.declared(MapOptions, "min_area")] = None,
    window: options.Window = None,
    reading: FolderOptions,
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
    from mldcbp.batch.predict import map_batch
    from mldcbp.classifier.estimator import load_model
    from mldcbp.classifier.pixels.class_map import background_classes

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
        **reading.as_dict(),
    )
    run_batch(batch, running, model)


def features(
    images: options.Images,
    *,
    output: options.Rows = None,
    regions: options.Regions = None,
    finding: Finding,
    descriptor: Annotated[str, Option(metavar="NAME", help="What to count.")] = "MLD-CBP",
    channels: Annotated[str | None, options.declared(ClassifierOptions, "channels")] = None,
    by_plane: options.ByPlane = False,
    reading: FolderOptions,
    resume: options.Resume = False,
    running: options.Running,
) -> None:
    """Write the histogram of codes of each image or region.

    \b
    Examples:
      mldcbp features cells/ -o histograms.csv
      mldcbp features cells.tif --regions RoiSet.zip --channels 1 -o histograms.csv
    """
    from mldcbp.batch.listing import list_folder
    from mldcbp.batch.predict import CountCodes
    from mldcbp.batch.runs import Batch, Outputs
    from mldcbp.descriptors import get_descriptor
    from mldcbp.io.tables import is_h5ad

    if output and is_h5ad(output):
        raise Refusal("Only `mldcbp predict` writes .h5ad. End the table's name in .csv.")
    analysis = CountCodes(
        get_descriptor(descriptor),
        None if channels is None else parse_channels(channels),
        by_region=regions is not None or finding.asked,
        by_plane=by_plane,
    )
    listing = list_folder(images, regions=regions, by_plane=by_plane, **reading.as_dict())
    listing = finding.applied_to(listing)
    outputs = Outputs(listing, output, resume=resume, overwrite=running.overwrite)
    run_batch(Batch(analysis, outputs), running)


def show_listing(listing: "Listing", running: Running) -> None:
    from mldcbp.io.tables import format_rows

    if running.as_json:
        show_json({"files": listing.table().to_dict("records")})
    else:
        show_csv(format_rows(listing.table(), header=True))


def run_batch(
    batch: "Batch",
    running: Running,
    model: Path | None = None,
    summary: "SummaryFiles | None" = None,
) -> None:
    """Run a batch into its table if it has one, and else to stdout as CSV or JSON."""
    from mldcbp.core.columns import NO_REGIONS
    from mldcbp.io.tables import format_rows
    from mldcbp.results.shares import describe_unlike, unlike_images

    if model and batch.output == model.expanduser().resolve():
        raise Refusal(f"{model} is the model. Give the table its own name.")
    if running.dry_run:
        show_listing(batch.listing, running)
        return
    done = 0
    empty = 0
    records = []
    unlike = []
    notes = batch.listing.notes()
    if (understood := batch.listing.describe()) and not running.as_json:
        tell(understood)  # before the work, so that it can be stopped
        notes = notes[1:]
    failed: list[dict[str, str]] = []
    with connected(running.scheduler), progress_bars() as bar:
        for file, rows, error in batch.run(bar("Files"), bar("Tiles")):
            if not batch.table_file and running.as_json:
                records += json.loads(rows.to_json(orient="records"))
            elif not batch.table_file:
                show_csv(format_rows(rows, header=not done and not failed))
            if error:
                reason = in_option_terms(error)
                failed.append({"file": file, "reason": reason})
                tell(f"Failed: {with_name(file, reason)}", style="red")
            else:
                done += 1
                empty += rows["note"].tolist() == [NO_REGIONS]
                unlike += unlike_images(rows) if any(rows.get("unfamiliar", ())) else []
    if unlike:
        notes += (describe_unlike(unlike),)
    if empty:
        notes += (f"Images without any objects: {empty:,} of {done:,}.",)
    if running.as_json:
        where = {"table": str(batch.table_file)} if batch.table_file else {"rows": records}
        show_json(
            {"done": done, "done_before": batch.skipped, "failed": failed, "notes": notes, **where}
        )
    elif batch.table_file or failed:
        counts = {"done": done, "done before": batch.skipped, "failed": len(failed)}
        states = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
        tell(f"Files: {states}." + (f" Wrote {batch.table_file}." if batch.table_file else ""))
    if not running.as_json and (written := batch.image_results):
        tell(f"Wrote {written[0]}" + (f" and {len(written) - 1:,} more." if written[1:] else "."))
    if summary:
        tell(summary.describe())
    if not running.as_json:
        for note in notes:
            tell(note)
    if failed:
        raise typer.Exit(1)
