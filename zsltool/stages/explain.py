"""explain: an image → its class, what decided it, and the traits observed in it."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from zsltool.config.overrides import as_list
from zsltool.config.workspace import Location, Workspace
from zsltool.console import progress
from zsltool.data.images import find_images
from zsltool.data.problems import Problems
from zsltool.data.record import ImageRef
from zsltool.data.tables import name_key
from zsltool.errors import UsageError, ZslError
from zsltool.heads.base import Head
from zsltool.report import content
from zsltool.report.drawing import FIGURE_SUFFIXES, save_figure
from zsltool.report.explanation import explanation_figure
from zsltool.report.overlay import peak
from zsltool.report.verdict import expected_by, verdict
from zsltool.stages.explainer import Explainer
from zsltool.stages.predict import load
from zsltool.store.outputs import Outputs
from zsltool.workflow.neighbours import TrainingPhotographs

MOST_ATTRIBUTES = 36


def find_attributes(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """Each wanted name is an attribute's, a group's, or an attribute's within its group."""
    folded, found = [name_key(name) for name in names], []
    for name in wanted:
        exact = [at for at, known in enumerate(folded) if known == name_key(name)]
        matches = exact or [at for at, known in enumerate(folded) if name_key(name) in known.split("::")]
        if not matches:
            close = difflib.get_close_matches(name, names, 3, 0.4) or names[:3]
            raise UsageError(f"The run has no attribute '{name}'. --attributes takes names such as {', '.join(close)}.")
        found += matches
    if len(set(found)) > MOST_ATTRIBUTES:
        raise UsageError(f"--attributes names {len(set(found))} attributes, and a figure holds {MOST_ATTRIBUTES}.")
    return list(dict.fromkeys(found))


def _item(found: content.Explanation) -> dict[str, Any]:
    """What `explain --json` says of one photograph."""
    read, lead = [trait for trait in found.traits if trait.reading], found.lead
    return {
        "answer": None if found.is_none else found.predicted.name,
        "predicted": found.predicted.name,
        "probability": found.predicted.probability,
        "runner_up": found.runner_up.name,
        "verdict": verdict(found),
        "decided_by": None if found.is_none else lead.decided_by,
        "lead": asdict(lead),
        "evidence": {trait.name: trait.evidence for trait in read},
        "observed": {trait.name: trait.observed for trait in read},
        "expected": {trait.name: list(trait.expected) for trait in found.traits},
        "reading": {trait.name: trait.reading for trait in read},
        "where": {
            trait.name: [round(along, 1) for along in peak(trait.map, found.box)]
            for trait in found.traits
            if trait.map is not None
        },
        "lacking": {trait.name: expected_by(found, trait) for trait in found.lacking},
        "nearest": [{"image": each.path, "class": each.name} for each in found.neighbours],
    }


def _targets(paths: Sequence[Path], out: Path, kind: str) -> list[Path]:
    """A figure's file for each image. Images of one name are numbered."""
    if out.suffix and not out.is_dir():
        kind = out.suffix[1:]
    if f".{kind.lower()}" not in FIGURE_SUFFIXES:
        raise UsageError(f"A figure cannot be saved as {kind}. Use one of {', '.join(FIGURE_SUFFIXES)}.")
    if out.is_dir() or not out.suffix:
        stems = [out / f"{path.stem}-explained" for path in paths]
    else:
        stems = [out.with_name(f"{out.stem}-{path.stem}" if len(paths) > 1 else out.stem) for path in paths]
    repeated = len({str(stem).lower() for stem in stems}) < len(stems)
    targets = [Path(f"{stem}-{n}.{kind}" if repeated else f"{stem}.{kind}") for n, stem in enumerate(stems, 1)]
    if clash := {target.resolve() for target in targets} & {path.resolve() for path in paths}:
        raise UsageError(f"The figure would overwrite the image {clash.pop()}. Choose another --out.")
    return targets


def explain(
    images: Location | Iterable[Location],
    run: Location = None,
    *,
    out: Location = None,
    format: str = "png",
    attributes: Sequence[str] = (),
    views: bool = False,
    add_classes: Location = None,
    overwrite: bool = False,
    device: str = "auto",
    trust_code: bool = False,
    workspace: Workspace | None = None,
) -> list[dict[str, Any]]:
    """Draw a figure for each image, in the file or folder `out`. Returns what each shows, and where it is."""
    given = images if isinstance(images, Iterable) and not isinstance(images, str) else [images]
    if not (paths := list(find_images(Path(image) for image in given if image))):
        raise ZslError("There is no image in what was given. Give image files, or folders that hold some.")
    classifier = load(run, add_classes=add_classes, device=device, trust_code=trust_code, workspace=workspace)
    if classifier.model.encoder is None:
        raise ZslError(f"{classifier.run.name} was trained on given vectors, and `explain` needs images.")
    chosen = find_attributes(as_list(attributes), classifier.classes.attribute_names)
    if views and type(classifier.model.head).views is Head.views:
        raise UsageError(f"{classifier.run.plan.method} has no attention maps of its own. Leave out --views.")
    targets = _targets(paths, Path(out or "explanations"), format)
    outputs, results, problems = Outputs("explain", overwrite), [], Problems()
    outputs.check(*targets)
    explainer = Explainer(classifier, TrainingPhotographs.of(classifier.run, None, workspace or Workspace()), views)
    with progress("Explaining", len(paths)) as advance:
        for path, target in zip(paths, targets, strict=True):
            with problems.gathered():
                found = explainer(ImageRef(path), chosen)
                with outputs.writing(target) as partial:
                    save_figure(explanation_figure(found), partial)
                results.append({"image": str(path), "figure": str(target)} | _item(found))
            advance(1)
    problems.raise_any()
    return results
