"""The run folder. `run.json` is written last, with every other file's checksum: without it a run is unfinished."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, ValidationError

from zsltool.config.recipe import Frozen, Recipe
from zsltool.config.workspace import Location
from zsltool.data.record import ClassTable, DataSource
from zsltool.errors import UsageError, ZslError
from zsltool.metrics import Outcomes
from zsltool.store import files
from zsltool.store.files import checksum, committing, damaged, read_record, write_bytes, write_record

RECORD, PLAN, CHECKPOINT, BACKBONE, METHOD_FILE = (
    "run.json",
    "plan.json",
    "checkpoint.safetensors",
    "backbone.safetensors",
    "method.py",
)
CLASSES, CLASS_ARRAYS, OUTCOMES, EMBEDDINGS, POOLED = (
    "classes.json",
    "classes.npz",
    "test-outcomes.npz",
    "test-embeddings.npy",
    "test-pooled.npy",
)
SWEEP, REPORT = "sweep", "report.html"
"""Where eval and report write unless told otherwise."""
FINAL = "final"
_SCRATCH = (CHECKPOINT, "draft-*.safetensors", PLAN)
_DERIVED = (f"{SWEEP}.csv", f"{SWEEP}.png", REPORT)
_FITS = (f"{FINAL}.safetensors", "calibration-[123].safetensors")
_CONTENTS = (*_FITS, BACKBONE, METHOD_FILE, CLASSES, CLASS_ARRAYS, OUTCOMES, EMBEDDINGS, POOLED)
_NAME = re.compile(r"\w[\w.,+=@ -]{0,119}")
_CURRENT = ".zsltool-current.json"

History = list[dict[str, float]]
"""One fit's losses, an entry an epoch."""


class Plan(Frozen):
    """What a run is asked to be. It is written first, so that only the same command resumes the run."""

    fingerprint: str
    stage: str
    method: str
    """A method's name, or the absolute FILE.py:CLASS."""
    preset: str | None
    parent: str | None
    dataset: str
    source: DataSource
    official: bool
    recipe: Recipe
    training_digest: str
    """Of the training images and their classes."""
    data_digest: str
    """Of those, the test images and the unseen classes."""
    tuned_from: int | None
    """The first block of the backbone that may differ from the pretrained one."""
    commands: tuple[str, ...]
    """Those that repeat the run, from `extract` on."""
    version: str


class Record(Frozen):
    plan: Plan
    settings: dict[str, Any]
    """Every setting, with what validation chose filled in."""
    gamma: float
    gamma_source: str
    validation: dict[str, float] | None
    """Means over the calibration fits, at their γ."""
    folds: tuple[int, ...]
    test: dict[str, float | None]
    history: dict[str, History]
    notes: tuple[str, ...]
    parameters: int
    multiply_adds: int
    """The head's, for one image."""
    seconds: float
    checksums: dict[str, str] = Field(default_factory=dict)


def calibration_fit(fold: int) -> str:
    return f"calibration-{fold}"


def _write_arrays(path: Path, **arrays: Any) -> None:
    np.savez(content := io.BytesIO(), **arrays)
    write_bytes(path, content.getbuffer())


@dataclass(frozen=True)
class RunFolder:
    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder.absolute())

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def remedy(self) -> str:
        return f"Restore it from a copy, or run `zsltool runs remove {self.name}` and train again."

    @property
    def finished(self) -> bool:
        return (self.folder / RECORD).is_file()

    @property
    def started(self) -> bool:
        return self.finished or (self.folder / PLAN).is_file()

    def _validated(self, name: str, model: Any) -> Any:
        try:
            return model.model_validate(read_record(self.folder / name, self.remedy))
        except ValidationError:
            raise damaged(self.folder / name, self.remedy) from None

    @property
    def plan(self) -> Plan:
        return self.record.plan if self.finished else self._validated(PLAN, Plan)

    @cached_property
    def record(self) -> Record:
        if not self.finished:
            raise ZslError(f"The run {self.name} is unfinished. Resume it with `{self.plan.commands[-1]}`.")
        return self._validated(RECORD, Record)

    def verified(self, name: str) -> Path:
        path = self.folder / name
        if not path.is_file() or checksum(path) != self.record.checksums.get(name):
            raise damaged(path, self.remedy)
        return path

    def weights_file(self, fit: str) -> Path:
        return self.verified(f"{fit}.safetensors")

    def draft_file(self, fit: str) -> Path:
        """A finished fit of an unfinished run."""
        return self.folder / f"draft-{fit}.safetensors"

    def keep_weights(self, fit: str, file: Path) -> None:
        files.share(file, self.folder / f"{fit}.safetensors")

    def begin(self, plan: Plan) -> None:
        write_record(self.folder / PLAN, plan.model_dump(mode="json"))

    def finish(self, record: Record) -> None:
        sums = {path.name: checksum(path) for pattern in _CONTENTS for path in self.folder.glob(pattern)}
        write_record(self.folder / RECORD, record.model_dump(mode="json") | {"checksums": sums})
        self.tidy()

    def tidy(self) -> None:
        for path in [path for pattern in _SCRATCH for path in self.folder.glob(pattern)]:
            path.unlink()

    def remove(self) -> None:
        files.remove_own(self.folder, (*_DERIVED, *_CONTENTS, *_SCRATCH, RECORD))

    def write_classes(self, table: ClassTable, word_vectors: np.ndarray | None) -> None:
        words = {} if word_vectors is None else {"word_vectors": word_vectors}
        _write_arrays(self.folder / CLASS_ARRAYS, seen=table.seen, attributes=table.attributes, **words)
        described = ("names", "attribute_names", "groups", "encoding")
        write_record(self.folder / CLASSES, {field: getattr(table, field) for field in described})

    @cached_property
    def class_arrays(self) -> dict[str, np.ndarray]:
        with np.load(self.verified(CLASS_ARRAYS)) as stored:
            return dict(stored)

    @cached_property
    def classes(self) -> ClassTable:
        text, arrays = read_record(self.verified(CLASSES), self.remedy), self.class_arrays
        names, attribute_names = tuple(text["names"]), tuple(text["attribute_names"])
        return ClassTable(
            names, arrays["seen"], attribute_names, arrays["attributes"], text["groups"], text["encoding"]
        )

    def write_outcomes(self, outcomes: Outcomes, keys: np.ndarray) -> None:
        _write_arrays(self.folder / OUTCOMES, keys=keys, **outcomes._asdict())

    def outcomes(self) -> tuple[Outcomes, np.ndarray]:
        """The test images' outcomes and content keys."""
        with np.load(self.verified(OUTCOMES)) as stored:
            return Outcomes(*(stored[field] for field in Outcomes._fields)), stored["keys"]

    @contextmanager
    def writing_rows(self, name: str, count: int) -> Iterator[Callable[[np.ndarray], None]]:
        """Stream a .npy of `count` rows to the disk, a batch at a time."""
        with committing(self.folder / name) as partial, partial.open("wb") as file:

            def append(rows: np.ndarray) -> None:
                if not file.tell():
                    header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (count, *rows.shape[1:])}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(rows.tobytes())

            yield append
            if not file.tell():
                append(np.zeros((0, 0), np.float32))

    def rows(self, name: str, images: np.ndarray) -> np.ndarray:
        """These test images' rows of a .npy."""
        return np.array(np.load(self.verified(name), mmap_mode="r")[images])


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

    def find(self, run: Location) -> RunFolder:
        """By name or by path; without either, the current one."""
        if (run := run or self.current()) is None:
            raise ZslError(f"There is no current run in {self.folder}. Run `zsltool train-head`, or give --run.")
        for found in map(RunFolder, (self.folder / run, Path(run).expanduser().resolve())):
            if found.started:
                return found
        raise ZslError(f"There is no run '{run}' in {self.folder}. `zsltool runs` lists those that --run takes.")

    def current(self) -> str | None:
        path = self.folder / _CURRENT
        name = str(read_record(path, "Delete it, and give --run.").get("run")) if path.is_file() else None
        return name if name and RunFolder(self.folder / name).started else None

    def make_current(self, run: RunFolder) -> None:
        write_record(self.folder / _CURRENT, {"run": run.name})
