"""finetune: a run or a fresh head, and images → a run whose backbone is trained too."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from zsltool.backbone.network import Backbone
from zsltool.backbone.stored import restore_backbone
from zsltool.config import presets
from zsltool.config.recipe import Preprocessing, Recipe
from zsltool.config.settings import OPERATIONAL, FinetuneSettings, RunSettings
from zsltool.config.workspace import Location, Workspace
from zsltool.console import say
from zsltool.data.folder import read_as
from zsltool.data.sources import open_dataset
from zsltool.data.transforms import Region
from zsltool.errors import UsageError, ZslError
from zsltool.features.encoder import Encoder
from zsltool.features.extraction import subject_regions
from zsltool.features.sets import FeatureSet, ImageFeatures, StoredFeatures, TailFeatures
from zsltool.heads.prototype import PrototypeSettings
from zsltool.heads.registry import Method
from zsltool.model.model import Model, strip_prefix
from zsltool.runtime.hardware import Hardware, open_hardware
from zsltool.store.cache import Cache
from zsltool.store.fits import read_fit
from zsltool.store.models import run_method
from zsltool.store.records import calibration_fit
from zsltool.store.run import RunFolder
from zsltool.store.runs import Runs
from zsltool.store.shards import Rows
from zsltool.workflow.inputs import (
    choose_source,
    extract_command,
    find_extraction,
    run_source,
    serves,
    source_options,
    with_keys,
)
from zsltool.workflow.making import make_run
from zsltool.workflow.planning import Origin, training_digest, tuned_blocks
from zsltool.workflow.recipes import feature_choices, prepare_backbone, store_backbone
from zsltool.workflow.requests import Config, Request

MEANS_DEFAULTS = {"backbone_loss": "means", "epochs": None, "passes": 4, "min_steps": 1, "max_steps": 5000}
IMAGENET_RATE, CAREFUL_RATE = 1e-3, 1e-4
"""A backbone that has seen only ImageNet-1k has much to learn. One that has seen more has much to lose."""
UNJUDGED_CAUTION = 10
"""Divides the rate where validation cannot fall back on a parent: those rates can cost several points."""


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
    runs = Runs(workspace.runs_dir)
    parent = runs.find(run)
    # The current run is the last command's result. To repeat that command is to start from the same parent.
    if (
        run is None
        and parent.plan.stage == "finetune"
        and parent.plan.parent
        and runs.named(parent.plan.parent).finished
    ):
        parent = runs.named(parent.plan.parent)
    return finetune_run(parent, dataset, backbone, request, workspace, trust_code)


def _require_backbone(recipe: Recipe | None) -> None:
    if recipe and not recipe.has_backbone:
        raise ZslError(
            "These features were given as vectors, so there is no backbone to fine-tune. That needs the images: "
            "run `zsltool extract` without --features."
        )


def _defaults(method: Method, request: Request, recipe: Recipe, continues: bool) -> dict[str, Any]:
    """The settings that go with the backbone's loss. A head's own losses would not reach its closed form."""
    head = method.head_type
    has_closed_form = head.is_closed_form() or issubclass(head.Settings, PrototypeSettings)
    if request.overrides.get("backbone_loss", "means" if has_closed_form else "head") != "head":
        rate = IMAGENET_RATE if recipe.pretraining.startswith("ImageNet-1k (") else CAREFUL_RATE
        is_judged = continues and request.overrides.get("calibration") is not False
        return MEANS_DEFAULTS | {"backbone_lr": rate if is_judged else rate / UNJUDGED_CAUTION}
    if head.is_closed_form():
        raise UsageError(f"{method.short_name} is a closed form, with no loss of its own. Leave out backbone_loss.")
    own = {name: FinetuneSettings.model_fields[name].default for name in ("backbone_loss", "backbone_lr")}
    return own | dict(head.finetune_defaults) if continues else {}


def _is_tuned(run: RunFolder | None) -> bool:
    """False also for a fine-tuning that kept its parent's weights."""
    return bool(run and run.plan.tuned_from and strip_prefix("backbone", read_fit(run)))


def _can_validate(parent: RunFolder, method: Method) -> bool:
    """Whether each of its calibration fits is kept, or can be solved again."""
    folds = parent.record.folds
    if method.head_type.is_closed_form():
        return bool(folds) and not _is_tuned(parent)
    return bool(folds) and all(parent.has(f"{calibration_fit(fold)}.safetensors") for fold in folds)


def finetune_run(
    parent: RunFolder,
    dataset: Location,
    backbone: str | None,
    request: Request,
    workspace: Workspace,
    trust_code: bool = False,
) -> RunFolder:
    record, plan, method = parent.record, parent.plan, run_method(parent, trust_code)
    _require_backbone(plan.recipe)
    if plan.stage == "update":
        raise ZslError(
            f"{parent.name} is an update, and fine-tuning would lose the photographs that it was taught. "
            "Fine-tune the run that train-head made (--run), then update the result."
        )
    same_backbone = backbone in (None, plan.recipe.backbone, plan.recipe.backbone.partition(".")[0])
    if request.method not in (None, plan.method) or request.word_vectors or not same_backbone:
        raise UsageError(
            f"The run {parent.name} fixes the method ({method.short_name}), the backbone ({plan.recipe.backbone}) "
            "and the word vectors. Give another --run, or --fresh-head."
        )
    inherited = {key: value for key, value in record.settings.items() if key not in OPERATIONAL}
    if not _can_validate(parent, method):
        say(f"{parent.name} holds no calibration fits to continue, so nothing is validated and its γ is kept.")
        request = replace(request, overrides={**request.overrides, "calibration": False})
    settings = request.settings(
        method, plan.dataset, (), True, inherited | _defaults(method, request, plan.recipe, continues=True)
    )
    if settings.protocol.folds != record.settings["folds"]:
        raise UsageError(
            f"finetune continues the folds of {parent.name}. Set folds in train-head, or use --no-calibration."
        )
    _require_same_shape(parent, method, settings)
    data = with_keys(read_as(open_dataset(run_source(parent, dataset, workspace)), parent.classes), workspace)
    if training_digest(data) != plan.training_digest:
        raise ZslError(
            f"The training images, seen classes or attributes of {data.name} are not those that {parent.name} was "
            "trained on. Run `zsltool extract` and `zsltool train-head` again, or give --fresh-head."
        )
    origin = Origin(data, plan.recipe, parent.word_vectors, parent, plan.commands, {"run": parent.name})
    with open_hardware(settings.protocol.device, settings.protocol.precision) as hardware:
        return _finetune(origin, request, method, settings, workspace, hardware)


def _require_same_shape(parent: RunFolder, method: Method, settings: RunSettings) -> None:
    fits = list(settings.blocks) == parent.record.settings["blocks"]
    if fits:
        taps, shapes_only = parent.plan.recipe.only(settings.blocks).taps, Hardware(torch.device("meta"), "float32")
        with shapes_only.device:
            head = Model(method.head_type, settings.head, taps, parent.classes, parent.word_vectors, shapes_only).head
        stored, fresh = strip_prefix("head", read_fit(parent)), head.state_dict()
        # An empty buffer takes its shape from the data.
        fits = stored.keys() == fresh.keys() and all(t.shape == stored[n].shape for n, t in fresh.items() if t.numel())
    if not fits:
        raise UsageError(
            f"These settings change the shape of {parent.name}'s head. Leave them out, or give --fresh-head."
        )


def finetune_fresh(dataset: Location, backbone: str | None, request: Request, workspace: Workspace) -> RunFolder:
    """The backbone is that of the features extracted last. Where there are none, none are needed."""
    method, extraction = request.chosen_method(), find_extraction(dataset, backbone, workspace)
    _require_backbone(extraction.entry.recipe if extraction else None)
    data = open_dataset(extraction.source if extraction else choose_source(dataset, workspace))
    if data.vectors_file:
        _require_backbone(Recipe.of_vectors(1))
    protocol = request.settings(method, data.source.dataset, finetunes=True).protocol
    with open_hardware(protocol.device, protocol.precision) as hardware:
        if extraction:
            entry, commands = extraction.entry, [extract_command(extraction)]
        else:
            choices = feature_choices(backbone, None, None, None, None, request.preset, method.name, "auto")
            network, recipe = prepare_backbone(choices, hardware, data.source.dataset)
            entry = store_backbone(network, recipe, Cache(workspace.cache_dir), hardware)
            commands = []
        recipe = entry.recipe
        if request.preset:
            paper = presets.paper_images(method.name)
            published = Preprocessing(**paper.preprocessing(recipe.pixels.size))
            recipe = recipe.model_copy(update={"preprocessing": published})
            if (recipe.backbone, published.size) != (paper.backbone, paper.size):
                note = f"The paper's backbone is {paper.backbone} at {paper.size} px; this run's is {recipe}."
                data = replace(data, notes=(*data.notes, note))
        root = source_options(data.source)["data_root"]
        options = {"fresh_head": True, "dataset": data.source.dataset, "data_root": root, "backbone": recipe.backbone}
        origin = Origin(with_keys(data, workspace), recipe, request.words(data), entry, commands, options)
        defaults = _defaults(method, request, recipe, continues=False)
        settings = request.settings(method, data.source.dataset, recipe.blocks, True, defaults)
        return _finetune(origin, request, method, settings, workspace, hardware)


def _finetune(
    origin: Origin, request: Request, method: Method, settings: RunSettings, workspace: Workspace, hardware: Hardware
) -> RunFolder:
    recipe, blocks, tuning = origin.recipe, settings.blocks, settings.finetune
    assert tuning
    if max(blocks) > recipe.depth:
        raise UsageError(f"{recipe.backbone} has blocks 1 to {recipe.depth}, and no block {max(blocks)}.")
    network = restore_backbone(recipe, origin.source.backbone_file())
    if not set(blocks) <= set(recipe.blocks):
        recipe = recipe.model_copy(update={"taps": network.taps(sorted({*blocks, *recipe.blocks}))})
        origin = replace(origin, recipe=recipe)

    def features() -> FeatureSet:
        if tuning.checkpointing:
            network.use_checkpointing()
        encoder = Encoder(lambda: network, recipe.only(blocks), hardware, tuned_blocks(origin, settings))
        stand_ins = _stand_ins(network, recipe, encoder)
        augment = tuning.augment if tuning.augment != "auto" else "none" if stand_ins else "crop"
        tail = _cached(origin, stand_ins, True, workspace) if stand_ins and augment == "none" else None
        start = origin.parent.name if origin.parent else f"a fresh {method.short_name} head"
        say(
            f"Fine-tuning {start} on {origin.data.name} and {len(tuning.unfrozen(max(blocks)))} of the blocks of "
            f"{recipe.backbone}, from {'cached tokens' if tail else 'images'} (augment={augment}), "
            f"in {hardware.precision} on {hardware.device}"
        )
        found = (
            TailFeatures(*tail, hardware, encoder)
            if tail
            else ImageFeatures(origin.data.images, encoder, augment, _subject_regions(origin, hardware, workspace))
        )
        stored = _cached(origin, blocks, method.head_type.reads_tokens, workspace)
        if stored and not _is_tuned(origin.parent):
            found.pretrained = StoredFeatures(*stored, hardware)
        return found

    return make_run(origin, request, method, settings, features, workspace, hardware)


def _subject_regions(origin: Origin, hardware: Hardware, workspace: Workspace) -> list[Region]:
    """Found by the pretrained backbone, as `extract` and `predict` find them."""
    if origin.recipe.pixels.search and (stored := _cached(origin, (), False, workspace)):
        return stored[0].regions(np.arange(len(origin.data.images)))
    extracting = hardware if origin.recipe.precision == "bfloat16" else replace(hardware, precision="float32")
    finder = Encoder(lambda: restore_backbone(origin.recipe, origin.source.backbone_file()), origin.recipe, extracting)
    return subject_regions(finder, origin.data.images)


def _stand_ins(network: Backbone, recipe: Recipe, encoder: Encoder) -> list[int]:
    """The cached blocks whose tokens can stand in for the blocks that no run has trained."""
    untrained = [block for block in recipe.blocks if block < min(encoder.tuned.start, recipe.depth)]
    if not (untrained and network.can_resume and recipe.has_tokens):
        return []
    return [block for block in untrained if block in encoder.recipe.blocks or block == untrained[-1]]


def _cached(origin: Origin, blocks: Sequence[int], tokens: bool, workspace: Workspace) -> tuple[Rows, Recipe] | None:
    """The pretrained backbone's features of all the images at these blocks, if the cache still holds them."""
    for entry in dict.fromkeys(extraction.entry for extraction in Cache(workspace.cache_dir).extractions()):
        if serves(entry.recipe, origin.recipe, blocks, tokens) and entry.recipe.storage == origin.recipe.storage:
            rows = entry.rows(origin.data.keys)
            if rows.found.all():
                return rows, entry.recipe.only(blocks)
    return None
