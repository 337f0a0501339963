"""Keeping two programs from writing one file."""

import errno
from pathlib import Path

from filelock import FileLock, Timeout

_NO_LOCKS = {errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS}


class Lock:
    """On a file beside `path`. The system lets go of it when its process dies."""

    def __init__(self, path: Path) -> None:
        self._lock = FileLock(path.with_suffix(".lock"), blocking=False, thread_local=False)

    def acquire(self) -> bool:
        """False if another program holds it. On a disk that has no locks, none does."""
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
