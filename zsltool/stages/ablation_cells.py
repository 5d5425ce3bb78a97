"""From an ablation's rows and data sets to the request of each cell. What is wrong is refused before any work."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from zsltool.config import ablations
from zsltool.config.ablations import Row
from zsltool.config.grids import CHOICES, at_point, grid_points, method_title
from zsltool.config.recipe import Recipe
from zsltool.config.workspace import Location, Workspace
from zsltool.errors import UsageError
from zsltool.heads.registry import METHODS, Method
from zsltool.stages.train import train_on
from zsltool.stages.update import update
from zsltool.store.models import run_method, users_method
from zsltool.store.run import RunFolder
from zsltool.store.runs import Runs
from zsltool.workflow.inputs import choose_extraction, find_extraction
from zsltool.workflow.requests import Request

Stage = Callable[[Request, Workspace], RunFolder]
STAGES = ("train-head", "finetune")


@dataclass(frozen=True)
class Trial:
    """One row on one data set."""

    row: Row
    dataset: str
    """A benchmark's name or a folder's path."""
    make: Stage | None = None
    requests: Sequence[Request] = ()
    """One for each seed."""
    finished: Sequence[RunFolder] = ()


@dataclass(frozen=True)
class _Features:
    """What a row is trained on."""

    dataset: str
    recipe: Recipe
    make: Stage
    finetunes: bool


def _kind(run: RunFolder) -> tuple[Any, ...]:
    plan = run.plan
    return plan.method, plan.recipe.backbone, plan.stage, plan.transductive, plan.data_digest


def _transductive(make: Stage, request: Request, workspace: Workspace) -> RunFolder:
    run, device = make(request, workspace), request.overrides.get("device", "auto")
    return update(run, transductive=True, device=device, becomes_current=False, workspace=workspace)


@dataclass
class Planner:
    """Holds what all the rows share."""

    request: Request
    stage: str
    backbone: str | None
    seeds: int
    parent: RunFolder | None
    trust_code: bool
    workspace: Workspace
    table: str | None = None
    _methods: dict[str, Method] = field(default_factory=dict)
    _first_backbone: str | None = None

    def trials(
        self, rows: Sequence[Row], axes: Mapping[str, Sequence[Any]], datasets: Sequence[Location]
    ) -> list[Trial]:
        """The rows, or the named table's, at every point of the grid and on every data set."""
        found: dict[tuple[str, str], Trial] = {}
        offered: list[tuple[Method, bool]] = []
        for dataset in datasets:
            for row in self._rows(rows, axes, dataset):
                if row.runs:
                    found |= {(row.name, trial.dataset): trial for trial in self._listed(row)}
                    continue
                for point in self._points(row, axes, dataset):
                    chosen = at_point(row, point)
                    features = self._features(chosen, dataset)
                    method = self._method(chosen, features)
                    offered.append((method, features.finetunes))
                    usable = self._usable(point, method, features.finetunes)
                    own = at_point(row, usable)
                    own = own if own.name else replace(own, name=method.name, title=method_title(method.name))
                    found[own.name, features.dataset] = self._trial(own, method, features)
        self._refuse_unread({**self.request.overrides, **axes, "word_vectors": self.request.word_vectors}, offered)
        names = list(dict.fromkeys(name for name, _ in found))
        columns = list(dict.fromkeys(trial.dataset for trial in sorted(found.values(), key=lambda t: not t.requests)))
        return [found[name, column] for column in columns for name in names if (name, column) in found]

    def _rows(self, rows: Sequence[Row], axes: Mapping[str, Sequence[Any]], dataset: Location) -> Sequence[Row]:
        if not self.table:
            return rows or [Row("", {})]
        found = []
        # A named table's rows choose blocks by the backbone's depth.
        for point in grid_points({key: axes[key] for key in axes.keys() & {"backbone"}}):
            features = self._features(at_point(Row("", {}), point), dataset)
            own = ablations.table_rows(self.table, features.dataset, features.recipe.depth, self.request.preset)
            found += [at_point(row, point) for row in own]
        return found

    def _points(self, row: Row, axes: Mapping[str, Sequence[Any]], dataset: Location) -> Iterator[dict[str, Any]]:
        """`all` stands for every method that these features and this stage allow."""
        for point in grid_points(axes):
            if point.get("method") != "all":
                yield point
                continue
            features = self._features(at_point(row, point), dataset)
            for name, head in METHODS.items():
                can_read = features.recipe.has_tokens or not head.reads_tokens
                if not head.is_closed_form() if features.finetunes else can_read:
                    yield point | {"method": name}

    def _listed(self, row: Row) -> list[Trial]:
        by_dataset: dict[str, list[RunFolder]] = {}
        runs, found = Runs(self.workspace.runs_dir), []
        for name in row.runs:
            found += [run for run in runs.all() if run.finished and fnmatchcase(run.name, name)] or [runs.find(name)]
        for run in dict.fromkeys(found):
            by_dataset.setdefault(run.record.plan.source.dataset, []).append(run)
        for first, *others in by_dataset.values():
            if unlike := next((run for run in others if _kind(run) != _kind(first)), None):
                raise UsageError(
                    f"The row '{row.name}' lists {first.name} and {unlike.name}, which differ in method, backbone, "
                    "stage or data, so they are not seeds of one run. Give each its own row."
                )
        return [Trial(row, dataset, finished=runs) for dataset, runs in by_dataset.items()]

    def _features(self, row: Row, dataset: Location) -> _Features:
        stage, backbone = row.stage or self.stage, row.backbone or self.backbone
        if stage not in STAGES or (self.parent and stage != "finetune"):
            raise UsageError("--stage is train-head or finetune, and --run is for finetune.")
        if self.parent:
            from zsltool.stages.finetune import finetune_run

            make = partial(finetune_run, self.parent, dataset, backbone, trust_code=self.trust_code)
            return _Features(self.parent.plan.source.dataset, self.parent.plan.recipe, make, True)
        # Where no backbone is named, the later data sets keep to the first one's if they can.
        extraction = None if backbone else find_extraction(dataset, self._first_backbone, self.workspace)
        extraction = extraction or choose_extraction(dataset, backbone, self.workspace)
        name, recipe = extraction.source.dataset, extraction.entry.recipe
        if not backbone:
            self._first_backbone = self._first_backbone or recipe.backbone
        if stage == "train-head":
            return _Features(name, recipe, partial(train_on, extraction), False)
        from zsltool.stages.finetune import finetune_fresh

        return _Features(name, recipe, partial(finetune_fresh, name, recipe.backbone), True)

    def _method(self, row: Row, features: _Features) -> Method:
        name = row.method or self.request.method
        if name is None and self.parent:
            return run_method(self.parent, self.trust_code)
        if name is None:
            return Request(preset=row.preset or self.request.preset).chosen_method(features.recipe.has_tokens)
        if name not in self._methods:
            self._methods[name] = users_method(name)
        return self._methods[name]

    @staticmethod
    def _usable(values: Mapping[str, Any], method: Method, finetunes: bool) -> dict[str, Any]:
        known = {*CHOICES, *method.usable(values, finetunes)}
        if not method.reads_word_vectors:
            known.remove("word_vectors")
        return {key: value for key, value in values.items() if key in known}

    def _refuse_unread(self, given: Mapping[str, Any], offered: Sequence[tuple[Method, bool]]) -> None:
        """A value for all rows goes to those that have it. One that none has is a mistake."""
        unread = {key for key, value in given.items() if value is not None or key != "word_vectors"}
        for method, finetunes in offered:
            unread -= self._usable(given, method, finetunes).keys()
        if unread and offered:
            method, finetunes = next((each for each in offered if each[0].name == self.request.method), offered[0])
            if "word_vectors" in unread:
                raise UsageError("No row's method reads word vectors. Leave out --word-vectors.")
            method.settings(dict.fromkeys(key for key in given if key in unread), finetunes)

    def _trial(self, row: Row, method: Method, features: _Features) -> Trial:
        finetunes, shared = features.finetunes, self.request
        preset = row.preset or shared.preset
        overrides = method.usable(shared.overrides, finetunes)
        words = row.word_vectors or (shared.word_vectors if method.reads_word_vectors else None)
        request = Request.of(None, None, preset, words, overrides, {})
        request = replace(request, method=method.name, becomes_current=False)
        first = request.settings(method, features.dataset, finetunes=finetunes).protocol.seed
        # A row's own setting must exist. A wrong value fails that row alone.
        method.settings(dict.fromkeys(row.settings.keys() - method.usable(row.settings, finetunes).keys()), finetunes)

        words_of_name = [part for part in row.name.split(", ") if not part.startswith("method=")]
        label = "-".join(part.replace(" ", "") for part in words_of_name if part != method.name)[:60]
        request = replace(request, overrides=overrides | dict(row.settings), label=label)
        make = partial(_transductive, features.make) if row.transductive else features.make
        if "seed" in row.settings or method.head_type.is_closed_form():
            return Trial(row, features.dataset, make, [request])
        requests = [
            replace(request, overrides={**request.overrides, "seed": seed}, label=f"{label}-seed={seed}".lstrip("-"))
            for seed in range(first, first + self.seeds)
        ]
        return Trial(row, features.dataset, make, requests)
