"""Files that a user asks for with --out. Only a command's own, unedited output is replaced, unless they say so."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from zsltool.errors import UsageError
from zsltool.store import personal
from zsltool.store.files import checksum, committing


@dataclass(frozen=True)
class Outputs:
    command: str
    overwrite: bool = False

    def _mark(self, path: Path) -> str:
        return f"{self.command} {checksum(path)}"

    def check(self, *paths: Path) -> None:
        """Refuse before any work is done, or any of these files is written."""
        for path in paths:
            if path.is_dir():
                raise UsageError(f"{path} is a folder. Give --out another name.")
            holds_data = not self.overwrite and path.exists() and path.stat().st_size
            if holds_data and personal.read("outputs", str(path.resolve())) != self._mark(path):
                raise UsageError(
                    f"{path} exists, and is not the unedited output of an earlier `zsltool {self.command}`. "
                    "Choose another --out, or give --overwrite."
                )

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yields a temporary path with the same ending, which becomes `path` once it is whole."""
        self.check(path)
        with committing(path) as partial:
            yield partial
            self.check(path)
        personal.write("outputs", str(path.resolve()), self._mark(path))
