"""Gathering what is wrong with a data set, so that a user hears all of it at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from zsltool.errors import ZslError


class Problems(list[str]):
    def __init__(self) -> None:
        super().__init__()
        self.lines: defaultdict[Path, set[int]] = defaultdict(set)
        """The lines of each file that have a problem."""

    def add_at(self, path: Path, lines: Sequence[int], message: str) -> None:
        """Record one problem that all these lines have. With no lines there is no problem."""
        if lines:
            self.lines[path].update(lines)
            self.append(f"{path}, {line_list(lines)}: {message}")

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


def short_list(items: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    """The first few of `items`, and a count of the rest."""
    shown = separator.join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def quoted_list(items: Iterable[str], most: int = 5) -> str:
    """The first few distinct `items`, each in quotes and cut to a readable length."""
    return short_list([repr(item if len(item) <= 60 else item[:59] + "…") for item in dict.fromkeys(items)], most)


def line_list(lines: Sequence[int], most: int = 5) -> str:
    return f"line {lines[0]}" if len(lines) == 1 else f"lines {short_list(lines, most)}"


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
