"""The run folder. `run.json` is written last, with every other file's checksum: without it a run is unfinished."""

import io
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from zsltool.data.record import ClassTable
from zsltool.errors import ZslError
from zsltool.metrics import Outcomes
from zsltool.store import files, migrations
from zsltool.store.files import checksum, committing, damaged, read_record, write_bytes, write_record
from zsltool.store.records import FINAL, Plan, Record

RECORD = "run.json"
PLAN = "plan.json"
CHECKPOINT = "checkpoint.safetensors"
BACKBONE = "backbone.safetensors"
METHOD_FILE = "method.py"
NEIGHBOURS = "method-imports"
TENSORBOARD = "tensorboard"
CLASSES = "classes.json"
CLASS_ARRAYS = "classes.npz"
TRAINING_KEYS = "training-keys.npz"
EXAMPLES, UNLABELLED = "examples.npz", "unlabelled.npz"
READER = "reader.npz"
OUTCOMES = "test-outcomes.npz"
EMBEDDINGS = "test-embeddings.npy"
POOLED = "test-pooled.npy"
SWEEP, REPORT = "sweep", "report.html"
"""Where eval and report write unless told otherwise."""

_SCRATCH = (CHECKPOINT, "draft-*.safetensors", PLAN)
_DERIVED = (f"{SWEEP}.csv", f"{SWEEP}.png", REPORT)
_MODEL = (f"{FINAL}.safetensors", "calibration-[0123].safetensors", BACKBONE, METHOD_FILE, CLASSES, CLASS_ARRAYS)
_CONTENTS = (*_MODEL, READER, TRAINING_KEYS, EXAMPLES, UNLABELLED, OUTCOMES, EMBEDDINGS, POOLED)


@dataclass(frozen=True)
class RunFolder:
    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder.absolute())

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def title(self) -> str:
        """Its name, as the heading of a result."""
        return (
            f"{self.name} (transductive)" if self.plan.transductive and "transductive" not in self.name else self.name
        )

    @property
    def remedy(self) -> str:
        return f"Restore it from a copy, or run `zsltool runs remove {self.name}` and train again."

    @property
    def finished(self) -> bool:
        return (self.folder / RECORD).is_file()

    @property
    def started(self) -> bool:
        return self.finished or (self.folder / PLAN).is_file()

    @cached_property
    def stored(self) -> dict[str, Any]:
        """The record in the format in which it was written."""
        return read_record(self.folder / RECORD, self.remedy)

    @property
    def format(self) -> int:
        return self.stored["format"]

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValidationError, KeyError, TypeError, AttributeError):
            raise damaged(self.folder / name, self.remedy) from None

    @property
    def plan(self) -> Plan:
        if self.finished:
            return self.record.plan
        with self._reading(PLAN):
            return Plan.model_validate(migrations.plan(read_record(self.folder / PLAN, self.remedy)))

    @cached_property
    def record(self) -> Record:
        if not self.finished:
            raise ZslError(f"The run {self.name} is unfinished. Resume it with `{self.plan.commands[-1]}`.")
        with self._reading(RECORD):
            return Record.model_validate(migrations.record(self.stored))

    @property
    def embedding_key(self) -> str:
        """Equal for two runs that give every photograph the same embedding, and observe the same traits in it."""
        sums = self.record.checksums
        return f"{self.plan.recipe.key}-{sums[f'{FINAL}.safetensors']}{sums.get(READER, '')}"

    def has(self, name: str) -> bool:
        return name in self.record.checksums

    def verified(self, name: str) -> Path:
        path = self.folder / name
        if not path.is_file() or checksum(path) != self.record.checksums.get(name):
            raise damaged(path, self.remedy)
        return path

    def backbone_file(self) -> Path:
        return self.verified(BACKBONE)

    def write_sources(self, sources: Mapping[str, bytes]) -> None:
        """A user's method: its own file first, then those that it imports."""
        for number, (name, code) in enumerate(sources.items()):
            write_bytes(self.folder / (f"{NEIGHBOURS}/{name}" if number else METHOD_FILE), code)

    def sources(self, file_name: str) -> dict[str, bytes]:
        """What `write_sources` was given."""
        imported = [name for name in self.record.checksums if name.startswith(f"{NEIGHBOURS}/")]
        stored = {file_name: METHOD_FILE} | {name.removeprefix(f"{NEIGHBOURS}/"): name for name in imported}
        return {name: self.verified(place).read_bytes() for name, place in stored.items()}

    def begin(self, plan: Plan) -> None:
        write_record(self.folder / PLAN, plan.model_dump(mode="json"))

    def finish(self, record: Record) -> None:
        paths = [path for pattern in (*_CONTENTS, f"{NEIGHBOURS}/**/*.py") for path in self.folder.glob(pattern)]
        sums = {path.relative_to(self.folder).as_posix(): checksum(path) for path in paths}
        write_record(self.folder / RECORD, record.model_dump(mode="json") | {"checksums": sums})
        self.tidy()

    def tidy(self) -> None:
        for path in [path for pattern in _SCRATCH for path in self.folder.glob(pattern)]:
            path.unlink()

    def remove(self) -> None:
        """A run that is only a link loses the link, and what that leads to stays."""
        if self.folder.is_symlink():
            self.folder.unlink()
            return
        for name in (NEIGHBOURS, TENSORBOARD):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        files.remove_own(self.folder, (*_DERIVED, *_CONTENTS, *_SCRATCH, RECORD))

    def write_classes(self, table: ClassTable, word_vectors: np.ndarray | None) -> None:
        values = {field.name: getattr(table, field.name) for field in fields(table)}
        arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        words = {} if word_vectors is None else {"word_vectors": word_vectors}
        self.write_arrays(CLASS_ARRAYS, **arrays, **words)
        write_record(self.folder / CLASSES, {name: value for name, value in values.items() if name not in arrays})

    def write_arrays(self, name: str, **arrays: Any) -> None:
        np.savez(content := io.BytesIO(), **arrays)
        write_bytes(self.folder / name, content.getbuffer())

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        with np.load(self.verified(name)) as stored:
            return dict(stored)

    @property
    def word_vectors(self) -> np.ndarray | None:
        return self.arrays(CLASS_ARRAYS).get("word_vectors")

    @cached_property
    def classes(self) -> ClassTable:
        stored: dict[str, Any] = read_record(self.verified(CLASSES), self.remedy) | self.arrays(CLASS_ARRAYS)
        stored |= {name: tuple(stored[name]) for name in ("names", "attribute_names")}
        return ClassTable(**{field.name: stored[field.name] for field in fields(ClassTable) if field.name in stored})

    def write_training_keys(self, keys: np.ndarray, labels: np.ndarray) -> None:
        self.write_arrays(TRAINING_KEYS, keys=keys, labels=labels)

    def trained_as(self, keys: np.ndarray) -> np.ndarray:
        """The class under which each of these images was trained on, or −1."""
        stored = self.arrays(TRAINING_KEYS)
        labels = dict(zip(stored["keys"].tolist(), stored["labels"].tolist(), strict=True))
        return np.array([labels.get(key, -1) for key in keys.tolist()], np.int64)

    def training_keys(self) -> np.ndarray | None:
        """The content keys of the labelled images that it learned from. A run of format 1 does not have them."""
        found = [self.arrays(name)["keys"] for name in (TRAINING_KEYS, EXAMPLES) if self.has(name)]
        return np.concatenate(found) if found else None

    def unlabelled_keys(self) -> set[bytes]:
        """Those of the images that updates gave it without labels."""
        return set(self.arrays(UNLABELLED)["keys"].tolist()) if self.has(UNLABELLED) else set()

    def share_trained_files(self, parent: "RunFolder") -> None:
        """Take all that training gave the parent, by links where possible."""
        wanted = (f"{FINAL}.safetensors", BACKBONE, METHOD_FILE, TRAINING_KEYS, READER)
        for name in parent.record.checksums:
            if name in wanted or (name.startswith(f"{NEIGHBOURS}/") and ".." not in name):
                files.share(parent.verified(name), self.folder / name)

    def write_outcomes(self, outcomes: Outcomes, keys: np.ndarray) -> None:
        self.write_arrays(OUTCOMES, keys=keys, **outcomes._asdict())

    def outcomes(self) -> tuple[Outcomes, np.ndarray]:
        """The test images' outcomes and content keys."""
        stored = migrations.outcomes(self.arrays(OUTCOMES), self.format)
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
