"""A table of objects as AnnData, for scanpy and squidpy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.core.atomic import PathLike, replacing
from mldcbp.core.columns import KEY, text_column


def is_h5ad(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".h5ad"


def require_anndata() -> Any:
    try:
        import anndata
    except ImportError as error:
        raise ImportError(
            'Writing .h5ad files needs anndata. Run: pip install "napari-mldcbp[anndata]"'
        ) from error
    return anndata


def write_h5ad(
    table: pd.DataFrame, path: PathLike, *, channels: Sequence[str], overwrite: bool = False
) -> None:
    """From a table with measures, whose means are those of `channels`."""
    anndata = require_anndata()
    table = table.dropna(subset="label")
    means = [name for name in table if name.startswith("intensity_mean")]
    names = [":".join(key) for key in zip(*(text_column(table, n) for n in KEY), strict=True)]
    # HDF5 takes a slash in a name for a folder.
    columns = {name.replace("/", "_"): _plain(table, name) for name in table if name not in means}
    cells = anndata.AnnData(
        table[means].to_numpy(np.float32),
        obs=pd.DataFrame(columns, _plain_index(names)),
        var=pd.DataFrame(index=_plain_index(channels)),
        obsm={"spatial": table[["centroid_column", "centroid_row"]].to_numpy(float)},
    )
    with replacing(path, overwrite=overwrite) as draft:
        cells.write_h5ad(draft)


def _plain_index(texts: Sequence[str]) -> pd.Index:
    """Most releases of anndata cannot write the strings of pandas 3."""
    return pd.Index(texts, dtype=object)


def _plain(table: pd.DataFrame, name: str) -> Any:
    """Numbers or flags, or else categories of text."""
    column = table[name]
    if column.dtype.kind not in "biuf":
        text = text_column(table, name)
        return pd.Categorical(
            np.where(text == "", np.array(None), text),
            _plain_index(sorted(set(text) - {""})),
        )
    return column.to_numpy(
        float if column.isna().any() else getattr(column.dtype, "numpy_dtype", None)
    )
