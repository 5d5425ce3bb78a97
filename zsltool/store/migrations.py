"""Runs of earlier formats, brought up to date as they are read. Their files are never changed."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_DEPARTURES = {
    "psvma+": ("psvma-hybrid", {"readout": 0, "whiten": 0, "prototype_share": 0, "lambda_reg": 0, "lambda_cls": 1}),
    "dppn": ("dppn-hybrid", {"readout": 0, "regress": 0, "attributewise": 0, "block_per_step": 0}),
}
"""In format 1 the papers' names covered the adapted forms too. Any other value of these settings made a run one."""


def _method(stored: Mapping[str, Any], settings: Mapping[str, Any] | None) -> str:
    name = stored["method"]
    hybrid, departures = _DEPARTURES.get(name, (name, {}))
    as_published = stored["preset"] if settings is None else departures.items() <= settings.items()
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


def _with_later_settings(settings: Mapping[str, Any], method: str) -> dict[str, Any]:
    """Settings that format 1 lacked, at the values with which a head computes what it did then."""
    if method == "psvma-hybrid":
        share = 0.8 if settings["prototype_share"] is None else settings["prototype_share"]
        whole = {"side": None, "queries": None, "most_attributes": None}
        return {**settings, **whole, "reorder": False, "prototype_share": share}
    if method in ("dppn", "dppn-hybrid"):
        return {**settings, "rectify": not settings["standardize"], "directions": None, "linear_start": False}
    if method == "psvma+":
        return {**settings, "linear_start": False, "shallow_weight": 1}
    return dict(settings)


def record(stored: Mapping[str, Any]) -> dict[str, Any]:
    found = {key: value for key, value in stored.items() if key != "format"}
    found["plan"] = plan(stored["plan"] | {"format": stored["format"]}, stored["settings"])
    if stored["format"] == 1:
        found |= {"temperature": None, "threshold": None, "validation_intervals": None}
        found["settings"] = _with_later_settings(_with_closed_form(found["settings"]), found["plan"]["method"])
        found["precision"] = stored["plan"]["recipe"]["precision"]
    return found


def outcomes(stored: Mapping[str, np.ndarray], version: int) -> Mapping[str, np.ndarray]:
    unknown = np.full(len(stored["labels"]), np.nan, np.float32)
    return {**stored, "probability": unknown, "familiarity": unknown} if version == 1 else stored


def weights(tensors: dict[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """A fit's tensors, given its run's record as it is stored."""
    if stored["format"] == 1 and stored["plan"]["method"] == "psvma+":
        # The readout had no keys of its own.
        found = (re.fullmatch(r"head\.readout\.(\d+)\.weight", name) for name in tensors)
        return tensors | {f"head.attribute_keys.{name[1]}": 0 * tensors[name[0]] for name in found if name}
    return tensors
