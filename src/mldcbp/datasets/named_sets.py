"""The data sets of a comparison, each under a name of its own."""

import os
from collections.abc import Iterable, Mapping
from itertools import chain, count
from pathlib import Path
from typing import Any

from mldcbp.core.atomic import PathLike
from mldcbp.datasets.dataset import Dataset, load_dataset

Source = Dataset | PathLike
Sources = Source | Iterable[Source] | Mapping[str, Source]


def named_datasets(sources: Sources, **reading: Any) -> dict[str, Dataset]:
    """Unless a mapping names them, they go by their folders. `reading` is for `load_dataset`."""
    if isinstance(sources, Mapping):
        named = {str(name): _loaded(source, reading) for name, source in sources.items()}
    else:
        named = {}
        if isinstance(sources, str) or not isinstance(sources, Iterable):
            sources = [sources]
        for source in sources:
            data = _loaded(source, reading)
            folder = _folder_of(source).name
            names = chain([folder], (f"{folder} ({number})" for number in count(2)))
            named[next(name for name in names if name not in named)] = data
    if not named:
        raise ValueError("There is no data set to compare on. Give at least one.")
    return named


def _loaded(source: object, reading: dict[str, Any]) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | os.PathLike):
        return load_dataset(source, **reading)
    raise TypeError(
        f"A data set cannot be of type {type(source).__name__}. Give a folder of class folders, "
        "or what load_dataset returns."
    )


def _folder_of(source: Source) -> Path:
    given = source.listing.source if isinstance(source, Dataset) else source
    return Path(given).resolve()
