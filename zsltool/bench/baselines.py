"""What a researcher would run without zsltool: a timm loop over a DataLoader, and the literal PSVMA+."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from zsltool.bench import literal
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


def _plain_model(name: str, hardware: Hardware) -> Any:
    return timm.create_model(name, num_classes=0, img_size=224).to(hardware.device)


def _taps(model: Any, images: Tensor, blocks: Sequence[int]) -> list[Tensor]:
    indices = [block - 1 for block in blocks]
    maps = model.forward_intermediates(images, indices=indices, output_fmt="NLC", intermediates_only=True)
    return [*maps[:-1], model.norm(maps[-1])]


def extraction(recipe: Recipe, paths: Sequence[Path], size: int, hardware: Hardware) -> Work:
    """Features end in the host's memory: this baseline writes nothing."""
    model, blocks = _plain_model(recipe.backbone, hardware), recipe.blocks
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 224, 224)}
    files = _Files(paths, timm.data.create_transform(**config))
    workers = loading_threads(hardware.device)
    loader = DataLoader(
        files, size, num_workers=workers, persistent_workers=True, pin_memory=hardware.device.type == "cuda"
    )

    def run() -> object:
        with torch.no_grad(), hardware.autocast():
            return [
                [tap.half().cpu() for tap in _taps(model.eval(), batch.to(hardware.device), blocks)] for batch in loader
            ]

    return run


def training_step(recipe: Recipe, with_backbone: bool, size: int, hardware: Hardware) -> Work:
    """The authors' step, on inputs that are on the device already."""
    ours = published_model(recipe, hardware)
    head: Any = ours.head.train()
    classes = ours.class_vectors
    model = _plain_model(recipe.backbone, hardware) if with_backbone else None
    parameters = [*head.parameters(), *(model.parameters() if model else ())]
    optimizer = torch.optim.SGD(parameters, 1e-3, momentum=0.9, weight_decay=1e-4)
    device, taps = hardware.device, head.task.taps
    images, labels = (
        torch.randn(size, 3, 224, 224, device=device),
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
