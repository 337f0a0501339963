"""Writes that either finish or leave the old file as it was."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


def check_target(path: PathLike, *, overwrite: bool) -> Path:
    """Refuse a path that cannot be written, before any long work is spent on it."""
    target = Path(path).expanduser()
    if target.exists() and not overwrite:
        raise FileExistsError(f"{target} exists. Choose another name, or ask to overwrite it.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")
    return target


@contextmanager
def replacing(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """Yield a draft path, which takes the place of `path` only if the block succeeds."""
    target = check_target(path, overwrite=overwrite)
    # Beside the target, because a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=".mldcbp-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        elif target.is_dir():
            target.rename(Path(folder, f"{target.name}.old"))
        draft.replace(target)
