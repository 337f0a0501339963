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
_TEMPLATES.filters["percent"] = lambda share: f"{share:.1%}" if share == share else "–"
_TEMPLATES.globals["difference"] = describe_difference
_TEMPLATES.filters["number"] = lambda n: (
    "–" if pd.isna(n) else f"{n:,.0f}" if n >= 100 else f"{n:.3g}"
)


def write_html(template_name: str, path: PathLike, *, overwrite: bool, **context: Any) -> None:
    """Render a file of `templates/`, which may use the filters `percent` and `number`."""
    page = _TEMPLATES.get_template(template_name).render(
        version=version("napari-mldcbp"), **context
    )
    with replacing(path, overwrite=overwrite) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
