"""`mldcbp train`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from mldcbp.cli import options
from mldcbp.cli.batches import show_listing
from mldcbp.cli.cluster import connected
from mldcbp.cli.console import progress_bars, show, show_json, tell
from mldcbp.cli.examples import choose_examples, list_source
from mldcbp.cli.finding import Finding
from mldcbp.cli.scores import count_classes, show_scores


def train(
    source: options.Source,
    *,
    output: Annotated[Path, Option("--output", "-o", help="The model file, as in cells.mldcbp.")],
    chosen: options.Examples,
    finding: Finding,
    scribbles: Annotated[
        Path | None,
        Option(help="Learn a map from strokes: labels, QuPath annotations, or a folder of them."),
    ] = None,
    window: options.Window = None,
    background: options.Background = None,
    downsample: Annotated[
        float | None,
        Option(min=1, help="Map in pixels this many times as wide. By default, 1 but for slides."),
    ] = None,
    reading: options.Reading,
    classifier: options.Classifier,
    running: options.Running,
) -> None:
    """Learn from images, regions or strokes, and save the model.

    Reports the cross-validated accuracy beside that of a control without texture.

    \b
    Examples:
      mldcbp train cells/ -o cells.mldcbp
      mldcbp train images/ --regions labels/ --table classes.csv -o nuclei.mldcbp
      mldcbp train slide.tif --scribbles strokes.tif -o tissue.mldcbp
      mldcbp train slide.svs --scribbles slide.geojson --background Glass -o tissue.mldcbp
    """
    options.check_file(output, overwrite=running.overwrite)
    if scribbles and chosen != options.Examples(seed=chosen.seed):
        raise ValueError("--scribbles takes no --regions, --table, --by-plane or --sample.")
    if (window or background) and not scribbles:
        option = "--window" if window else "--background"
        raise ValueError(f"{option} is for --scribbles. Give it to `mldcbp map` instead.")
    if downsample and not scribbles:
        raise ValueError("--downsample is for --scribbles. Leave it out.")

    from mldcbp.classifier.maps.mapper import background_classes
    from mldcbp.datasets.training import fit_and_score, measure_scribbles
    from mldcbp.evaluation.profiles import describe_levels
    from mldcbp.features.windows import DEFAULT_WINDOW

    model = classifier.build()
    values = None
    listing = list_source(
        source, replace(chosen, regions=scribbles or chosen.regions), finding, reading, output
    )
    if running.dry_run:
        show_listing(listing, running)
        return
    with connected(running.scheduler), progress_bars() as bar:
        if scribbles:
            window = window or DEFAULT_WINDOW
            examples, values, notes = measure_scribbles(
                model, listing, window, bar("Measuring"), downsample
            )
        else:
            listed = choose_examples(listing, chosen, bar("Listing"))
            examples, notes = listed.measure(model, bar("Measuring"))
        score = fit_and_score(model, examples, values, bar("Scoring"))
    model.background_ = background_classes(model.classes_, background or [])
    model.object_finder_ = listing.images[0].finder
    model.save(output, overwrite=running.overwrite)
    report, notes = (None, (*notes, score)) if isinstance(score, str) else (score, notes)

    notes = (*notes, *filter(None, [describe_levels(model)]))
    counts = count_classes(examples.classes)
    if running.as_json:
        scores = report and report.to_dict()
        show_json({"model": str(output), "examples": counts, "score": scores, "notes": notes})
        return
    if report:
        show_scores(report, counts)
    for note in notes:
        show(note)
    tell(f"Wrote {output}.")
