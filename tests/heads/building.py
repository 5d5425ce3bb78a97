"""Small heads and their inputs."""

import torch
import torch.nn.functional as F

from zsltool.backbone.features import Features
from zsltool.config.presets import paper_settings
from zsltool.config.recipe import Tap
from zsltool.heads.base import Classes, Task, total
from zsltool.heads.registry import METHODS, Method


def taps(count, grid, width):
    return tuple(Tap(block=block, grid=grid, width=width, prefix=0) for block in range(1, count + 1))


def build(method, task, paper=True, **changes):
    values = (paper_settings(method, "cub") if paper else {}) | changes
    return METHODS[method](Method.named(method).settings(values, finetunes=True).head, task)


def scrambled(head):
    """Norms' scales and biases, and branches that start at zero, must matter too."""
    with torch.no_grad():
        for parameter in head.parameters():
            parameter.add_(0.15 * torch.randn_like(parameter))
    return head


def problem(grid=(4, 4), width=16, attributes=12, groups=3, images=7, count=3):
    task = Task(taps(count, grid, width), attributes, groups, 6, torch.randn(attributes, 10))
    features = Features.of([torch.randn(images, grid[0] * grid[1], width) for _ in range(count)], task.taps)
    return task, features, torch.arange(images) % 6, Classes(*F.normalize(torch.rand(9, attributes)).split(6))


def plain(losses):
    return {name: total({name: term}) for name, term in losses.items()}
