"""What a run's JSON files hold."""

from typing import Any

from pydantic import Field

from zsltool.config.recipe import Frozen, Precision, Recipe
from zsltool.data.record import DataSource
from zsltool.model.decision import Decision

FINAL = "final"
"""The name of the fit on all seen classes."""

History = list[dict[str, float]]
"""One fit's losses, an entry an epoch."""


class Plan(Frozen):
    """What a run is asked to be. It is written first, so that only the same command resumes the run."""

    fingerprint: str
    stage: str
    method: str
    """A method's name, or the absolute FILE.py:CLASS."""
    code: str
    """A digest of the code that shaped the run. Empty if that is not known."""
    preset: str | None
    parent: str | None
    dataset: str
    source: DataSource
    official: bool
    recipe: Recipe
    training_digest: str
    """Of the training images and their classes."""
    data_digest: str
    """Of those, the test images and the unseen classes."""
    tuned_from: int | None
    """The first block of the backbone that may differ from the pretrained one."""
    commands: tuple[str, ...]
    """Those that repeat the run, from `extract` on."""
    version: str
    transductive: bool = False
    """Whether an update has shown it any of its test images."""


class Record(Frozen):
    plan: Plan
    settings: dict[str, Any]
    """Every setting, with what validation chose filled in."""
    gamma: float
    gamma_source: str
    reliefs: dict[int, float] = Field(default_factory=dict)
    temperature: float | None
    threshold: float | None
    validation: dict[str, float] | None
    """Means over the calibration fits, at their γ."""
    validation_intervals: dict[str, tuple[float, float]] | None
    folds: tuple[int, ...]
    """The numbers of the calibration fits. Fit 0 holds out images, but no class."""
    test: dict[str, float | None]
    history: dict[str, History]
    notes: tuple[str, ...]
    parameters: int
    multiply_adds: int
    """The head's, for one image."""
    seconds: float
    precision: Precision
    """In which the test images were scored, and `predict` works where the device can."""
    checksums: dict[str, str] = Field(default_factory=dict)

    @property
    def decision(self) -> Decision:
        return Decision(**{name: getattr(self, name) for name in Decision.model_fields})


def calibration_fit(fold: int) -> str:
    return f"calibration-{fold}"
