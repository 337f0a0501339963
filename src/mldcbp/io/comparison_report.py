"""A comparison as a file: a report to read, or a table to work on."""

from pathlib import Path

from mldcbp.core.atomic import PathLike
from mldcbp.evaluation.comparison import Comparison
from mldcbp.evaluation.methods import DEFAULT, PAPER
from mldcbp.io.reports.charts import Axis, logarithmic_ticks, place_labels
from mldcbp.io.reports.html import write_html
from mldcbp.io.tables import write_table

_QUARTERS = (0, 0.25, 0.5, 0.75, 1)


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
    ranking = comparison.ranking
    time_axis = Axis(logarithmic_ticks(ranking["milliseconds"]), 70, 920, logarithmic=True)
    wins_axis = Axis(_QUARTERS, 470, 30)
    points = list(zip(ranking["milliseconds"], ranking["win_ratio"], strict=True))
    write_html(
        "comparison.html",
        path,
        overwrite=overwrite,
        comparison=comparison,
        ours=(PAPER, DEFAULT),
        time_axis=time_axis,
        wins_axis=wins_axis,
        labels=place_labels(ranking["method"], points, time_axis, wins_axis),
    )
