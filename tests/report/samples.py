"""Made-up content for the figures and pages."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from PIL import Image

from zsltool.report import content
from zsltool.report.tables import Spread, Table

AWKWARD = [
    "<script>document.title='changed'</script>",
    '"><img src=x> & {{ 7 * 7 }}',
    r"$\notacommand{$ 50% a_b",
    "_hidden [bold]x[/bold] [/]",
    "=1+1",
    "朱鷺 पक्षी 🐦",
    "red\x1b[31m\nline \udcff",
    "long " * 60,
]


def photo(size: tuple[int, int] = (300, 200), seed: int = 0) -> Image.Image:
    """Noise, which is the hardest thing to compress."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), dtype=np.uint8))


def curve(points: int = 200) -> content.Curve:
    gamma = np.linspace(-4, 8, points)
    unseen, seen = 78 / (1 + np.exp(1 - 1.3 * gamma)), 88 / (1 + np.exp(1.1 * gamma - 4.5))
    harmonic = 2 * unseen * seen / (unseen + seen)
    honest, tuned = (
        content.Scores(unseen[at], seen[at], harmonic[at], gamma=gamma[at])
        for at in (points * 9 // 20, harmonic.argmax())
    )
    gamma[[0, -1]] = -np.inf, np.inf
    return content.Curve(gamma, unseen, seen, harmonic, honest, tuned)


def explanation(classes: Sequence[str], attributes: Sequence[str], views: int = 0) -> content.Explanation:
    random = np.random.default_rng(0)
    traits = [
        content.Trait(name, (0.9, 0.1), (0, 1), reading, 0.7, 0.05, random.random((14, 14)) ** 20)
        for name, reading in zip(attributes, cycle(("measured", "estimated", "unreliable")))
    ]
    return content.Explanation(
        photo(),
        (50, 0, 250, 200),
        content.Candidate(classes[0], seen=False, probability=0.81),
        content.Candidate(classes[1], seen=True, probability=0.004),
        content.Lead(traits=0.2, look=0.3, handicap=0.1),
        traits,
        lacking=traits[:2],
        resemblance=random.random((14, 14)),
        neighbours=[content.Neighbour("a.jpg", name, photo()) for name in classes[1:4]],
        views=[
            content.View(f"Granularity {at + 1}", random.random((len(attributes), side, side)) ** 20)
            for at, side in enumerate((28, 14, 7)[:views])
        ],
        title=classes[2],
        truth=classes[3],
    )


def ablation(names: Sequence[str], settings: Sequence[str] = ()) -> content.Ablation:
    """A row for each name, of which the last failed, and a sweep of each setting."""

    def scores(at: int) -> dict[str, Spread]:
        levels = {"unseen": 58, "seen": 72, "harmonic": 64, "zsl": 69}
        return {key: Spread(level + 2 * at - at**2 / 4, 0.8) for key, level in levels.items()}

    rows = [content.AblationRow(name, scores(at), {"harmonic": 70.0}) for at, name in enumerate(names[:-1])]
    rows += [content.AblationRow(name, {}) for name in names[-1:]]
    rows += [
        content.AblationRow(f"{setting}={value}", scores(at), {}, setting, value, multiply_adds=(1 + at) * 1e9)
        for setting in settings
        for at, value in enumerate((0, 0.001, 0.1, 5))
    ]
    table = Table(("Variant", "H"), [(row.name, row.scores.get("harmonic")) for row in rows])
    return content.Ablation("Components", rows, table)


def report(classes: Sequence[str], attributes: Sequence[str], examples: int = 1) -> content.Report:
    """Every section, with `examples` profiles, successes and failures."""
    random = np.random.default_rng(0)
    labels = np.arange(min(len(classes), 20)).repeat(5 * examples)
    centres = random.normal(size=(20, 16))[labels]
    before, after = (centres + noise * random.normal(size=centres.shape) for noise in (1.2, 0.4))
    true = random.random((examples, len(attributes))) ** 4
    explanations = [explanation(classes, attributes[:5])] * examples
    return content.Report(
        title=classes[0],
        subtitle=classes[1],
        headline=content.Headline(
            honest=content.Scores(61.2, 80.4, 69.5, 77.9, 62.3, 1.4, {"harmonic": (67.9, 71.2)}),
            test_tuned=content.Scores(70.1, 75.0, 72.5, gamma=2.3),
            paper=content.Scores(71.8, 77.8, 74.6, 78.8),
            notes=[classes[2]],
        ),
        curve=curve(),
        history={classes[3]: [{attributes[2]: 1 / epoch} for epoch in range(1, 9)]},
        classes=[
            content.ClassResult(name, at % 2 == 0, 5 + at % 9, None if at == 2 else at * 37 % 101.0)
            for at, name in enumerate(classes)
        ],
        confusions=[content.Confusion(name, classes[0], 7, [photo()] * 4) for name in classes[1:]],
        traits=[content.TraitUse(name, at % 3, 2, 0.7, at - 3 if at else None) for at, name in enumerate(attributes)],
        attributes=content.Attributes(
            attributes,
            {kind: random.gamma(4, 0.01, len(attributes)) for kind in ("seen", "unseen")},
            [
                content.AttributeProfile(name, True, values, values + random.normal(0, 0.1, len(values)))
                for name, values in zip(classes[2:], true, strict=False)
            ],
        ),
        embeddings=content.Embeddings(before, after, [classes[at] for at in labels], labels % 2 == 0),
        successes=explanations,
        failures=explanations,
        ablations=[ablation(classes[:6], attributes[2:3])],
        facts={classes[0]: dict(zip(classes[:8], attributes, strict=False))},
        command=f"zsltool train-head --name {classes[0]}",
    )
