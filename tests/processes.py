"""The command in a process of its own, forked from one that has imported torch already."""

import multiprocessing
import os
import resource
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["zsltool.cli", "zsltool.stages.demo", "zsltool.stages.ablate", "torch._dynamo"])


def _child(folder, words, log, largest_file, ready):
    from zsltool.cli import main
    from zsltool.store import shards

    os.chdir(folder)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    shards.SHARD_IMAGES = 16
    sys.argv = ["zsltool", *words]
    ready.set()
    main()


class Running:
    """With `largest_file`, a write beyond that size fails as it does on a full disk."""

    def __init__(self, *words, folder=".", largest_file=None):
        self.log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        ready = _FORKS.Event()
        arguments = Path(folder).absolute(), list(map(str, words)), self.log.name, largest_file, ready
        self.process = _FORKS.Process(target=_child, args=arguments)
        self.process.start()
        assert ready.wait(300)

    @property
    def output(self):
        return Path(self.log.name).read_text()

    def signal_after(self, seconds, number):
        """Whether it was still running then."""
        self.process.join(seconds)
        if running := self.process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)
        self.process.join(300)
        return running

    def finish(self, status=0):
        self.process.join(300)
        assert self.process.exitcode == status, self.output
        return self.output
