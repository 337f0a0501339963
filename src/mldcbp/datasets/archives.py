"""Zip and tar archives, unpacked for as long as something uses them."""

import os
import re
import shutil
import tarfile
import tempfile
import weakref
import zipfile
from pathlib import Path

from mldcbp.io.images.zarr_stores import is_zarr_store
from mldcbp.io.refusals import BadFileError, refusing_damage

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

# Even images that are mostly black shrink by less than this, taken together.
_HIGHEST_RATIO = 200
_HARMLESS_BYTES = 2**29
_MOST_MEMBERS = 1_000_000


class UnpackedArchive:
    """A temporary folder that goes with the last reference to this object, or with Python."""

    def __init__(self, archive: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="mldcbp-"))
        self.remove = weakref.finalize(self, _remove, self.folder, os.getpid())
        try:
            with refusing_damage(archive, "a zip or tar archive"):
                unpack = _unzip if archive.suffix.lower() == ".zip" else _untar
                unpack(archive, self.folder)
            if is_zarr_store(self.folder):  # zipped from the inside, so it has no name yet
                name = re.sub(r"(\.zarr)?\.(zip|tgz|tar.*)$", ".zarr", archive.name, flags=re.I)
                members = list(self.folder.iterdir())
                (self.folder / name).mkdir()
                for member in members:
                    member.rename(self.folder / name / member.name)
        except BaseException:
            self.remove()
            raise


def _unzip(archive: Path, folder: Path) -> None:
    try:
        # macOS writes UTF-8 names without saying so.
        opened = zipfile.ZipFile(archive, metadata_encoding="utf-8")
    except UnicodeDecodeError as error:
        raise BadFileError(
            f"{archive} has file names that are not UTF-8. Unpack it, and give the folder."
        ) from error
    with opened:
        members = opened.infolist()
        _check_room(archive, len(members), sum(m.file_size for m in members), _free(folder))
        for member in members:
            member.filename = member.filename.replace("\\", "/")  # as PowerShell 5 writes them
            opened.extract(member, folder)  # which drops any "..", and makes no links


def _untar(archive: Path, folder: Path) -> None:
    size = 0
    free = _free(folder)
    with tarfile.open(archive, encoding="utf-8") as opened:
        for count, member in enumerate(opened, 1):
            size += member.size
            _check_room(archive, count, size, free)
            opened.extract(member, folder, filter="data")  # which refuses to leave the folder


def _free(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def _check_room(archive: Path, count: int, size: int, free: int) -> None:
    plausible = max(_HARMLESS_BYTES, _HIGHEST_RATIO * archive.stat().st_size)
    if count > _MOST_MEMBERS or size > min(plausible, free):
        raise BadFileError(
            f"{archive} unpacks to at least {size / 2**30:,.1f} GiB in {count:,} files, too much "
            "for a temporary folder. If you trust it, unpack it yourself and give the folder."
        )


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker must leave it to its parent
        shutil.rmtree(folder, ignore_errors=True)
