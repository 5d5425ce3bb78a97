"""What the figures and pages show, as plain arrays and images. Accuracies are in percent."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from PIL.Image import Image

from zsltool.report.tables import Spread, Table

METRICS = {"unseen": "U", "seen": "S", "harmonic": "H", "zsl": "ZSL", "ausuc": "AUSUC"}
"""Each metric's key, as in `eval --json`, and its title."""


def reliability_notes(result: Mapping[str, Any]) -> list[str]:
    """What `eval` found of the probabilities and of the answer none, in words."""
    if result["calibration_error"] is None:
        return []
    accepted = f"{result['accepted_at_95']:.0f}% of the test images can be accepted at 95% accuracy"
    if least := result["probability_at_95"]:
        accepted += f", those with a probability of {math.floor(100 * least) / 100:.2f} or more"
    notes = [f"Probabilities: the calibration error is {result['calibration_error']:.3f}, and {accepted}."]
    if result["answered_none"] is not None:
        notes.append(f"The answer was none of these for {result['answered_none']:.1f}% of the test images.")
    return notes


Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in a photograph's pixels."""


@dataclass(frozen=True)
class Scores:
    """One result. `intervals` maps keys of METRICS to the ends of a 95% interval over classes."""

    unseen: float | None = None
    seen: float | None = None
    harmonic: float | None = None
    zsl: float | None = None
    ausuc: float | None = None
    gamma: float | None = None
    intervals: Mapping[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Headline:
    """A run's results. The first that is present among `honest` and `validation` leads the report."""

    honest: Scores | None = None
    validation: Scores | None = None
    test_tuned: Scores | None = None
    paper: Scores | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Curve:
    """U, S and H at each γ, in rising order of γ (its ends may be infinite), and the points to mark."""

    gamma: np.ndarray
    unseen: np.ndarray
    seen: np.ndarray
    harmonic: np.ndarray
    honest: Scores | None = None
    test_tuned: Scores | None = None


History = Mapping[str, Sequence[Mapping[str, float]]]
"""Each fit's name, and for each of its epochs the named values: losses, or anything else to be plotted."""


@dataclass(frozen=True)
class ClassResult:
    """A class's test images and accuracy, which is None if it has no such image."""

    name: str
    seen: bool
    images: int
    accuracy: float | None


@dataclass(frozen=True)
class Confusion:
    """`count` images of class `true` were called `predicted`. Up to four `examples` are shown."""

    true: str
    predicted: str
    count: int
    examples: Sequence[Image] = ()


@dataclass(frozen=True)
class AttributeProfile:
    """A class's attributes and the mean of what was observed in its images: `A` values each, on one scale."""

    name: str
    seen: bool
    true: np.ndarray
    observed: np.ndarray


@dataclass(frozen=True)
class Attributes:
    """`errors` maps a label (such as "seen" or "unseen") to the `A` mean absolute errors of those images.

    Names of the form `group::name` are grouped around the radial chart. Up to six profiles are shown.
    """

    names: Sequence[str]
    errors: Mapping[str, np.ndarray]
    profiles: Sequence[AttributeProfile] = ()


@dataclass(frozen=True)
class TraitUse:
    """One trait, or one group of them, such as the colours of the wing."""

    name: str
    readable: int
    """How many of its attributes can be read from photographs."""
    attributes: int
    skill: float | None
    """That of its best-read attribute."""
    help: float | None
    """By how many percent the error in a class's predicted look grows without it."""


@dataclass(frozen=True)
class Embeddings:
    """A few hundred images' vectors, `N×·`, before and after the head, with each one's class name and flag.

    Seen and unseen classes are drawn apart, and about ten of each can be told from one another.
    """

    before: np.ndarray
    after: np.ndarray
    labels: Sequence[str]
    seen: np.ndarray


@dataclass(frozen=True)
class Candidate:
    name: str
    seen: bool
    probability: float | None = None


Reading = Literal["measured", "estimated", "unreliable"]
"""How a trait was read: a colour in the pixels, another trait from the tokens, or either with too little skill."""


@dataclass(frozen=True)
class Trait:
    """One attribute in one photograph. Its values are on the class table's scale, which runs over `span`."""

    name: str
    expected: tuple[float | None, ...]
    """Of the prediction and of the runner-up. None for a class without a description."""
    span: tuple[float, float]
    reading: Reading | None = None
    observed: float | None = None
    evidence: float = 0
    """Its part of the prediction's lead."""
    map: np.ndarray | None = None


@dataclass(frozen=True)
class Lead:
    """The parts of the prediction's lead over the runner-up, in the units of the scores."""

    traits: float
    look: float
    handicap: float

    @property
    def traits_share(self) -> float:
        """Of the lead before the handicap, from 0 to 1."""
        total = self.traits + self.look
        return min(max(self.traits / total, 0), 1) if total > 0 else 0

    @property
    def decided_by(self) -> Literal["traits", "look", "handicap"]:
        if self.traits + self.look < 0:
            return "handicap"
        return "traits" if self.traits_share >= 0.5 else "look"


@dataclass(frozen=True)
class Neighbour:
    """A training photograph, and its class's name."""

    path: str
    name: str
    photo: Image


@dataclass(frozen=True)
class View:
    """One granularity or step of a head: `maps` is `K×h×w`, a map for each of the explanation's K traits."""

    caption: str
    maps: np.ndarray


@dataclass(frozen=True)
class Explanation:
    """Why one image got its class. `photo` is whole and upright, and all maps cover the `box` that the model saw."""

    photo: Image
    box: Box
    predicted: Candidate
    runner_up: Candidate
    lead: Lead
    traits: Sequence[Trait] = ()
    lacking: Sequence[Trait] = ()
    """Those that one of the two classes has, and that the photograph does not show."""
    is_none: bool = False
    resemblance: np.ndarray | None = None
    """A map of what raised the prediction's score."""
    neighbours: Sequence[Neighbour] = ()
    views: Sequence[View] = ()
    why_no_traits: str | None = None
    title: str = ""
    truth: str | None = None
    is_remembered: bool = False
    """Whether an update was given this photograph, or one very like it, with the predicted class."""


@dataclass(frozen=True)
class AblationRow:
    """One cell of an ablation. `scores` (empty if it failed) and `paper` have keys of METRICS.

    Rows with a `setting` and its numeric `value` are drawn as lines, a panel for each setting; the others
    as bars. A line panel also shows `multiply_adds`, per image, if they vary along it.
    """

    name: str
    scores: Mapping[str, Spread]
    paper: Mapping[str, float] = field(default_factory=dict)
    setting: str | None = None
    value: float | None = None
    multiply_adds: float | None = None


@dataclass(frozen=True)
class RowCurve:
    """One row's seen–unseen curve on one data set, and its scores at the γ in use."""

    name: str
    dataset: str
    unseen: np.ndarray
    seen: np.ndarray
    scores: Scores


@dataclass(frozen=True)
class Ablation:
    """The rows to plot, and the table to print beside them. Of several data sets, each has its `details`."""

    title: str
    rows: Sequence[AblationRow]
    table: Table
    details: Sequence[Table] = ()
    curves: Sequence[RowCurve] = ()


@dataclass(frozen=True)
class Report:
    """A run's report. A section with nothing to show is left out.

    `confusions` come commonest first, and up to twelve are shown; of `successes` and `failures`, up to
    three each. `facts` maps a heading (such as "Settings") to its names and values.
    """

    title: str
    headline: Headline
    subtitle: str = ""
    curve: Curve | None = None
    history: History = field(default_factory=dict)
    classes: Sequence[ClassResult] = ()
    confusions: Sequence[Confusion] = ()
    traits: Sequence[TraitUse] = ()
    traits_note: str | None = None
    attributes: Attributes | None = None
    embeddings: Embeddings | None = None
    successes: Sequence[Explanation] = ()
    failures: Sequence[Explanation] = ()
    ablations: Sequence[Ablation] = ()
    facts: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    command: str = ""
