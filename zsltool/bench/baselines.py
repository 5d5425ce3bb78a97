"""What a researcher would run without zsltool: a timm loop over a DataLoader, and the literal PSVMA+."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from zsltool.bench import literal
from zsltool.bench.runtimes import SIDE, Network, plain_model
from zsltool.bench.shape import published_model
from zsltool.bench.timing import Work
from zsltool.config.recipe import Recipe
from zsltool.runtime.hardware import Hardware
from zsltool.runtime.prefetch import loading_threads


class _Files(Dataset[Tensor]):
    def __init__(self, paths: Sequence[Path], transform: Callable[[Image.Image], Tensor]) -> None:
        self.paths, self.transform = paths, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Tensor:
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def _loader(name: str, paths: Sequence[Path], size: int, workers: int, hardware: Hardware) -> DataLoader[Tensor]:
    config = timm.data.resolve_data_config(pretrained_cfg=vars(timm.get_pretrained_cfg(name)))
    files = _Files(paths, timm.data.create_transform(**config | {"input_size": (3, SIDE, SIDE)}))
    is_cuda = hardware.device.type == "cuda"
    return DataLoader(files, size, num_workers=workers, persistent_workers=True, pin_memory=is_cuda)


def _taps(model: Any, images: Tensor, blocks: Sequence[int]) -> list[Tensor]:
    indices = [block - 1 for block in blocks]
    maps = model.forward_intermediates(images, indices=indices, output_fmt="NLC", intermediates_only=True)
    return [*maps[:-1], model.norm(maps[-1])]


def extraction(recipe: Recipe, paths: Sequence[Path], size: int, hardware: Hardware) -> Work:
    """Features end in the host's memory: this baseline writes nothing."""
    model, blocks = plain_model(recipe.backbone, hardware), recipe.blocks
    loader = _loader(recipe.backbone, paths, size, loading_threads(hardware.device), hardware)

    def run() -> object:
        with torch.no_grad(), hardware.autocast():
            return [
                [tap.half().cpu() for tap in _taps(model.eval(), batch.to(hardware.device), blocks)] for batch in loader
            ]

    return run


def backbone(size: int, build: Callable[[Hardware], Network], hardware: Hardware) -> Work:
    network, images = build(hardware), torch.randn(size, 3, SIDE, SIDE)
    return lambda: network(images)


def prediction(
    name: str, paths: Sequence[Path], size: int, build: Callable[[Hardware], Network], hardware: Hardware
) -> Work:
    """Decoding is most of the work, so each core gets a worker. This baseline stops at the backbone's vectors."""
    network, loader = build(hardware), _loader(name, paths, size, min(os.cpu_count() or 1, 16), hardware)
    return lambda: [network(batch) for batch in loader]


def training_step(recipe: Recipe, with_backbone: bool, size: int, hardware: Hardware) -> Work:
    """The authors' step, on inputs that are on the device already."""
    ours = published_model(recipe, hardware)
    head: Any = ours.head.train()
    for layer in head.modules():
        if isinstance(layer, torch.nn.Linear):  # torch's own kernels, as the authors have.
            layer.__class__ = torch.nn.Linear
    classes = ours.class_vectors
    model = plain_model(recipe.backbone, hardware) if with_backbone else None
    parameters = [*head.parameters(), *(model.parameters() if model else ())]
    optimizer = torch.optim.SGD(parameters, 1e-3, momentum=0.9, weight_decay=1e-4)
    device, taps = hardware.device, head.task.taps
    images, labels = (
        torch.randn(size, 3, SIDE, SIDE, device=device),
        torch.arange(size, device=device) % len(classes.seen),
    )
    cached = [torch.randn(size, tap.patches, tap.width, device=device, dtype=hardware.dtype) for tap in taps]

    def step() -> None:
        with hardware.autocast():
            tokens = _taps(model.train(), images, [tap.block for tap in taps]) if model else cached
            terms = literal.losses(head, tokens, labels, *classes)
        torch.stack(list(terms.values())).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
