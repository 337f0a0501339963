"""A comparison as a file: a report to read, or a table to work on."""

from pathlib import Path

from mldcbp.core.atomic import PathLike
from mldcbp.evaluation.comparison import Comparison
from mldcbp.evaluation.methods import DEFAULT, PAPER
from mldcbp.io.reports.figures import to_svg
from mldcbp.io.reports.html import write_html
from mldcbp.io.reports.ranking_figure import plot_ranking
from mldcbp.io.tables import write_table


def write_comparison(comparison: Comparison, path: PathLike, *, overwrite: bool = False) -> None:
    """Write one self-contained page to a .html file, or `comparison.summary` to a .csv file."""
    suffix = Path(path).suffix.lower()
    if suffix == ".csv":
        write_table(comparison.summary, path, overwrite=overwrite)
    elif suffix in {".html", ".htm"}:
        write_comparison_page(comparison, path, overwrite=overwrite)
    else:
        raise ValueError(f"{path} names no format for a comparison. End it in .html or .csv.")


def write_comparison_page(comparison: Comparison, path: PathLike, *, overwrite: bool) -> None:
    ours = PAPER, DEFAULT
    plot = to_svg(plot_ranking(comparison.ranking, ours))
    write_html(
        "comparison.html", path, overwrite=overwrite, comparison=comparison, ours=ours, plot=plot
    )
