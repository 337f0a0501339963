"""`mldcbp compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from mldcbp.cli import options
from mldcbp.cli.console import progress_bars, show, show_json, show_table, tell
from mldcbp.core.messages import Refusal
from mldcbp.core.options import FolderOptions

if TYPE_CHECKING:
    from mldcbp.paper.comparison import Comparison


def compare(
    folders: Annotated[list[Path], Argument(help="Folders of class folders, or their archives.")],
    *,
    report: Annotated[Path | None, Option(help="An HTML file for the tables and the plot.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A CSV file for the means, ranks and wins.")
    ] = None,
    scores: Annotated[Path | None, Option(help="A CSV file for the score of every split.")] = None,
    descriptors: Annotated[
        str | None, Option(metavar="LIST", help="Only these rivals, as in LBP,LTP.")
    ] = None,
    splits: Annotated[
        int, Option(metavar="N", min=1, help="How many splits; given groups, at most.")
    ] = 100,
    train_size: Annotated[
        float, Option(metavar="SHARE", min=0.01, max=0.99, help="The share to learn from.")
    ] = 0.5,
    per_class: Annotated[
        int | None, Option(metavar="N", min=1, help="Learn from N images of each class instead.")
    ] = None,
    group_pattern: Annotated[str | None, options.declared(FolderOptions, "group_pattern")] = None,
    group_by_folder: Annotated[bool, options.declared(FolderOptions, "group_by_folder")] = False,
    sample: options.Sample = None,
    seed: options.Seed = 0,
    axes: Annotated[str | None, options.declared(FolderOptions, "axes")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Rank MLD-CBP and its rivals on your images, as the paper does on its own.

    Every method gets the same splits. Rules for γ, PCA and LDA are measured too.

    \b
    Examples:
      mldcbp compare cells/ tissue/ --report comparison.html -o comparison.csv
      mldcbp compare cells/ --descriptors LBP,LTP --splits 20
      mldcbp compare tiles/ --group-pattern 'slide[0-9]+' --json
    """
    targets = [path for path in (report, output, scores) if path]
    if len({path.resolve() for path in targets}) < len(targets):
        raise Refusal("--report, --output and --scores name the same file. Give each its own.")
    for path in targets:
        options.check_file(path, overwrite=overwrite)

    from mldcbp.io.comparison_report import write_comparison_page
    from mldcbp.io.tables import write_table
    from mldcbp.paper.compare import compare as run_comparison
    from mldcbp.paper.compare import named_datasets

    datasets = named_datasets(
        folders, group_pattern=group_pattern, group_by_folder=group_by_folder, axes=axes
    )
    for data in datasets.values():
        data.listing.check_results(targets)
    if sample:
        datasets = {name: data.sample(sample, seed=seed) for name, data in datasets.items()}
    with progress_bars() as bar:
        comparison = run_comparison(
            datasets,
            descriptors=None if descriptors is None else descriptors.replace(",", " ").split(),
            splits=splits,
            train_size=train_size,
            per_class=per_class,
            seed=seed,
            progress=bar("Comparing"),
        )

    if report:
        write_comparison_page(comparison, report, overwrite=overwrite)
    for table, target in (comparison.summary, output), (comparison.scores, scores):
        if target:
            write_table(table, target, overwrite=overwrite)
    if as_json:
        show_json(comparison.to_dict())
    else:
        _show_comparison(comparison)
    for data in datasets.values():
        for note in data.listing.notes():
            tell(note)
    for path in targets:
        tell(f"Wrote {path}.")


def _show_comparison(comparison: "Comparison") -> None:
    for name, protocol in comparison.datasets["protocol"].items():
        show(f"{name}: {protocol}")
    accuracy, rules, reductions = (
        table.map("{:.1%}".format, na_action="ignore").fillna("–")
        for table in (comparison.accuracy, comparison.gamma_study, comparison.reductions)
    )
    ranking = comparison.ranking
    show("")
    show_table(
        ["Method", f"Wins of {comparison.contests}", "ms", *accuracy.columns],
        [
            (row.method, row.wins, f"{row.milliseconds:.2f}", *accuracy.loc[row.method])
            for row in ranking.itertuples()
        ],
    )
    for heading, table in ("γ, for MLD-CBP", rules), ("PCA and LDA", reductions):
        show("")
        show_table([heading, *table.columns], table.itertuples())
    show(f"\n{comparison.caveat}")
    for row in ranking[ranking["reconstruction"]].itertuples():
        show(f"{row.method} {row.assumed}")
