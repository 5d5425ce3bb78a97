"""The papers' ablations: each row's settings, and the figures published for it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

from zsltool.config import presets
from zsltool.errors import UsageError


class Named(NamedTuple):
    title: str
    follows: str
    """Where its paper has the same rows."""


TABLES = {
    "psvma-components": Named("The components of PSVMA+", "Table V"),
    "psvma-granularities": Named("The number of granularities in PSVMA+", "Figure 5"),
    "psvma-scgl": Named("SCGL's divergence in PSVMA+", "Table VI"),
    "psvma-debias": Named("The norm of PSVMA+'s debiasing loss", "Table VII"),
    "psvma-lambdas": Named("The weights of PSVMA+'s losses", "Figure 8"),
    "dppn-components": Named("PAL and PCC in DPPN, with one step", "Table 1"),
    "dppn-parts": Named("The parts of PAL and PCC in DPPN", "Table 2"),
    "dppn-steps": Named("The number of steps in DPPN", "Figure 4"),
    "dppn-lambda": Named("The weight of DPPN's category loss", "Figure 5"),
    "dppn-width": Named("The values for each attribute in DPPN", "Figure 5"),
}
TITLES = {table: named.title for table, named in TABLES.items()}

# ZSL accuracy, U, S and H on CUB, SUN and AwA2, as PSVMA+'s Tables V to VII print them.
_PSVMA_FIGURES = {
    "baseline": "68.0 59.8 68.4 63.8  60.2 43.8 30.6 36.0  67.4 58.0 81.6 67.8",
    "smid": "72.9 67.4 72.2 69.7  67.3 57.1 41.0 47.7  70.3 64.8 74.9 69.5",
    "dsvtm": "75.8 68.8 76.3 72.4  72.1 60.3 45.3 51.7  74.0 72.8 76.5 74.6",
    "scgl": "77.3 70.0 77.0 73.3  73.1 61.0 48.8 54.2  74.5 71.9 80.1 76.2",
    "amgf": "76.1 70.2 76.4 73.2  73.5 60.1 47.6 53.1  77.4 70.8 84.2 76.9",
    "scgl-l1": "76.2 68.4 76.3 72.1  72.6 61.5 46.2 52.8  77.6 72.8 81.8 77.2",
    "scgl-l2": "76.4 67.9 77.6 72.5  73.4 62.4 46.6 53.3  78.0 73.0 84.6 78.4",
    "scgl-kl": "77.5 70.3 76.3 73.2  73.8 60.4 48.6 53.9  78.9 73.2 84.6 78.5",
    "scgl-jsd": "76.0 68.4 77.4 72.6  72.6 61.3 46.1 52.6  77.7 72.5 83.6 77.7",
    "debias-l1": "78.9 70.9 78.7 74.6  74.2 61.1 49.5 54.7  79.0 73.9 86.6 79.7",
}
# The fall in H from the whole model's, as DPPN's text gives it.
_DPPN_DROPS = {"refine": {"cub": 1.1, "apy": 2.9}, "gate": {"cub": 1.6, "apy": 2.5}}


@dataclass(frozen=True)
class Row:
    name: str
    settings: Mapping[str, Any]
    paper: Mapping[str, float] = field(default_factory=dict)
    method: str | None = None
    """None: the table's own."""
    setting: str | None = None
    """With `value`, the row's place on a plot's axis."""
    value: float | None = None
    title: str = ""
    """What tables show, if not the name."""
    backbone: str | None = None
    stage: str | None = None
    preset: str | None = None
    word_vectors: str | None = None
    transductive: bool = False
    runs: tuple[str, ...] = ()
    """Finished runs that fill the row, which then trains nothing."""


def table_method(table: str) -> str:
    if table not in TITLES:
        raise UsageError(
            f"There is no ablation '{table}'. Give one of {', '.join(TITLES)}, a .toml file, or --grid KEY=A,B."
        )
    return "psvma+" if table.startswith("psvma") else "dppn"


def _sweep(setting: str, values: Iterable[float]) -> list[Row]:
    return [Row(f"{setting}={value:g}", {setting: value}, setting=setting, value=value) for value in values]


def _psvma_rows(table: str, dataset: str, depth: int, preset: str | None) -> list[Row]:
    whole = presets.PUBLISHED.get(("psvma+", dataset), {})

    def paper(key: str) -> Mapping[str, float]:
        columns = {"cub": 0, "sun": 4, "awa2": 8}
        if dataset not in columns or key not in _PSVMA_FIGURES:
            return whole
        values = map(float, _PSVMA_FIGURES[key].split()[columns[dataset] :])
        return dict(zip(("zsl", "unseen", "seen", "harmonic"), values, strict=False))

    def blocks(*back: int) -> dict[str, Any]:
        return {"blocks": sorted({max(depth - steps, 1) for steps in back})}

    match table:
        case "psvma-components":
            # The other rows' linear start is regularised, and its gain must not pass for their modules'.
            alike = {} if preset else {"noise": presets.START_NOISE}
            return [
                Row("baseline", alike, paper("baseline"), method="baseline"),
                Row("SMID", blocks(0) | {"imse": False}, paper("smid")),
                Row("IMSE + SMID", blocks(0), paper("dsvtm")),
                Row("IMSE + SMID + SCGL", {"amgf": False}, paper("scgl")),
                Row("IMSE + SMID + AMGF", {"lambda_kl": 0}, paper("amgf")),
                Row("IMSE + SMID + SCGL + AMGF", {}, whole),
            ]
        case "psvma-granularities":
            choices = enumerate([blocks(0), blocks(2, 0), blocks(3, 2, 0), blocks(4, 3, 2, 0)], 1)
            known = {1: paper("dsvtm"), 3: whole}
            return [
                Row(f"{n}", taps, known.get(n, {}), setting="granularities", value=n, title=f"granularities={n}")
                for n, taps in choices
            ]
        case "psvma-scgl":
            return [
                Row(kind, {"scgl": kind}, paper(f"scgl-{kind}")) for kind in ("l1", "l2", "kl", "jsd", "weighted-kl")
            ]
        case "psvma-debias":
            return [Row(norm, {"debias": norm}, paper(f"debias-{norm}")) for norm in ("l1", "l2", "hinge")]
    return [
        *_sweep("lambda_sem", (0, 0.1, 0.5, 1, 2)),
        *_sweep("lambda_kl", (0, 1, 5, 10, 20)),
        *_sweep("lambda_deb", (0, 0.001, 0.02, 0.2, 0.5)),
    ]


def _dppn_rows(table: str, dataset: str, preset: str | None) -> list[Row]:
    whole = presets.PUBLISHED.get(("dppn", dataset), {})

    def without(part: str) -> Row:
        drop = _DPPN_DROPS[part].get(dataset)
        return Row(f"without {part}", {part: False}, {"harmonic": round(whole["harmonic"] - drop, 1)} if drop else {})

    match table:
        case "dppn-components":
            names = ("Base-V2S", "+ PCC", "+ PAL", "+ PAL + PCC")
            switches = product((False, True), repeat=2)
            return [
                Row(name, {"steps": 1, "pal": pal, "pcc": pcc})
                for name, (pal, pcc) in zip(names, switches, strict=True)
            ]
        case "dppn-parts":
            aggregates = [Row(f"{kind} for concatenation", {"aggregate": kind}) for kind in ("sum", "max")]
            return [Row("DPPN", {}, whole), without("refine"), *aggregates, without("gate")]
        case "dppn-steps":
            return [Row(f"steps={k}", {"steps": k}, whole if k == 3 else {}, None, "steps", k) for k in range(1, 6)]
        case "dppn-lambda":
            return _sweep("lambda_cl", (0, 0.1, 0.5, 1, 2))
    values = {2, 4, 8, 16, presets.values_per_attribute(dataset)} if preset else {4, 8, 16, 32, 64}
    return _sweep("values_per_attribute", sorted(values))


def table_rows(table: str, dataset: str, depth: int, preset: str | None = None) -> list[Row]:
    """`depth` is the backbone's number of blocks."""
    return (
        _psvma_rows(table, dataset, depth, preset)
        if table_method(table) == "psvma+"
        else _dppn_rows(table, dataset, preset)
    )
