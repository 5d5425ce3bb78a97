"""What train-head and finetune share: a request becomes a plan, and the plan a finished run."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from zsltool.config import presets
from zsltool.config.recipe import Recipe, fingerprint
from zsltool.config.settings import OPERATIONAL, read_overrides
from zsltool.config.workspace import Location, Workspace
from zsltool.console import say
from zsltool.data.record import Dataset
from zsltool.data.words import attribute_vectors
from zsltool.errors import ZslError
from zsltool.heads.base import Head
from zsltool.heads.registry import full_method, head_class, method_file
from zsltool.runtime.hardware import Hardware, memory_advice
from zsltool.stages.inputs import command_line
from zsltool.store import files
from zsltool.store.run import BACKBONE, FINAL, METHOD_FILE, Plan, RunFolder, Runs
from zsltool.training.calibration import Gamma
from zsltool.training.fits import Fitter
from zsltool.training.protocol import carry_out
from zsltool.training.sources import Source

Config = Location | Mapping[str, Any]
"""A TOML file of settings, or the settings themselves."""
_MEMORY_ADVICE = (
    "Raise accumulate (--set accumulate=4 keeps the batch and splits it) or lower batch_size or width; for "
    "finetune, also --set checkpointing=true or a smaller --unfreeze."
)


@dataclass(frozen=True)
class Request:
    """What a user asks of a training stage."""

    method: str | None = None
    name: str | None = None
    preset: str | None = None
    word_vectors: Location = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    becomes_current: bool = True

    @classmethod
    def of(
        cls,
        method: str | None,
        name: str | None,
        preset: str | None,
        word_vectors: Location,
        config: Config,
        settings: Mapping[str, Any],
    ) -> "Request":
        presets.check_preset(preset)
        given = config if isinstance(config, Mapping) else read_overrides(Path(config) if config else None, ())
        overrides = {**given, **settings}
        words = Path(word_vectors).absolute() if word_vectors else None
        return cls(method and full_method(method), name, preset, words, overrides)

    def settings(self, method: "Method", dataset: str, inherited: Mapping[str, Any] | None = None) -> Any:
        """The method's defaults, under the inherited values or the preset, under the user's own."""
        base = presets.paper_settings(method.name, dataset) if self.preset else dict(inherited or {})
        return method.head_type.Settings.parse(base | {"gamma": None} | dict(self.overrides), method.name)

    def words(self, data: Dataset) -> np.ndarray | None:
        return attribute_vectors(Path(self.word_vectors), data.classes.attribute_names) if self.word_vectors else None

    def options(self) -> dict[str, Any]:
        def text(value: Any) -> str:
            return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

        assignments = [f"{key}={text(value)}" for key, value in self.overrides.items()]
        return {"method": self.method, "preset": self.preset, "word_vectors": self.word_vectors, "set": assignments}


@dataclass(frozen=True)
class Method:
    name: str
    head_type: type[Head]
    code: bytes | None
    """The file of a user's own method."""

    @classmethod
    def named(cls, name: str | None) -> "Method":
        name = full_method(name or presets.DEFAULT_METHOD)
        code = path.read_bytes() if (path := method_file(name)) else None
        return cls(name, head_class(name, code), code)

    @classmethod
    def of(cls, run: RunFolder, trust_code: bool) -> "Method":
        """A run may come from a stranger, so its copy of a method's file is run only where the user has the
        same file outside the run, or says so."""
        name = run.plan.method
        if (path := method_file(name)) is None:
            return cls(name, head_class(name), None)
        code = run.verified(METHOD_FILE).read_bytes()
        own = path.is_file() and not path.resolve().is_relative_to(run.folder.resolve()) and path.read_bytes() == code
        if not (own or trust_code):
            raise ZslError(
                f"The run {run.name} needs the code of {path}, which is missing or has changed. It holds a copy, "
                f"{run.folder / METHOD_FILE}: read it, and give --trust-code to run it."
            )
        return cls(name, head_class(name, code), code)

    @property
    def short_name(self) -> str:
        return self.name.rpartition(":")[2].lower()


def _digest(*arrays: np.ndarray | None) -> str:
    return fingerprint([None if a is None else [a.shape, hashlib.sha256(a.tobytes()).hexdigest()] for a in arrays])


def training_digest(data: Dataset, keys: np.ndarray) -> str:
    seen, labels = data.classes.seen, data.labels[data.train]
    order = np.lexsort((labels, keys[data.train]))
    places = seen.cumsum()
    folds = [places[fold] for fold in data.validation_folds]
    return _digest(keys[data.train][order], places[labels][order], data.classes.attributes[seen], *folds)


@dataclass
class Job:
    """A run that is ready to be made."""

    stage: str
    request: Request
    method: Method
    settings: Any
    data: Dataset
    keys: np.ndarray
    recipe: Recipe
    words: np.ndarray | None
    backbone_file: Callable[[], Path]
    source: Callable[[], Source]
    earlier_commands: Sequence[str]
    input_options: Mapping[str, Any]
    """Those that give this stage the same input again."""
    parent: RunFolder | None = None
    unfrozen: range = range(0)
    tuned: range = range(0)

    def _plan(self) -> tuple[str, Plan]:
        data, table, method = self.data, self.data.classes, self.method
        trained_on = training_digest(data, self.keys)
        tested_on = _digest(self.keys[data.test], data.labels[data.test], table.attributes, table.seen)
        data_digest = fingerprint([trained_on, tested_on, table.names, table.attribute_names, table.encoding])
        identity = fingerprint(
            {
                "stage": self.stage,
                "method": [method.short_name, method.code and method.code.hex()],
                "preset": self.request.preset,
                "settings": self.settings.model_dump(mode="json", exclude=set(OPERATIONAL)),
                "features": self.recipe.model_copy(update={"taps": self.recipe.select(self.settings.blocks)}).key,
                "data": data_digest,
                "words": _digest(self.words),
                "parent": self.parent and self.parent.record.checksums[f"{FINAL}.safetensors"],
            }
        )
        parts = (data.name[:40], method.short_name[:40], *(["finetune"] if self.stage == "finetune" else []))
        name = self.request.name or re.sub(r"[^\w+-]+|^\W", "_", "-".join([*parts, identity[:8]]))
        command = command_line(self.stage, {**self.input_options, **self.request.options(), "name": name})
        return name, Plan(
            fingerprint=identity,
            stage=self.stage,
            method=method.name,
            preset=self.request.preset,
            parent=self.parent.name if self.parent else None,
            dataset=data.name,
            source=data.source,
            official=data.official,
            recipe=self.recipe,
            training_digest=trained_on,
            data_digest=data_digest,
            tuned_from=self.tuned.start if self.tuned else None,
            commands=(*self.earlier_commands, command),
            version=version("zsltool"),
        )

    def _fallback_gamma(self) -> Gamma:
        if self.parent:
            return Gamma(self.parent.record.gamma, "parent")
        published = presets.paper_settings(self.method.name, self.data.name) if self.request.preset else {}
        return Gamma(published["gamma"], "preset") if "gamma" in published else Gamma(0, "uncalibrated")

    def make(self, workspace: Workspace, hardware: Hardware) -> RunFolder:
        """Start the run, resume it, or find it finished."""
        runs = Runs(workspace.runs_dir)
        name, plan = self._plan()
        run = runs.named(name)
        with files.locked(run.folder) if hardware.is_first else nullcontext():
            if hardware.broadcast(hardware.is_first and self._claim(run, plan)):
                with memory_advice(_MEMORY_ADVICE):
                    head_type, source = self.method.head_type, self.source()
                    fitter = Fitter(
                        run,
                        self.data,
                        head_type,
                        self.settings,
                        source,
                        self.words,
                        self.parent,
                        self.unfrozen,
                        self.tuned,
                    )
                    carry_out(fitter, plan, self.keys, self._fallback_gamma())
            if hardware.is_first and self.request.becomes_current:
                runs.make_current(run)
        return hardware.broadcast(run)

    def _claim(self, run: RunFolder, plan: Plan) -> bool:
        """Whether there is work to do in the folder, which is then ready for it."""
        if run.started and run.plan.fingerprint != plan.fingerprint:
            raise ZslError(
                f"{'A finished' if run.finished else 'An unfinished'} run named {run.name} exists, with other "
                f"settings, data or features. Choose another --name, or run `zsltool runs remove {run.name}`."
            )
        if run.finished:
            say(f"The run {run.name} is finished already.")
            run.tidy()
            return False
        if not run.started and any(run.folder.glob("[!.]*")):
            raise ZslError(f"{run.folder} holds files and is not a run. Choose another --name.")
        backbone = self.backbone_file()
        run.begin(plan)
        files.share(backbone, run.folder / BACKBONE)
        run.write_classes(self.data.classes, self.words)
        if self.method.code is not None:
            files.write_bytes(run.folder / METHOD_FILE, self.method.code)
        return True
