"""explain: an image → its class, the attributes that decided it, and where the model looked."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zsltool.config.overrides import as_list
from zsltool.config.workspace import Location, Workspace
from zsltool.console import progress
from zsltool.data.images import find_images, open_image
from zsltool.data.problems import Problems
from zsltool.data.record import ImageRef
from zsltool.data.tables import name_key
from zsltool.errors import UsageError, ZslError
from zsltool.report import content
from zsltool.report.drawing import FIGURE_SUFFIXES, save_figure
from zsltool.report.explanation import explanation_figure
from zsltool.stages.predict import Classifier, load
from zsltool.store.outputs import Outputs

ATTRIBUTES_SHOWN, MOST_ATTRIBUTES = 5, 36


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


def explanation(
    classifier: Classifier, image: ImageRef, attributes: Sequence[int] = (), truth: str | None = None
) -> content.Explanation:
    """Without `attributes`, those that most separate the prediction from the runner-up, either way."""
    table, reader, photo = classifier.classes, classifier.reader, open_image(image)
    model, encoder = classifier.model, classifier.model.encoder
    assert encoder
    look = encoder.look(encoder.decode([image]))
    features, (left, top, right, bottom) = encoder.features_of(look.maps), look.regions[0]
    scores = model.scores(embedding := model.embed(features))
    calibrated = model.answers(embedding, scores).scores[0]
    first, second = np.argsort(-calibrated, kind="stable")[:2]
    difference = reader.deviations[first] - reader.deviations[second]
    evidence = reader.directions(scores)[0] * difference
    strongest = np.argsort(-np.abs(evidence), kind="stable")[:ATTRIBUTES_SHOWN].tolist()
    shown = list(attributes) or sorted(strongest, key=lambda at: -evidence[at])
    with torch.no_grad(), model.hardware.autocast():
        views = model.head.views(features, model.attributes)
    predicted, runner_up = (
        content.Candidate(table.names[row], float(calibrated[row]), bool(table.seen[row])) for row in (first, second)
    )
    return content.Explanation(
        photo,
        (left * photo.width, top * photo.height, right * photo.width, bottom * photo.height),
        predicted,
        runner_up,
        [table.attribute_names[at] for at in shown],
        evidence[shown],
        [content.View(view.caption, view.maps[shown].float().cpu().numpy()) for view in views],
        image.path.name,
        truth,
        [table.attribute_names[at] for at in shown if difference[at] < 0 < evidence[at]],
    )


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
    targets = _targets(paths, Path(out or "explanations"), format)
    outputs, results, problems = Outputs("explain", overwrite), [], Problems()
    outputs.check(*targets)
    with progress("Explaining", len(paths)) as advance:
        for path, target in zip(paths, targets, strict=True):
            with problems.gathered():
                found = explanation(classifier, ImageRef(path), chosen)
                with outputs.writing(target) as partial:
                    save_figure(explanation_figure(found), partial)
                results.append(
                    {
                        "image": str(path),
                        "figure": str(target),
                        "predicted": found.predicted.name,
                        "runner_up": found.runner_up and found.runner_up.name,
                        "evidence": dict(zip(found.attributes, found.evidence.tolist(), strict=True)),
                    }
                )
            advance(1)
    problems.raise_any()
    return results
