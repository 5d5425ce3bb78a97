"""Running the real command."""

import contextlib
import io
import json
import signal
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import h5py

from zsltool.cli import main

TINY = ("--backbone", "test_vit", "--weights", "random", "--image-size", 64)
"""Six blocks of width 64, with a 4×4 grid."""
QUICK = ("--epochs", 1, "--set", "folds=1")
ROOT = Path(__file__).parents[1]


class Done(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def zsl(*words, status=0):
    """The command's `main`, in this process, which spares importing torch again."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["zsltool", *map(str, words)]),
        mock.patch.object(signal, "signal"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as exit:
            found = exit.code or 0
    assert found == status, err.getvalue()
    return Done(out.getvalue(), err.getvalue())


def settings(**values):
    return [word for key, value in values.items() for word in ("--set", f"{key}={value}")]


def record(run):
    return json.loads(Path("runs", run, "run.json").read_text())


def weights(run, fit="final"):
    from safetensors.torch import load_file

    return load_file(Path("runs", run, f"{fit}.safetensors"))


def same_tensors(first, second):
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)


def cached_rows(cache):
    """Each stored row's bytes, by entry, image and array."""
    rows = {}
    for path in Path(cache).glob("*/shard-*.h5"):
        with h5py.File(path) as file:
            for kind in ("pooled", "tokens"):
                for block, values in file[kind].items():
                    for key, row in zip(file["keys"][:], values[:], strict=True):
                        rows[path.parent.name, key, kind, block] = row.tobytes()
    return rows
