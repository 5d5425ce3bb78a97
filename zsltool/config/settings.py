"""The four groups of settings: the head's, the protocol's, the optimiser's and fine-tuning's.

Users give them in one flat list. They are sorted into their groups once, and then only read.
"""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, replace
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

OPERATIONAL = frozenset({"device", "accumulate", "checkpointing", "compile", "checkpoint_seconds", "tensorboard"})
"""Settings that change how a run is computed and not what it is: it resumes after they change."""


class Settings(BaseModel):
    """One group of settings. A head's own settings extend this class."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @classmethod
    def changed(cls, name: str, default: Any) -> Any:
        """For a subclass: this setting, with its description and another default."""
        return Field(default, description=cls.model_fields[name].description)

    @classmethod
    def parse(cls, values: Mapping[str, Any], method: str) -> Self:
        """Validate those of the values that belong to this group, with one message for all that are wrong."""
        try:
            return cls.model_validate({key: value for key, value in values.items() if key in cls.model_fields})
        except ValidationError as error:
            problems: dict[str, str] = {}
            for item in error.errors():
                key, text = str(item["loc"][0]) if item["loc"] else "", item["msg"].removeprefix("Value error, ")
                problems.setdefault(key, f"{key}={item['input']}: {text}" if key else text)
            raise _wrong_settings(list(problems.values()), method) from None


class ProtocolSettings(Settings):
    """How any method is fitted and calibrated."""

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


class TrainingSettings(Settings):
    """The optimiser and schedule of a method that takes gradient steps."""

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
    optimizer: Literal["adamw", "adam", "amsgrad", "sgd"] = "adamw"
    """adamw decouples weight decay, and the others add it to the gradient."""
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

    accumulate: PositiveInt = 1
    """Split each batch into this many parts, to save memory."""
    compile: bool = False
    """Pass the training step through torch.compile."""
    checkpoint_seconds: NonNegativeFloat = 60
    """The time between checkpoints."""
    tensorboard: bool = False
    """Write the losses for TensorBoard, in the run's folder."""


class FinetuneSettings(Settings):
    """How the backbone is trained."""

    unfreeze: NonNegativeInt | Literal["all"] = 3
    """How many of the backbone's last blocks to train."""
    backbone_loss: Literal["means", "head"] = "head"
    """means: train the backbone alone, to bring each image near its class's mean, and then fit the head again.
    head: train both together by the head's own losses. A method with a closed form defaults to means."""
    backbone_lr: PositiveFloat = 1e-5
    """The last block's learning rate. For means it defaults to 1e-3 on an ImageNet-1k backbone, or else 1e-4;
    and to a tenth of that where it is not validated against a parent."""
    token_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The share of an image's cached patch tokens, drawn at random, that a step of backbone_loss=means sees."""
    mix: bool = True
    """With backbone_loss=means, train on mixtures of two images, each class counting by its share."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 0.75
    """Each earlier block's rate, as a share of the next one's."""
    augment: Literal["auto", "none", "crop", "resized-crop"] = "auto"
    """crop is PSVMA+'s augmentation and resized-crop DPPN's; both flip. auto is none where cached
    tokens can stand in for the frozen blocks, and crop elsewhere."""
    frozen_first: bool = False
    """Run the whole schedule once with the backbone frozen before training it."""
    keep_better: bool = True
    """Keep the parent run's weights unless validation H clearly rises."""
    checkpointing: bool = False
    """Recompute the backbone's activations in the backward pass, to save memory."""

    def unfrozen(self, last: int) -> range:
        """The blocks to train, if the head reads none after `last`."""
        return range(1 if self.unfreeze == "all" else max(last + 1 - self.unfreeze, 1), last + 1)


@dataclass(frozen=True)
class RunSettings:
    """All of a run's settings. A group that the run has no use for is None."""

    head: Settings
    protocol: ProtocolSettings
    training: TrainingSettings | None
    finetune: FinetuneSettings | None

    @classmethod
    def parse(
        cls, values: Mapping[str, Any], method: str, head: type[Settings], trains: bool, finetunes: bool
    ) -> "RunSettings":
        """Sort the values into their groups. One that nothing would read is refused."""
        own = head.parse(values, method)
        # A head's settings may extend the optimiser's, to give them other defaults.
        training = own if isinstance(own, TrainingSettings) else TrainingSettings.parse(values, method)
        settings = cls(
            own,
            ProtocolSettings.parse(values, method),
            training if trains or finetunes else None,
            FinetuneSettings.parse(values, method) if finetunes else None,
        )
        known = list(settings.values())
        if problems := [_why_unused(key, known, method) for key in values if key not in known]:
            raise _wrong_settings(problems, method)
        return settings

    @property
    def blocks(self) -> tuple[int, ...]:
        """Those that the head reads, once a stage has settled them."""
        assert self.protocol.blocks
        return self.protocol.blocks

    @property
    def groups(self) -> list[Settings]:
        return [group for group in (self.protocol, self.training, self.head, self.finetune) if group is not None]

    def values(self) -> dict[str, Any]:
        """Every setting in one flat list, as plain JSON."""
        return {key: value for group in self.groups for key, value in group.model_dump(mode="json").items()}

    def with_chosen(self, chosen: Mapping[str, Any]) -> "RunSettings":
        """With values that validation chose for the head's open settings."""
        return replace(self, head=self.head.model_copy(update=chosen))


def _why_unused(key: str, known: list[str], method: str) -> str:
    if key in FinetuneSettings.model_fields:
        return f"only finetune reads '{key}' (for ablate, give --stage finetune)"
    if key in TrainingSettings.model_fields:
        return f"{method} takes no gradient steps, so it has no setting '{key}'"
    close = difflib.get_close_matches(key, known, 1)
    return f"{method} has no setting '{key}'" + (f" (did you mean '{close[0]}'?)" if close else "")


def _wrong_settings(problems: list[str], method: str) -> UsageError:
    return UsageError(f"{'; '.join(problems)}. `zsltool settings --method {method}` lists the settings.")
