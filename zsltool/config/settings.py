"""The settings that all methods share. A head's own settings extend one of these classes."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from zsltool.errors import UsageError


def parse_blocks(value: Any) -> Any:
    """Accept 12, "9,10,12", "9+10+12" (for --grid, where commas part the values) or a list."""
    if isinstance(value, int | str):
        value = str(value).strip("[]() ").replace("+", ",").split(",")
    try:
        return tuple(sorted({int(block) for block in value}))
    except (TypeError, ValueError):
        raise ValueError("blocks are whole numbers, such as 9,10,12") from None


Blocks = Annotated[tuple[PositiveInt, ...], BeforeValidator(parse_blocks), Field(min_length=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]

OPERATIONAL = frozenset({"device", "accumulate", "checkpointing", "compile", "checkpoint_seconds"})
"""Settings that change how a run is computed and not what it is: it resumes after they change."""


class Settings(BaseModel):
    """What every method has."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the first weights, the order of images and the augmentation."""
    blocks: Blocks | None = None
    """Which of the cached blocks the head reads. None: all of them."""
    calibration: bool = True
    """Choose γ, and any setting left open, on validation classes."""
    folds: Annotated[int, Field(ge=1, le=3)] = 3
    """How many sets of validation classes get a calibration fit. 1 is cheaper, and γ is then less certain."""
    gamma: float | None = None
    """γ. None: chosen on validation classes; without those the parent run's or the preset's, or else 0."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps. auto takes the fastest present."""
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    """auto is bfloat16 where the device has instructions for it."""

    @classmethod
    def parse(cls, values: Mapping[str, Any], method: str) -> Self:
        """Validate users' values, with one message for all that are wrong."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems: dict[str, str] = {}
            for item in error.errors():
                key = str(item["loc"][0]) if item["loc"] else ""
                if item["type"] == "extra_forbidden":
                    close = difflib.get_close_matches(key, cls.model_fields, 1)
                    text = f"{method} has no setting '{key}'" + (f" (did you mean '{close[0]}'?)" if close else "")
                else:
                    text = (f"{key}={item['input']}: " if key else "") + item["msg"].removeprefix("Value error, ")
                problems.setdefault(key, text)
            raise UsageError(
                f"{'; '.join(problems.values())}. `zsltool settings --method {method}` lists the settings."
            ) from None


class TrainingSettings(Settings):
    """What every method that takes gradient steps has."""

    epochs: PositiveInt | None = None
    """Passes over the training images. None: `passes`, kept between `min_steps` and `max_steps` steps."""
    passes: PositiveInt = 10
    """The number of epochs on a data set of middling size."""
    min_steps: PositiveInt = 200
    """A small data set gets more epochs, to reach this many steps (at most 10 times `passes`)."""
    max_steps: PositiveInt = 20_000
    """A large data set gets fewer epochs, to stay near this many steps (at least one epoch)."""
    steps_per_epoch: PositiveInt | None = None
    """Batches in an epoch. None: one pass over the images."""
    batch_size: PositiveInt = 32
    """Images a step, over all processes."""
    images_per_class: PositiveInt | None = None
    """Draw each batch as whole classes of this many images. None: shuffle the images."""
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    """adam and sgd add weight decay to the gradient; adamw decouples it."""
    lr: PositiveFloat = 1e-3
    """The head's learning rate."""
    momentum: Fraction = 0.9
    """SGD's momentum, or Adam's first beta."""
    weight_decay: NonNegativeFloat = 0.01
    """Applied to every trained weight."""
    decay_every: PositiveInt | None = None
    """Divide the rate by 10 after this many epochs. None: a short warm-up, then a cosine."""
    track_test: bool = False
    """Also score the test images after each epoch, to show the test-tuned best epoch. It selects nothing."""

    unfreeze: NonNegativeInt | Literal["all"] = 3
    """finetune: how many of the backbone's last blocks to train."""
    backbone_lr: PositiveFloat = 1e-5
    """finetune: the last block's learning rate."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 0.75
    """finetune: each earlier block's rate, as a share of the next one's."""
    augment: Literal["auto", "none", "crop", "resized-crop"] = "auto"
    """finetune: crop is PSVMA+'s augmentation and resized-crop DPPN's; both flip. auto is none where cached
    tokens can stand in for the frozen blocks, and crop elsewhere."""
    frozen_first: bool = False
    """finetune: run the whole schedule once with the backbone frozen before training it."""
    keep_better: bool = True
    """finetune: keep the parent run's weights unless validation H rises."""

    accumulate: PositiveInt = 1
    """Split each batch into this many parts, to save memory."""
    checkpointing: bool = False
    """finetune: recompute the backbone's activations in the backward pass, to save memory."""
    compile: bool = False
    """Pass the training step through torch.compile."""
    checkpoint_seconds: NonNegativeFloat = 60
    """The time between checkpoints."""


def read_overrides(config: Path | None, assignments: Iterable[str]) -> dict[str, Any]:
    """The values of a TOML file, overridden by KEY=VALUE texts."""
    values: dict[str, Any] = {}
    if config is not None:
        try:
            values = tomllib.loads(config.read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise UsageError(f"--config {config} is not a readable TOML file: {error}") from None
    values = {key.replace("-", "_"): value for key, value in values.items()}
    return values | {key: parse_value(text) for key, text in map(split_assignment, assignments)}


def split_assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"'{text}' is not of the form KEY=VALUE, such as width=128.")
    return key.strip().replace("-", "_"), value.strip()


def as_list(values: Any) -> list[Any]:
    """Several values, one value, or a text of values parted by commas."""
    if isinstance(values, str):
        return [value.strip() for value in values.split(",") if value.strip()]
    return list(values) if isinstance(values, Iterable) else [values]


def parse_value(text: str) -> str | None:
    """A setting's type converts its text; only None needs a word of its own."""
    return None if text in ("None", "null") else text
