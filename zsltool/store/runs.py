"""The folder of runs: their names, and which is the current one."""

import re
from dataclasses import dataclass
from pathlib import Path

from zsltool.config.workspace import Location
from zsltool.data.problems import short_list
from zsltool.errors import UsageError, ZslError
from zsltool.store.files import read_record, write_record
from zsltool.store.run import RunFolder

_NAME = re.compile(r"\w[\w.,+=@ -]{0,119}")
_CURRENT = ".zsltool-current.json"


@dataclass(frozen=True)
class Runs:
    folder: Path

    def named(self, name: str) -> RunFolder:
        """The place of a run that may not exist yet."""
        if not _NAME.fullmatch(name) or name != name.strip():
            raise UsageError(f"'{name}' cannot name a run. Use up to 120 letters, digits and . _ - + = characters.")
        return RunFolder(self.folder / name)

    def all(self) -> list[RunFolder]:
        return [run for run in map(RunFolder, sorted(self.folder.glob("*/"))) if run.started]

    def exactly(self, run: Location) -> RunFolder:
        """By its whole name or its path."""
        if run is None or not str(run).strip():
            raise UsageError("A run's name is empty. `zsltool runs` lists the names.")
        path = Path(run).expanduser()
        for found in map(RunFolder, (self.folder / run, path.absolute() if path.is_symlink() else path.resolve())):
            if found.started:
                return found
        raise ZslError(f"There is no run '{run}' in {self.folder}. `zsltool runs` lists those that --run takes.")

    def find(self, run: Location) -> RunFolder:
        """By its name, a part of that which no other run has, or its path. With None, the current one."""
        if run is None and (run := self.current()) is None:
            raise ZslError(f"There is no current run in {self.folder}. Run `zsltool train-head`, or give --run.")
        try:
            return self.exactly(run)
        except ZslError:
            matches = [found for found in self.all() if str(run).strip() and str(run) in found.name]
            # An update's name starts with its parent's.
            matches = [found for found in matches if found.name.endswith(f"-{run}")] or matches
            if len(matches) > 1:
                names = short_list([found.name for found in matches])
                raise ZslError(f"Several runs have '{run}' in their names: {names}. Give more of the name.") from None
            if not matches:
                raise
        return matches[0]

    def current(self) -> str | None:
        path = self.folder / _CURRENT
        name = str(read_record(path, "Delete it, and give --run.").get("run")) if path.is_file() else None
        return name if name and RunFolder(self.folder / name).started else None

    def make_current(self, run: RunFolder) -> None:
        write_record(self.folder / _CURRENT, {"run": run.name})
