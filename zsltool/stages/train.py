"""train-head: cached features → a run."""

from typing import Any

from zsltool.config.workspace import Location, Workspace
from zsltool.console import say
from zsltool.data.sources import open_dataset
from zsltool.features.sets import StoredFeatures
from zsltool.runtime.hardware import open_hardware
from zsltool.store.cache import Extraction
from zsltool.store.run import RunFolder
from zsltool.workflow.inputs import choose_extraction, complete_rows, extract_command, with_blocks, with_keys
from zsltool.workflow.making import make_run
from zsltool.workflow.planning import Origin
from zsltool.workflow.requests import Config, Request


def train_head(
    dataset: Location = None,
    *,
    backbone: str | None = None,
    method: str | None = None,
    name: str | None = None,
    preset: str | None = None,
    word_vectors: Location = None,
    config: Config = None,
    workspace: Workspace | None = None,
    **settings: Any,
) -> RunFolder:
    """Train a head on the current features, or those of `dataset` and `backbone`. Other keywords are settings."""
    workspace = workspace or Workspace()
    request = Request.of(method, name, preset, word_vectors, config, settings)
    return train_on(choose_extraction(dataset, backbone, workspace), request, workspace)


def train_on(extraction: Extraction, request: Request, workspace: Workspace) -> RunFolder:
    offered = extraction.entry.recipe
    method = request.chosen_method(offered.has_tokens)
    if not (request.method or request.preset or offered.has_tokens):
        say(f"These features have no token maps, which the default method reads, so the method is {method.name}.")
    settings = request.settings(method, extraction.source.dataset, offered.blocks)
    extraction = with_blocks(extraction, settings.blocks, method.short_name, method.head_type.reads_tokens, workspace)
    recipe, data = extraction.entry.recipe, open_dataset(extraction.source)
    with open_hardware(settings.protocol.device, settings.protocol.precision) as hardware:
        say(f"Training {method.short_name} on {data.name} ({recipe}), in {hardware.precision} on {hardware.device}")
        data = with_keys(data, workspace)
        features = StoredFeatures(complete_rows(extraction, data.keys), recipe.only(settings.blocks), hardware)
        options = {"dataset": data.source.dataset, "backbone": recipe.backbone}
        origin = Origin(data, recipe, request.words(data), extraction.entry, [extract_command(extraction)], options)
        return make_run(origin, request, method, settings, lambda: features, workspace, hardware)
