"""Writes that either finish or leave the old file as it was."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mldcbp.core.messages import Message, Option

PathLike = str | os.PathLike[str]

_FULL = "the disk is full. Free some space, or choose another disk."
_FORBIDDEN = (
    "it is open in another program, or you may not write there. Close it, or choose another folder."
)
_CAUSES: dict[int | None, str] = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EFBIG: "the disk cannot hold so large a file. Choose another disk.",
    errno.EROFS: "the disk is read-only. Choose another disk.",
    errno.EACCES: _FORBIDDEN,
    errno.EPERM: _FORBIDDEN,
    errno.EISDIR: "a folder has that name. Choose another name.",
    errno.ENAMETOOLONG: "the name is too long. Choose a shorter one.",
}


def check_target(path: PathLike, *, overwrite: bool) -> Path:
    """Refuse a path that cannot be written, before any long work is spent on it."""
    target = Path(path).expanduser()
    if os.name == "nt" and (unfit := re.search(r'[<>:"|?*]', target.name)):
        raise OSError(
            f"Windows allows no {unfit[0]} in a name such as {target.name}. Leave it out."
        )
    if target.exists() and not overwrite:
        raise FileExistsError(
            Message(
                f"{target} exists. Choose another name, or replace it with ",
                Option("overwrite", True),
                ".",
            )
        )
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"The folder {target.parent} is read-only. Choose another folder.")
    if target.is_file():  # Windows will not replace a file that Excel, say, has open
        with explaining_write_errors(target):
            target.open("rb+").close()
    return target


@contextmanager
def explaining_write_errors(target: Path) -> Iterator[None]:
    """Put the system's reason for a failed write into words that name the file and the cure."""
    try:
        yield
    except OSError as error:
        cause = _CAUSES.get(error.errno)
        culprit = str(error.filename or target)
        # Inputs are read while a result is written, and their errors are not the result's.
        about_input = cause is _FORBIDDEN and culprit != str(target) and ".mldcbp-" not in culprit
        if cause is None or about_input:
            raise
        raise type(error)(f"{target} could not be written: {cause}") from error


@contextmanager
def replacing(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """Yield a draft path, which takes the place of `path` only if the block succeeds."""
    target = check_target(path, overwrite=overwrite)
    # Beside the target, because a rename is atomic only within one file system. Not from
    # tempfile, whose folders are private: on Windows the result would stay so.
    folder = target.with_name(f".mldcbp-{secrets.token_hex(4)}")
    draft = folder / target.name
    old = folder / f"{target.name}.old"
    with explaining_write_errors(target):
        folder.mkdir()
        try:
            yield draft
            check_target(target, overwrite=overwrite)  # it may have appeared in the meantime
            if draft.is_file():
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            elif target.exists():  # no system renames a folder over another
                target.rename(old)
            draft.replace(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)  # should this fail too, the folder is kept
            shutil.rmtree(folder, ignore_errors=True)


_NO_LOCKS = {errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS}


class Lock:
    """A lock on a file beside `path`. The system lets go of it when its process dies."""

    def __init__(self, path: Path) -> None:
        self._lock = FileLock(path.with_suffix(".lock"), blocking=False, thread_local=False)

    def acquire(self) -> bool:
        """Take the lock, or return False if another program holds it. Some disks have no locks."""
        try:
            self._lock.acquire()
        except Timeout:
            return False
        except NotImplementedError:
            pass
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
        return True

    def release(self) -> None:
        self._lock.release(force=True)
