import errno
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from zsltool.errors import ZslError
from zsltool.runtime import locks

fcntl = pytest.importorskip("fcntl")


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def no_flock(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, "no flock here")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)


def enter(path):
    with locks.exclusive(path, wait=False):
        return True


def test_without_flock_a_job_killed_on_another_machine_does_not_keep_the_lock(tmp_path, no_flock):
    lease = tmp_path / "lock-lease"
    with locks.exclusive(tmp_path / "lock"):
        left_behind = lease.read_text()
    assert socket.gethostname() in left_behind
    lease.write_text(left_behind.replace(f"={socket.gethostname()}", "=another-machine"))
    assert enter(tmp_path / "lock")


def test_without_flock_a_living_job_keeps_the_lock(tmp_path, no_flock):
    with locks.exclusive(tmp_path / "lock"), ThreadPoolExecutor() as pool, pytest.raises(ZslError, match="Another"):
        pool.submit(enter, tmp_path / "lock").result()
