"""Reports as single HTML files, in which users' text stays text."""

from importlib.metadata import version
from typing import Any

import jinja2
import pandas as pd

from mldcbp.core.atomic import PathLike, replacing
from mldcbp.evaluation.conditions import describe_difference

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mldcbp.io.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["difference"] = describe_difference


def _percent(share: float) -> str:
    return "–" if pd.isna(share) else f"{share:.1%}"


def _number(value: float) -> str:
    if pd.isna(value):
        return "–"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


_TEMPLATES.filters.update(percent=_percent, number=_number)


def write_html(template_name: str, path: PathLike, *, overwrite: bool, **context: Any) -> None:
    """Render a file of `templates/`, which may use the filters `percent` and `number`."""
    page = _TEMPLATES.get_template(template_name).render(
        version=version("napari-mldcbp"), **context
    )
    with replacing(path, overwrite=overwrite) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
