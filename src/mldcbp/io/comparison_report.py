"""A comparison as a file: a report to read, or a table to work on."""

from pathlib import Path
from typing import TYPE_CHECKING

from mldcbp.core.atomic import PathLike
from mldcbp.core.messages import Refusal
from mldcbp.io.tables import write_table
from mldcbp.results.figures import plot_ranking, to_svg
from mldcbp.results.report import write_html

if TYPE_CHECKING:
    from mldcbp.paper.comparison import Comparison


def write_comparison(comparison: "Comparison", path: PathLike, *, overwrite: bool = False) -> None:
    """Write one self-contained page to a .html file, or `comparison.summary` to a .csv file."""
    suffix = Path(path).suffix.lower()
    if suffix == ".csv":
        write_table(comparison.summary, path, overwrite=overwrite)
    elif suffix in {".html", ".htm"}:
        write_comparison_page(comparison, path, overwrite=overwrite)
    else:
        raise Refusal(f"{path} names no format for a comparison. End it in .html or .csv.")


def write_comparison_page(comparison: "Comparison", path: PathLike, *, overwrite: bool) -> None:
    ours = comparison.presets
    plot = to_svg(plot_ranking(comparison.ranking, ours))
    write_html(
        "comparison.html", path, overwrite=overwrite, comparison=comparison, ours=ours, plot=plot
    )
