"""predict --sort-into: copies of photographs, in a folder for each answer. No file is moved, changed or replaced."""

import filecmp
import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from zsltool.data.images import files_under
from zsltool.data.labelled import NONE, UNSURE, folder_names
from zsltool.errors import UsageError
from zsltool.store.files import committing

SURE_ENOUGH = 0.7
"""The least probability for a class's own folder, unless the user gives another."""
_MOST_EMPTY_FOLDERS = 1000


class Sorter:
    def __init__(self, folder: Path, class_names: Sequence[str], inputs: Sequence[Path]) -> None:
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"--sort-into {folder} is a file. Give a folder.")
        target = folder.resolve()
        for given in map(Path.resolve, inputs):
            if target.is_relative_to(given) or given.is_relative_to(target):
                raise UsageError(f"--sort-into {folder} would mix the copies with {given}. Choose a folder apart.")
        self.folder, self.folders = folder, dict(zip(class_names, folder_names(class_names), strict=True))
        # A person moves a photograph more safely into a folder that is there than into one that they must name.
        for name in (*self.folders.values(), NONE) if len(class_names) <= _MOST_EMPTY_FOLDERS else ():
            (folder / name).mkdir(parents=True, exist_ok=True)
        self.counts = Counter[str]()
        self._earlier = defaultdict(list)
        for name in files_under(folder) if folder.is_dir() else ():
            if (folder / name).is_file():
                self._earlier[(folder / name).stat().st_size].append(folder / name)

    def add(self, item: Mapping[str, Any]) -> Path | None:
        """The new copy of an item's photograph. None if one is there already, where a person may have moved it."""
        original, answer = Path(item["image"]), item["answer"]
        if any(filecmp.cmp(original, other, shallow=False) for other in self._earlier.get(original.stat().st_size, ())):
            self.counts["already"] += 1
            return None
        name = self.folders[answer] if answer is not None else UNSURE if item["unsure"] else NONE
        names = (f"{original.stem} ({n}){original.suffix}" if n > 1 else original.name for n in count(1))
        target = next(path for path in (self.folder / name / each for each in names) if not path.exists())
        with committing(target) as partial:
            shutil.copyfile(original, partial)
        shutil.copystat(original, target)
        self.counts[name if answer is None else "named"] += 1
        return target

    def summary(self) -> str:
        text = (
            f"Copied photographs into {self.folder}: {self.counts['named']} to their classes, "
            f"{self.counts[UNSURE]} to {UNSURE} and {self.counts[NONE]} to {NONE}."
        )
        return f"{text} There already: {self.counts['already']}." if self.counts["already"] else text
