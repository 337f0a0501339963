"""`mldcbp evaluate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mldcbp.cli import options
from mldcbp.cli.batches import show_listing
from mldcbp.cli.cluster import connected
from mldcbp.cli.console import progress_bars, show, show_json, tell
from mldcbp.cli.examples import choose_examples, list_source
from mldcbp.cli.finding import Finding
from mldcbp.cli.scores import count_classes, show_scores

if TYPE_CHECKING:
    from mldcbp.classifier.examples import Examples
    from mldcbp.evaluation.splits import Splits


@dataclass(frozen=True)
class Splitting:
    splits: Annotated[
        int, Option(metavar="N", min=1, help="How many random splits, or at most how many folds.")
    ] = 100
    train_size: Annotated[
        float | None,
        Option(metavar="SIZE", help="The share or number of examples to learn from; else half."),
    ] = None
    per_class: Annotated[
        int | None, Option(metavar="N", min=1, help="Learn from N examples of each class.")
    ] = None

    def __post_init__(self) -> None:
        size = self.train_size
        if size is not None and self.per_class is not None:
            raise ValueError("Give either --train-size or --per-class.")
        if size is not None and not (0 < size < 1 or (size >= 1 and size.is_integer())):
            raise ValueError(f"--train-size is {size:g}. Give a share below 1, or a whole number.")

    @property
    def sized(self) -> bool:
        return self.train_size is not None or self.per_class is not None

    def divide(self, examples: "Examples", seed: int) -> "Splits":
        from mldcbp.evaluation.splits import Protocol

        size = self.train_size or 0.5
        protocol = Protocol(self.splits, size if size < 1 else int(size), self.per_class, seed)
        return protocol.divide_examples(examples, by_image=not self.sized)


def evaluate(
    source: options.Source,
    *,
    report: Annotated[
        Path | None, Option(help="An HTML file for the scores, the confusion and the mistakes.")
    ] = None,
    chosen: options.Examples,
    finding: Finding,
    splitting: Splitting,
    reading: options.Reading,
    classifier: options.Classifier,
    running: options.Running,
) -> None:
    """Score the classifier on examples that it has not learnt from.

    By default, on 100 random half-and-half splits; given groups, on each group in turn.

    \b
    Examples:
      mldcbp evaluate cells/ --report report.html
      mldcbp evaluate hela.tar.gz --preset paper --sample 20
      mldcbp evaluate tiles/ --group-pattern 'slide[0-9]+' --json
      mldcbp evaluate images/ --regions labels/ --table classes.csv
    """
    options.check_file(report, overwrite=running.overwrite)

    from mldcbp.evaluation.scoring import score
    from mldcbp.io.reports.classification import write_report
    from mldcbp.io.reports.content import ReportContent

    model = classifier.build()
    listing = list_source(source, chosen, finding, reading, report)
    if running.dry_run:
        show_listing(listing, running)
        return
    if splitting.sized and any(image.group for image in listing.images):
        raise ValueError("Groups are held out whole. Leave out --train-size and --per-class.")
    with connected(running.scheduler), progress_bars() as bar:
        listed = choose_examples(listing, chosen, bar("Listing"))
        examples, notes = listed.measure(model, bar("Measuring"))
        scores = score(model, examples, splitting.divide(examples, chosen.seed), bar("Scoring"))

    counts = count_classes(examples.classes)
    if running.as_json:
        show_json(scores.to_dict() | {"examples": counts, "notes": notes})
    else:
        show_scores(scores, counts)
        for note in notes:
            show(note)
    if report:
        model.fit_examples(examples).object_finder_ = listing.images[0].finder
        title = source.resolve().name
        content = ReportContent(
            model, title, scores=scores, examples=examples, read=listing.load, notes=notes
        )
        write_report(report, content, overwrite=running.overwrite)
        tell(f"Wrote {report}.")
