"""A run's identity: all that it is made from, as a plan and a name."""

import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from zsltool.config.recipe import Recipe, fingerprint
from zsltool.config.settings import OPERATIONAL, RunSettings
from zsltool.console import say
from zsltool.data.record import Dataset
from zsltool.errors import ZslError
from zsltool.heads.code import code_digest, sources_digest
from zsltool.heads.registry import Method
from zsltool.store import files
from zsltool.store.cache import Entry
from zsltool.store.records import Plan
from zsltool.store.run import RunFolder
from zsltool.workflow.inputs import command_line
from zsltool.workflow.requests import Request


class Imported(NamedTuple):
    """A head that was trained elsewhere."""

    file: Path
    weights: Mapping[str, Tensor]


@dataclass(frozen=True)
class Origin:
    """What a run is made from."""

    data: Dataset
    recipe: Recipe
    word_vectors: np.ndarray | None
    source: Entry | RunFolder
    """The cache entry or the parent run, which holds the backbone's weights."""
    commands: Sequence[str]
    """Those that made the source."""
    options: Mapping[str, Any]
    """Those that give this stage the same input again."""
    imported: Imported | None = None

    @property
    def parent(self) -> RunFolder | None:
        return self.source if isinstance(self.source, RunFolder) else None


def digest(*arrays: np.ndarray | None) -> str:
    return fingerprint([None if a is None else [a.shape, hashlib.sha256(a.tobytes()).hexdigest()] for a in arrays])


def training_digest(data: Dataset) -> str:
    seen, labels, keys = data.classes.seen, data.labels[data.train], data.keys[data.train]
    order, places = np.lexsort((labels, keys)), seen.cumsum()
    folds = [places[fold] for fold in data.validation_folds]
    return digest(keys[order], places[labels][order], data.classes.attributes[seen], *folds)


def tuned_blocks(origin: Origin, settings: RunSettings) -> range:
    """The backbone's blocks that this run trains, and any that its parent did."""
    if settings.finetune is None:
        return range(0)
    own = settings.finetune.unfrozen(max(settings.blocks))
    return range(min(own.start, (origin.parent and origin.parent.plan.tuned_from) or own.stop), own.stop)


def make_plan(origin: Origin, request: Request, method: Method, settings: RunSettings) -> tuple[str, Plan]:
    """The run's name and plan."""
    data, table, parent = origin.data, origin.data.classes, origin.parent
    stage, tuned = "finetune" if settings.finetune else "train-head", tuned_blocks(origin, settings)
    stage = "import-checkpoint" if (imported := origin.imported) else stage
    trained_on = training_digest(data)
    tested_on = digest(data.keys[data.test], data.labels[data.test], table.attributes, table.seen)
    data_digest = fingerprint([trained_on, tested_on, table.names, table.attribute_names, table.encoding])
    code = fingerprint([code_digest(method.head_type), method.sources and sources_digest(method.sources)])
    identity = fingerprint(
        {
            "stage": stage,
            "method": [method.short_name, code],
            "preset": request.preset,
            "settings": {key: value for key, value in settings.values().items() if key not in OPERATIONAL},
            "features": origin.recipe.only(settings.blocks).key,
            "data": data_digest,
            "words": digest(origin.word_vectors),
            "parent": parent and parent.embedding_key,
        }
        | ({"weights": digest(*(tensor.numpy() for tensor in imported.weights.values()))} if imported else {})
    )
    parts = [data.name[:40], method.short_name[:40], *(["finetune"] if settings.finetune else [])]
    words = "-".join(filter(None, (*parts, request.label)))[:110]
    name = request.name or request.existing.get(identity) or re.sub(r"[^\w+=.-]+|^\W", "_", f"{words}-{identity[:8]}")
    if imported:
        command = f"{command_line(stage, {**origin.options, 'name': name})} {shlex.quote(str(imported.file))}"
    else:
        command = command_line(stage, {**origin.options, **request.options(), "name": name})
    return name, Plan(
        fingerprint=identity,
        stage=stage,
        method=method.name,
        code=code,
        preset=request.preset,
        parent=parent.name if parent else None,
        dataset=data.name,
        source=data.source,
        official=data.official,
        recipe=origin.recipe,
        training_digest=trained_on,
        data_digest=data_digest,
        tuned_from=tuned.start if tuned else None,
        commands=(*origin.commands, command),
        version=version("zsltool"),
    )


@contextmanager
def claimed(run: RunFolder, plan: Plan) -> Iterator[bool]:
    """Be the only command that writes this run. Yields whether it is still to be made."""
    with files.locked(run.folder):
        if run.started and run.plan.fingerprint != plan.fingerprint:
            other = "code" if run.plan.code != plan.code else "settings, data or features"
            raise ZslError(
                f"{'A finished' if run.finished else 'An unfinished'} run named {run.name} exists, made with other "
                f"{other}. Choose another --name, or run `zsltool runs remove {run.name}`."
            )
        if not run.started and any(run.folder.glob("[!.]*")):
            raise ZslError(f"{run.folder} holds files and is not a run. Choose another --name.")
        if run.finished:
            say(f"The run {run.name} is finished already.")
            run.tidy()
        yield not run.finished
