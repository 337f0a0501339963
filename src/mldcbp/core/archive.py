"""A zip of JSON and plain arrays. Nothing in it is ever executed. See docs/formats.md."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, field, fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mldcbp.core.atomic import PathLike, replacing
from mldcbp.core.messages import Refusal

Stored = TypeVar("Stored")

MAX_BYTES = 2**31
_MAX_HEADER_BYTES = 2**26
_HEADER = "header.json"


Arrays = dict[str, np.ndarray]


class Damaged(Refusal):
    """What an archive holds does not fit together."""


def write_archive(
    path: PathLike,
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    *,
    overwrite: bool,
) -> None:
    if sum(array.nbytes + 256 for array in arrays.values()) > MAX_BYTES - _MAX_HEADER_BYTES:
        raise Refusal(f"The {kind} would take over 2 GB, the most that a file may hold.")
    content = {"format": f"mldcbp {kind}", "version": version, **header}
    # Uncompressed, so that a reader can hold every size against that of the file itself.
    with replacing(path, overwrite=overwrite) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(_HEADER, json.dumps(content, indent=1, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


@contextmanager
def read_archive(
    path: PathLike, kind: str, version: int
) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """Yield the header and the arrays. A block that fails on them reports a damaged file."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    with _blaming(path, kind):
        archive = zipfile.ZipFile(path)
    with archive:
        with _blaming(path, kind):
            declared = sum(member.file_size for member in archive.infolist())
            if declared > min(path.stat().st_size, MAX_BYTES):
                raise Damaged(f"it declares {declared:,} bytes, more than it can hold")
            if archive.getinfo(_HEADER).file_size > _MAX_HEADER_BYTES:
                raise Damaged("its header is too long")
            header = json.loads(archive.read(_HEADER))
            stated = header["format"]
            is_newer = header["version"] > version
        if stated != f"mldcbp {kind}":
            raise Refusal(f"{path.name} holds {stated!r}, not an MLD-CBP {kind}.")
        if is_newer:
            raise Refusal(
                f"{path.name} is in format version {header['version']}, newer than this "
                f"release's {version}. Upgrade napari-mldcbp to open it."
            )
        with _blaming(path, kind):
            members = [member for member in archive.infolist() if member.filename != _HEADER]
            yield (
                header,
                {m.filename.removesuffix(".npy"): _read_array(archive, m) for m in members},
            )


@contextmanager
def _blaming(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise
    except Exception as error:  # zipfile, json and numpy each fail in many ways on bad bytes
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Refusal(
            f"{path.name} is damaged, or is not an MLD-CBP {kind}: {cause}. Use another copy."
        ) from error


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if (
            dtype.kind not in "buif"
            or math.prod(shape) * dtype.itemsize != member.file_size - file.tell()
        ):
            raise Damaged(f"{member.filename} declares {shape} {dtype}, which it does not hold")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def stored(name: str, default: Any = MISSING) -> Any:
    """Declare a dataclass field that files hold under `name`, whatever the code calls it."""
    return field(default=default, metadata={"stored as": name})


def stored_fields(instance: Any) -> dict[str, Any]:
    """List the `stored` fields of a dataclass by their names in a file."""
    names = _stored_names(instance)
    return {name: getattr(instance, attribute) for name, attribute in names.items()}


def from_stored_fields(kind: type[Stored], values: Mapping[str, Any], **others: Any) -> Stored:
    """Build a dataclass from its `stored_fields`, and from `others` that files do not hold."""
    names = _stored_names(kind)
    return kind(**{names[name]: value for name, value in values.items()}, **others)


def _stored_names(kind: Any) -> dict[str, str]:
    return {one.metadata["stored as"]: one.name for one in fields(kind) if one.metadata}
