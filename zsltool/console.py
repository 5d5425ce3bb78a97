"""Notices and progress, on standard error: live in a terminal, plain lines in a pipe."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Protocol

PIPED_LINE_SECONDS = 10
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_QUIET = ContextVar("quiet", default=False)


class Advance(Protocol):
    def __call__(self, count: int, status: str = "") -> None: ...


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name cannot drive the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def is_speaker() -> bool:
    return os.environ.get("RANK", "0") == "0" and not _QUIET.get()


@contextmanager
def quiet() -> Iterator[None]:
    """Say nothing within the block."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def counted(count: int, unit: str) -> str:
    """`unit` is a plural that ends in s."""
    return f"{count} {unit.removesuffix('s') if count == 1 else unit}"


def say(message: str) -> None:
    """Print a notice. Under torchrun only the first process speaks."""
    if is_speaker():
        print(printable(message), file=sys.stderr, flush=True)


def readable_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


@contextmanager
def progress(
    title: str, total: int | None, unit: str = "images", done: int = 0, live: bool = True
) -> Iterator[Advance]:
    """Show the count, rate and time left of long work. Yields `advance(count, status)`.

    `live` is False where results go to the same terminal.
    """
    started = spoken = time.monotonic()
    at_start, latest = done, ""

    def describe(count: int, status: str) -> str:
        nonlocal done, latest
        done, latest = done + count, status or latest
        rate = (done - at_start) / max(time.monotonic() - started, 1e-9)
        if total is None:
            return f"{done} {unit}, {rate:.1f}/s"
        left = timedelta(seconds=round(max(total - done, 0) / rate)) if rate else "?"
        return f"{done}/{total} {unit}, {rate:.1f}/s, {left} left  {latest}".rstrip()

    def advance_piped(count: int, status: str = "") -> None:
        nonlocal spoken
        line = describe(count, status)
        if time.monotonic() - spoken >= PIPED_LINE_SECONDS:
            spoken = time.monotonic()
            say(f"{title}: {line}")

    if not (live and sys.stderr.isatty() and is_speaker()):
        yield advance_piped
    else:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        name, state = (TextColumn(f"{{task.{key}}}", markup=False) for key in ("description", "fields[line]"))
        with Progress(
            name, BarColumn(16), state, console=Console(stderr=True), transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task(printable(title), total=total, completed=done, line="")

            def advance_live(count: int, status: str = "") -> None:
                bar.update(task, advance=count, line=describe(count, status))

            yield advance_live
    if (seconds := time.monotonic() - started) >= 1:
        rate = (done - at_start) / seconds
        say(f"{title}: {counted(done - at_start, unit)} in {seconds:.0f} s, {rate:.1f}/s  {latest}".rstrip())
