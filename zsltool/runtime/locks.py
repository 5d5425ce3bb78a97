"""A lock between commands that a killed one does not keep, on any file system."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from zsltool.console import say
from zsltool.errors import ZslError

LEASE_SECONDS = 60.0
_NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}


@contextmanager
def exclusive(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock file `path`.

    Some clusters' file systems have no `flock`. There the holder keeps renewing a lease, and others take it over
    once it has stood still for `LEASE_SECONDS`, since they cannot see whether a job on another machine is alive.
    """
    # Imported here, because commands that only read should not wait for it.
    from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

    def take(lock: BaseFileLock, patience: float) -> BaseFileLock:
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if wait or patience:
                say(f"Waiting for another zsltool command that is writing in {path.parent}")
            lock.acquire(timeout=-1 if wait else patience)
        return lock

    try:
        try:
            held = take(FileLock(path, fallback_to_soft=False), patience=0)
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            held = take(SoftFileLease(f"{path}-lease", lease_duration=LEASE_SECONDS), patience=1.5 * LEASE_SECONDS)
    except Timeout:
        raise ZslError(f"Another zsltool command is writing in {path.parent}. Let it finish first.") from None
    try:
        yield
    finally:
        held.release()
