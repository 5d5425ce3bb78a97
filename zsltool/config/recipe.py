"""A recipe: everything but the image that decides what an image's features are."""

import hashlib
import json
from collections.abc import Collection
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Storage = Literal["float16", "int8", "pooled"]
"""What users choose among. Given vectors, and the embeddings that `predict` keeps, are stored as "vectors"."""
Precision = Literal["bfloat16", "float32"]


def fingerprint(value: Any) -> str:
    """A digest of plain JSON data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Limits(Frozen):
    """What a square must stay under to count as the subject. They hold for one backbone's weights."""

    plainness: float
    """To get a second look: its patches' likeness to the frame's mean patch, plus their relative norm."""
    sameness: float
    """For the second look to be kept: its likeness to the rest of the frame, plus that of its own patches."""


class Search(Frozen):
    """How a subject is looked for. The defaults choose among the full-height squares of a long frame."""

    grid: tuple[int, int]
    """That of the backbone's last block."""
    sides: int = 1
    """How many sizes of square to try, from the frame's shorter side down. Four steps halve the side."""
    summary_weight: float = 0.7
    """The weight, beside a patch's unlikeness to the others, of its product with the class token or mean."""
    norm_weight: float = 0
    """And that of its norm."""
    limits: Limits | None = None
    """Without them, only long frames get a second look, and it is always kept."""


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
    reduced: bool = False
    """Whether a large photograph is decoded and shrunk by the quick way, which changes its pixels a little."""
    search: Search | None = None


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
    preprocessing: Preprocessing | None
    """None for vectors that no backbone of ours computed."""
    taps: tuple[Tap, ...]
    precision: Precision
    storage: Storage | Literal["vectors"]

    @classmethod
    def of_vectors(cls, width: int, name: str = "vectors", origin: str = "") -> "Recipe":
        """One float32 vector an image. Vectors of another `origin` are kept apart."""
        return cls(
            backbone=name,
            weights=origin,
            pretraining="unknown (the vectors were given)",
            depth=1,
            preprocessing=None,
            taps=(Tap(block=1, grid=(1, 1), width=width, prefix=0),),
            precision="float32",
            storage="vectors",
        )

    @property
    def has_backbone(self) -> bool:
        return self.preprocessing is not None

    @property
    def pixels(self) -> Preprocessing:
        """The preprocessing of a recipe that has a backbone."""
        assert self.preprocessing
        return self.preprocessing

    @property
    def has_tokens(self) -> bool:
        return self.storage in ("float16", "int8")

    @property
    def key(self) -> str:
        fields = self.model_dump(mode="json", exclude={"pretraining"})
        if self.preprocessing and not (self.preprocessing.reduced or self.preprocessing.search):
            # Format 1 had neither field, and its caches are found by their keys.
            del fields["preprocessing"]["reduced"], fields["preprocessing"]["search"]
        return fingerprint(fields)[:16]

    @property
    def blocks(self) -> tuple[int, ...]:
        return tuple(tap.block for tap in self.taps)

    def only(self, blocks: Collection[int]) -> "Recipe":
        """This recipe without its other blocks."""
        return self.model_copy(update={"taps": tuple(tap for tap in self.taps if tap.block in blocks)})

    def same_backbone(self, other: "Recipe") -> bool:
        """Whether the two differ at most in which blocks they keep, and how."""
        fields = ("backbone", "weights", "preprocessing", "precision")
        return all(getattr(self, field) == getattr(other, field) for field in fields)

    def __str__(self) -> str:
        if self.preprocessing is None:
            return f"{self.backbone} of {self.taps[0].width} values"
        blocks = ",".join(map(str, self.blocks))
        return f"{self.backbone} at {self.preprocessing.size} px, blocks {blocks}, {self.storage}"
