"""Runs of earlier formats, brought up to date as they are read. Their files are never changed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_DEPARTURES = {
    "psvma+": ("psvma-hybrid", ("readout", "whiten", "prototype_share", "lambda_reg")),
    "dppn": ("dppn-hybrid", ("readout", "regress", "attributewise", "block_per_step")),
}
"""In format 1 the papers' names covered the adapted forms too. These settings made a run one of those."""


def _method(stored: Mapping[str, Any], settings: Mapping[str, Any] | None) -> str:
    name = stored["method"]
    hybrid, departures = _DEPARTURES.get(name, (name, ()))
    as_published = stored["preset"] if settings is None else all(settings[key] == 0 for key in departures)
    return name if as_published else hybrid


def plan(stored: Mapping[str, Any], settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`settings` are those of the run, if it is finished."""
    found = {key: value for key, value in stored.items() if key != "format"}
    if stored["format"] == 1:
        old, new = stored["method"], _method(stored, settings)
        commands = [command.replace(f"--method {old}", f"--method {new}") for command in stored["commands"]]
        found |= {"method": new, "commands": commands, "code": ""}
    return found


def _with_closed_form(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 left these at None where no validation chose them, and gave all vectors one weight."""
    if "distrust" not in settings:
        return dict(settings)
    unchosen = {"vectors": "class", "shrink": 3.0, "power": 0.5, "ridge": 0.1}
    return {**settings, "side_weight": 1.0} | {key: settings[key] or value for key, value in unchosen.items()}


def record(stored: Mapping[str, Any]) -> dict[str, Any]:
    found = {key: value for key, value in stored.items() if key != "format"}
    found["plan"] = plan(stored["plan"] | {"format": stored["format"]}, stored["settings"])
    if stored["format"] == 1:
        found |= {"temperature": None, "threshold": None, "validation_intervals": None}
        found["settings"] = _with_closed_form(found["settings"])
        found["precision"] = stored["plan"]["recipe"]["precision"]
    return found


def outcomes(stored: Mapping[str, np.ndarray], version: int) -> Mapping[str, np.ndarray]:
    unknown = np.full(len(stored["labels"]), np.nan, np.float32)
    return {**stored, "probability": unknown, "familiarity": unknown} if version == 1 else stored


def weights(tensors: dict[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """A fit's tensors, given its run's record as it is stored."""
    return tensors
