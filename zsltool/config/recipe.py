"""A recipe: everything but the image that decides what an image's features are."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Storage = Literal["float16", "int8", "pooled"]
Precision = Literal["bfloat16", "float32"]


def fingerprint(value: Any) -> str:
    """A digest of plain JSON data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Preprocessing(Frozen):
    size: int
    """The side of the square that the network sees."""
    resize: int
    """The shorter side before the centre crop."""
    squash: bool = False
    """Whether both sides go to `resize`, whatever the aspect ratio."""
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Tap(Frozen):
    """The output of one block of the backbone."""

    block: int
    """Counted from 1. A convolutional network's blocks are its stages."""
    grid: tuple[int, int]
    width: int
    prefix: int
    """How many class and register tokens precede the patch tokens."""

    @property
    def patches(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def pooled(self) -> int:
        """How many pooled vectors it has: the class token, if there is one, then the patches' mean."""
        return 2 if self.prefix else 1


class Recipe(Frozen):
    backbone: str
    weights: str
    """A digest of the weights themselves."""
    pretraining: str
    """For people only: it is no part of the key."""
    depth: int
    preprocessing: Preprocessing
    taps: tuple[Tap, ...]
    precision: Precision
    storage: Storage

    @property
    def key(self) -> str:
        return fingerprint(self.model_dump(mode="json", exclude={"pretraining"}))[:16]

    @property
    def blocks(self) -> tuple[int, ...]:
        return tuple(tap.block for tap in self.taps)

    def select(self, blocks: tuple[int, ...] | None) -> tuple[Tap, ...]:
        return tuple(tap for tap in self.taps if blocks is None or tap.block in blocks)

    def same_network(self, other: "Recipe") -> bool:
        """Whether the two differ at most in which blocks they keep, and how."""
        fields = ("backbone", "weights", "preprocessing", "precision")
        return all(getattr(self, field) == getattr(other, field) for field in fields)

    def __str__(self) -> str:
        blocks = ",".join(map(str, self.blocks))
        return f"{self.backbone} at {self.preprocessing.size} px, blocks {blocks}, {self.storage}"
