"""The commands that learn from examples: `train` and `evaluate`."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mldcbp.cli import options
from mldcbp.cli.applying import show_listing
from mldcbp.cli.console import connected, progress_bars, show, show_json, show_table, tell
from mldcbp.cli.finding import Finding
from mldcbp.cli.weights import prepare_network
from mldcbp.core.messages import Refusal
from mldcbp.core.options import DEFAULT_WINDOW, ClassifierOptions, FolderOptions

if TYPE_CHECKING:
    from mldcbp.batch.examples import ListedExamples
    from mldcbp.batch.listing import Listing
    from mldcbp.classifier.estimator import TextureClassifier
    from mldcbp.classifier.examples import Examples
    from mldcbp.results.scores import Report
    from mldcbp.results.splits import Splits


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
            raise Refusal("Give either --train-size or --per-class.")
        if size is not None and not (0 < size < 1 or (size >= 1 and size.is_integer())):
            raise Refusal(f"--train-size is {size:g}. Give a share below 1, or a whole number.")

    @property
    def sized(self) -> bool:
        return self.train_size is not None or self.per_class is not None

    def divide(self, examples: "Examples", seed: int) -> "Splits":
        from mldcbp.results.splits import Protocol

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
    reading: FolderOptions,
    classifier: ClassifierOptions,
    network_model: options.NetworkModel = None,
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

    from mldcbp.results.methods import ReportContent
    from mldcbp.results.report import write_report
    from mldcbp.results.scores import score

    model = new_model(classifier, network_model)
    listing = list_source(source, chosen, finding, reading, report)
    if running.dry_run:
        show_listing(listing, running)
        return
    if splitting.sized and any(image.group for image in listing.images):
        raise Refusal("Groups are held out whole. Leave out --train-size and --per-class.")
    prepare_network(model, listing)
    with connected(running.scheduler), progress_bars() as bar:
        listed = choose_examples(listing, chosen, bar("Listing"))
        examples, notes = listed.measure(model, bar("Measuring"))
        scores = score(model, examples, splitting.divide(examples, chosen.seed), bar("Scoring"))

    counts = count_classes(examples.classes)
    if running.as_json:
        show_json(scores.to_dict() | {"examples": counts, "notes": notes})
    else:
        show_scores(scores, counts)
        show_notes(notes, listing)
    if report:
        model.fit_examples(examples).object_finder_ = listing.images[0].finder
        title = source.resolve().name
        content = ReportContent(
            model, title, scores=scores, examples=examples, read=listing.load, notes=notes
        )
        write_report(report, content, overwrite=running.overwrite)
        tell(f"Wrote {report}.")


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
    reading: FolderOptions,
    classifier: ClassifierOptions,
    network_model: options.NetworkModel = None,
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
        raise Refusal("--scribbles takes no --regions, --table, --by-plane or --sample.")
    if scribbles and (classifier.network or network_model):
        raise Refusal("A map gains nothing from a network. Leave out --network.")
    if (window or background) and not scribbles:
        option = "--window" if window else "--background"
        raise Refusal(f"{option} is for --scribbles. Give it to `mldcbp map` instead.")
    if downsample and not scribbles:
        raise Refusal("--downsample is for --scribbles. Leave it out.")

    from mldcbp.batch.examples import fit_and_score, measure_scribbles
    from mldcbp.classifier.pixels.class_map import background_classes
    from mldcbp.results.explaining import describe_levels

    model = new_model(classifier, network_model)
    values = None
    listing = list_source(
        source, replace(chosen, regions=scribbles or chosen.regions), finding, reading, output
    )
    if running.dry_run:
        show_listing(listing, running)
        return
    prepare_network(model, listing)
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

    report = None if isinstance(score, str) else score
    why_no_score = score if isinstance(score, str) else ""
    notes += tuple(filter(None, [why_no_score, describe_levels(model)]))
    counts = count_classes(examples.classes)
    if running.as_json:
        scores = report and report.to_dict()
        show_json({"model": str(output), "examples": counts, "score": scores, "notes": notes})
        return
    if report:
        show_scores(report, counts)
    show_notes(notes, listing)
    tell(f"Wrote {output}.")


def new_model(classifier: ClassifierOptions, network_model: str | None) -> "TextureClassifier":
    from mldcbp.classifier.estimator import TextureClassifier

    network = network_model or classifier.network
    return TextureClassifier(**replace(classifier, network=network).as_dict())


def list_source(
    source: Path,
    chosen: options.Examples,
    finding: Finding,
    reading: FolderOptions,
    result: Path | None,
) -> "Listing":
    from mldcbp.batch.listing import list_folder

    listing = list_folder(
        source,
        regions=chosen.regions,
        table=chosen.table,
        class_folders=True,
        by_plane=chosen.by_plane,
        **reading.as_dict(),
    )
    listing.check_results([result] if result else [])
    if understood := listing.describe():
        tell(understood)  # before the work, so that it can be stopped
    return finding.applied_to(listing)


def choose_examples(
    listing: "Listing", chosen: options.Examples, progress: Callable[[int, int], None]
) -> "ListedExamples":
    from mldcbp.batch.examples import list_examples
    from mldcbp.classifier.examples import check_count

    if not chosen.sample:  # before every mask is read
        check_count(sum(len(image.classes) for image in listing.images))
    listed = list_examples(listing, progress)
    return listed.sample(chosen.sample, chosen.seed) if chosen.sample else listed


def count_classes(classes: Iterable[object]) -> dict[str, int]:
    return dict(sorted(Counter(map(str, classes)).items()))


def show_notes(notes: Iterable[str], listing: "Listing") -> None:
    said_before = listing.describe()
    for note in notes:
        if note != said_before:
            show(note)


def show_scores(report: "Report", counts: dict[str, int]) -> None:
    recall = report.recall.rename(str).map("{:.1%}".format)
    show_table(
        ["Class", "Examples", "Recognised"], [(name, n, recall[name]) for name, n in counts.items()]
    )
    show(f"\n{report}")
