"""train-head: cached features → a run."""

from typing import Any

from zsltool.config.workspace import Location, Workspace
from zsltool.console import say
from zsltool.data.sources import open_dataset
from zsltool.runtime.hardware import open_hardware
from zsltool.stages.inputs import choose_extraction, complete_rows, extract_command, readable_keys, with_blocks
from zsltool.stages.jobs import Config, Job, Method, Request
from zsltool.store.cache import Extraction
from zsltool.store.run import RunFolder
from zsltool.training.sources import CachedSource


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
    request.settings(Method.named(request.method), "")
    return train_on(choose_extraction(dataset, backbone, workspace), request, workspace)


def train_on(extraction: Extraction, request: Request, workspace: Workspace) -> RunFolder:
    method = Method.named(request.method)
    settings = request.settings(method, extraction.source.dataset)
    blocks = settings.blocks or method.head_type.blocks_read(extraction.entry.recipe.blocks, settings)
    extraction = with_blocks(extraction, blocks, method.head_type.reads_tokens, workspace)
    recipe, data = extraction.entry.recipe, open_dataset(extraction.source)
    with open_hardware(settings.device, settings.precision) as hardware:
        say(f"Training {method.short_name} on {data.name} ({recipe}), in {hardware.precision} on {hardware.device}")
        keys = readable_keys(data, workspace)
        rows = complete_rows(extraction, keys)
        job = Job(
            stage="train-head",
            request=request,
            method=method,
            settings=settings.model_copy(update={"blocks": blocks}),
            data=data,
            keys=keys,
            recipe=recipe,
            words=request.words(data),
            backbone_file=extraction.entry.backbone_file,
            source=lambda: CachedSource(rows, recipe.select(blocks), hardware),
            earlier_commands=[extract_command(extraction)],
            input_options={"dataset": data.source.dataset, "backbone": recipe.backbone},
        )
        return job.make(workspace, hardware)
