"""Gathering what is wrong with a data set, so that a user hears all of it at once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from zsltool.errors import ZslError


class Problems(list[str]):
    @contextmanager
    def gathered(self) -> Iterator[None]:
        """Record a ZslError from the block and carry on after it."""
        try:
            yield
        except ZslError as error:
            self.append(str(error))

    def raise_any(self) -> None:
        if len(self) > 1:
            raise ZslError("\n  ".join([f"{len(self)} problems:", *self]))
        if self:
            raise ZslError(self[0])


def short_list(items: Sequence[object], most: int = 5) -> str:
    """The first few of `items`, and a count of the rest."""
    shown = ", ".join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


@contextmanager
def reading(path: Path, remedy: str) -> Iterator[None]:
    """Turn a failure to read `path` into a message. Parsers raise almost any type for a damaged file."""
    try:
        yield
    except ZslError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ZslError(f"{path}: cannot be read ({cause}). {remedy}") from error
