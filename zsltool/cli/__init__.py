"""Parse, call one stage, print. A command imports what it needs when it runs, so that help is quick."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
from types import FrameType

from zsltool.cli import ablate, data, importing, manage, pipeline, predict, results, update  # noqa: F401  (Each adds commands.)
from zsltool.cli.app import app
from zsltool.console import printable
from zsltool.errors import ZslError

_STOPS = signal.SIGINT, signal.SIGTERM


class _Stopped(BaseException):
    """Ctrl-C or SIGTERM. typer would end a KeyboardInterrupt without a word."""


def _stop(number: int, frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_DFL)
    raise _Stopped(128 + number)


def _fail(message: str, status: int) -> None:
    print(printable(message), file=sys.stderr)
    sys.exit(status)


def main() -> None:
    atexit.register(gc.freeze)  # Python's last search for garbage, through all of torch, would only delay the exit.
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal or pipe can encode γ, or a class's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in _STOPS:
        signal.signal(number, _stop)
    try:
        app(prog_name="zsltool")
    except ZslError as error:
        _fail(f"Error: {error}", error.exit_status)
    except _Stopped as stop:
        _fail("Stopped. What was finished is kept, and the same command goes on from there.", stop.args[0])
    except MemoryError:
        _fail("Error: out of memory. Lower the batch size, or free some memory.", 1)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = (
            "The disk is full. Make room, and the same command goes on"
            if full
            else "Check the path and its permissions"
        )
        _fail(f"Error: {error}. {remedy}.", 1)
    finally:
        for number in _STOPS:
            signal.signal(number, signal.SIG_DFL)
