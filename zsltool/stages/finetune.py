"""finetune: a run or a fresh head, and images → a run whose backbone is trained too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zsltool.backbone.loading import restore_backbone
from zsltool.backbone.network import Backbone
from zsltool.backbone.tuning import for_training
from zsltool.config import presets
from zsltool.config.recipe import Preprocessing, Recipe
from zsltool.config.settings import OPERATIONAL
from zsltool.config.workspace import Location, Workspace
from zsltool.console import say
from zsltool.data.record import Dataset
from zsltool.data.sources import open_dataset
from zsltool.errors import UsageError, ZslError
from zsltool.runtime.hardware import Hardware, open_hardware
from zsltool.stages.inputs import (
    choose_source,
    extract_command,
    find_extraction,
    readable_keys,
    run_source,
    serves,
    source_options,
)
from zsltool.stages.jobs import Config, Job, Method, Request, training_digest
from zsltool.stages.networks import feature_choices, prepare_network, store_network
from zsltool.store.cache import Cache
from zsltool.store.run import BACKBONE, FINAL, RunFolder, Runs
from zsltool.store.weights import read_tensors, strip_prefix
from zsltool.training.fits import make_task
from zsltool.training.sources import ImageSource, Source, TailSource


@dataclass(frozen=True)
class Origin:
    """What fine-tuning starts from."""

    data: Dataset
    recipe: Recipe
    backbone_file: Path
    commands: Sequence[str]
    options: dict[str, Any]
    parent: RunFolder | None = None


def finetune(
    run: Location = None,
    *,
    fresh_head: bool = False,
    dataset: Location = None,
    backbone: str | None = None,
    method: str | None = None,
    name: str | None = None,
    preset: str | None = None,
    word_vectors: Location = None,
    config: Config = None,
    trust_code: bool = False,
    workspace: Workspace | None = None,
    **settings: Any,
) -> RunFolder:
    """Train the backbone with the head of `run`, or with a fresh one. Other keywords are settings."""
    workspace = workspace or Workspace()
    request = Request.of(method, name, preset, word_vectors, config, settings)
    if fresh_head or preset:
        if run is not None:
            raise UsageError("--fresh-head and --preset paper start from no run. Leave out --run, or those.")
        return finetune_fresh(dataset, backbone, request, workspace)
    return finetune_run(Runs(workspace.runs_dir).find(run), dataset, backbone, request, workspace, trust_code)


def _refuse_closed_form(method: Method) -> None:
    if method.head_type.is_closed_form():
        raise ZslError(
            f"{method.short_name} is a closed form: it has no loss whose gradient could train a backbone. "
            "Fine-tune a run of another method (--run), or start one with --fresh-head --method psvma+."
        )


def finetune_run(
    parent: RunFolder,
    dataset: Location,
    backbone: str | None,
    request: Request,
    workspace: Workspace,
    trust_code: bool = False,
) -> RunFolder:
    record, method = parent.record, Method.of(parent, trust_code)
    plan = record.plan
    _refuse_closed_form(method)
    same_backbone = backbone in (None, plan.recipe.backbone, plan.recipe.backbone.partition(".")[0])
    if request.method not in (None, plan.method) or request.word_vectors or not same_backbone:
        raise UsageError(
            f"The run {parent.name} fixes the method ({method.short_name}), the backbone ({plan.recipe.backbone}) "
            "and the word vectors. Give another --run, or --fresh-head."
        )
    inherited = {key: value for key, value in record.settings.items() if key not in OPERATIONAL}
    settings = request.settings(method, plan.dataset, inherited | dict(method.head_type.finetune_defaults))
    if settings.folds != record.settings["folds"]:
        raise UsageError(
            f"finetune continues the folds of {parent.name}. Set folds in train-head, or use --no-calibration."
        )
    if not record.folds:
        settings = settings.model_copy(update={"calibration": False})
    _check_shape(parent, method, settings)
    data = open_dataset(run_source(parent, dataset, workspace))
    origin = Origin(data, plan.recipe, parent.verified(BACKBONE), plan.commands, {"run": parent.name}, parent)
    with open_hardware(settings.device, settings.precision) as hardware:
        return _finetune(origin, method, settings, request, workspace, hardware)


def _check_shape(parent: RunFolder, method: Method, settings: Any) -> None:
    table, taps = parent.classes, parent.plan.recipe.select(settings.blocks)
    stored = strip_prefix("head", read_tensors(parent.weights_file(FINAL), parent.remedy)[0])
    fits = list(settings.blocks or ()) == parent.record.settings["blocks"]
    if fits:
        task = make_task(taps, table, int(table.seen.sum()), parent.class_arrays.get("word_vectors"))
        with torch.device("meta"):
            wanted = method.head_type(settings, task).state_dict()
        fits = {name: t.shape for name, t in wanted.items()} == {name: t.shape for name, t in stored.items()}
    if not fits:
        raise UsageError(
            f"These settings change the shape of {parent.name}'s head. Leave them out, or give --fresh-head."
        )


def finetune_fresh(dataset: Location, backbone: str | None, request: Request, workspace: Workspace) -> RunFolder:
    """The backbone is that of the features extracted last. Where there are none, none are needed."""
    method = Method.named(request.method)
    _refuse_closed_form(method)
    extraction = find_extraction(dataset, backbone, workspace)
    data = open_dataset(extraction.source if extraction else choose_source(dataset, (), None, workspace))
    settings = request.settings(method, data.source.dataset)
    with open_hardware(settings.device, settings.precision) as hardware:
        if extraction:
            entry, commands = extraction.entry, [extract_command(extraction)]
        else:
            choices = feature_choices(backbone, None, None, None, None, request.preset, method.name, "auto")
            entry, commands = (
                store_network(*prepare_network(choices, hardware), Cache(workspace.cache_dir), hardware),
                [],
            )
        recipe = entry.recipe
        if request.preset:
            paper = presets.paper_images(method.name)
            published = Preprocessing(**paper.preprocessing(recipe.preprocessing.size))
            recipe = recipe.model_copy(update={"preprocessing": published})
            if (recipe.backbone, published.size) != (paper.backbone, paper.size):
                note = f"The paper's backbone is {paper.backbone} at {paper.size} px; this run's is {recipe}."
                data = replace(data, notes=(*data.notes, note))
        root = source_options(data.source)["data_root"]
        options = {"fresh_head": True, "dataset": data.source.dataset, "data_root": root, "backbone": recipe.backbone}
        origin = Origin(data, recipe, entry.backbone_file(), commands, options)
        return _finetune(origin, method, settings, request, workspace, hardware)


def _finetune(
    origin: Origin, method: Method, settings: Any, request: Request, workspace: Workspace, hardware: Hardware
) -> RunFolder:
    data, recipe, parent = origin.data, origin.recipe, origin.parent
    keys = readable_keys(data, workspace)
    if parent and training_digest(data, keys) != parent.plan.training_digest:
        raise ZslError(
            f"The training images, seen classes or attributes of {data.name} are not those that {parent.name} was "
            "trained on. Run `zsltool extract` and `zsltool train-head` again, or give --fresh-head."
        )
    network = restore_backbone(recipe, origin.backbone_file)
    blocks = settings.blocks or method.head_type.blocks_read(recipe.blocks, settings)
    if max(blocks) > recipe.depth:
        raise UsageError(f"{recipe.backbone} has blocks 1 to {recipe.depth}, and no block {max(blocks)}.")
    if not set(blocks) <= set(recipe.blocks):
        recipe = recipe.model_copy(update={"taps": network.taps(sorted({*blocks, *recipe.blocks}))})

    end = max(blocks) + 1
    unfrozen = range(1 if settings.unfreeze == "all" else max(end - settings.unfreeze, 1), end)
    tuned = range(min(unfrozen.start, (parent and parent.plan.tuned_from) or end), end)
    # Cached tokens can stand in for the blocks up to the last cached one that no run has trained.
    after = max((block for block in recipe.blocks if block < min(tuned.start, recipe.depth)), default=None)
    if not network.can_resume or recipe.storage == "pooled":
        after = None
    augment = settings.augment if settings.augment != "auto" else "crop" if after is None else "none"
    settings = settings.model_copy(update={"blocks": blocks})

    def source() -> Source:
        prepared = for_training(network, hardware.device, hardware.dtype)
        if settings.checkpointing:
            prepared.model.set_grad_checkpointing(True)
        tail = _tail(prepared, recipe, blocks, after, keys, workspace, hardware) if augment == "none" else None
        say(
            f"Fine-tuning {parent.name if parent else f'a fresh {method.short_name} head'} on {data.name} and "
            f"{len(unfrozen)} of the blocks of {recipe.backbone}, from {'cached tokens' if tail else 'images'} "
            f"(augment={augment}), in {hardware.precision} on {hardware.device}"
        )
        return tail or ImageSource(data.images, recipe.select(blocks), hardware, prepared, augment)

    job = Job(
        stage="finetune",
        request=request,
        method=method,
        settings=settings,
        data=data,
        keys=keys,
        recipe=recipe,
        words=parent.class_arrays.get("word_vectors") if parent else request.words(data),
        backbone_file=lambda: origin.backbone_file,
        source=source,
        earlier_commands=origin.commands,
        input_options=origin.options,
        parent=parent,
        unfrozen=unfrozen,
        tuned=tuned,
    )
    return job.make(workspace, hardware)


def _tail(
    network: Backbone,
    recipe: Recipe,
    blocks: tuple[int, ...],
    after: int | None,
    keys: np.ndarray,
    workspace: Workspace,
    hardware: Hardware,
) -> TailSource | None:
    if after is None:
        return None
    needed = [after, *(block for block in blocks if block < after)]
    for entry in dict.fromkeys(extraction.entry for extraction in Cache(workspace.cache_dir).extractions()):
        if serves(entry.recipe, recipe, needed, tokens=True) and entry.recipe.storage == recipe.storage:
            rows = entry.rows(keys)
            if rows.found.all():
                return TailSource(rows, recipe.select(blocks), hardware, network, after)
    return None
