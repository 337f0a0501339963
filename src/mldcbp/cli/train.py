"""`mldcbp train`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from mldcbp.cli import options
from mldcbp.cli.cluster import connected
from mldcbp.cli.console import progress_bars, show, show_json, tell
from mldcbp.cli.scores import count_classes, show_scores


def train(
    source: options.Source,
    *,
    output: Annotated[Path, Option("--output", "-o", help="The model file, as in cells.mldcbp.")],
    chosen: options.Examples,
    scribbles: Annotated[
        Path | None,
        Option(help="Learn a map from strokes: a label image, or a folder with one per image."),
    ] = None,
    window: options.Window = None,
    reading: options.Reading,
    classifier: options.Classifier,
    running: options.Running,
) -> None:
    """Learn from images, regions or strokes, and save the model.

    Reports the cross-validated accuracy beside what brightness alone achieves.

    \b
    Examples:
      mldcbp train cells/ -o cells.mldcbp
      mldcbp train images/ --regions labels/ --table classes.csv -o nuclei.mldcbp
      mldcbp train slide.tif --scribbles strokes.tif -o tissue.mldcbp
    """
    options.check_file(output, overwrite=running.overwrite)
    if scribbles and chosen != options.Examples(seed=chosen.seed):
        raise ValueError("--scribbles takes no --regions, --table, --group-pattern or --sample.")
    if window and not scribbles:
        raise ValueError("--window is for --scribbles. Give it to `mldcbp map` instead.")

    from mldcbp.datasets.training import list_examples, measure_scribbles
    from mldcbp.evaluation.report import TooLittleData
    from mldcbp.evaluation.scoring import cross_validate

    model, values = classifier.build(), None
    with connected(running.scheduler), progress_bars() as bar:
        if scribbles:
            examples, values, notes = measure_scribbles(
                model, source, scribbles, window, progress=bar("Measuring"), **asdict(reading)
            )
        else:
            listed = list_examples(
                source, progress=bar("Listing"), **asdict(chosen), **asdict(reading)
            )
            examples, notes = listed.measure(model, bar("Measuring"))
        model.fit_examples(examples, values).save(output, overwrite=running.overwrite)
        try:
            report = cross_validate(model, examples, bar("Scoring"))
        except TooLittleData as reason:
            report, notes = None, (*notes, str(reason))

    counts = count_classes(examples.classes)
    if running.as_json:
        score = report and report.to_dict()
        show_json({"model": str(output), "examples": counts, "score": score, "notes": notes})
        return
    if report:
        show_scores(report, counts)
    for note in notes:
        show(note)
    tell(f"Wrote {output}.")
