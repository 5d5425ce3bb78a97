"""What a reader must know beside an ablation's figures. It is all read from the runs, as they were made."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from zsltool.config import ablations, presets
from zsltool.config.grids import method_title
from zsltool.config.recipe import Preprocessing
from zsltool.config.settings import OPERATIONAL, FinetuneSettings, ProtocolSettings, TrainingSettings
from zsltool.stages.ablation_results import Measured
from zsltool.store.records import FINAL
from zsltool.store.run import RunFolder
from zsltool.workflow.requests import Request

Summary = Mapping[str, Any]

_FILE_LIST = re.compile(r": \S.*?\.(jpe?g|png|webp|heic|tiff?|bmp|gif)\b.*", re.IGNORECASE)
"""The end of a note that names images. A table has no room for those, and `eval` gives them."""
_GAMMA = {
    "validation": "γ is chosen on validation classes",
    "uncalibrated": "γ is 0, with no calibration",
    "given": "γ is set by hand",
    "preset": "γ is the paper's, which was chosen on the test images",
    "parent": "γ is that of the run that it was made from",
}


def _which(some: Sequence[Summary], rows: Sequence[Summary]) -> str:
    """The fewest words that pick `some` out of the rows. For all of them, none."""
    if len(some) == len(rows):
        return ""
    for key in ("dataset", "title"):
        values = dict.fromkeys(row[key] for row in some)
        if sum(row[key] in values for row in rows) == len(some):
            return _and(list(values))
    return _and([f"{row['title']} on {row['dataset']}" for row in some])


def _and(words: Sequence[str]) -> str:
    """Row titles may hold commas themselves."""
    comma = "; " if any("," in word for word in words) else ", "
    return " and ".join(filter(None, (comma.join(words[:-1]), words[-1])))


def _by_text(rows: Sequence[Summary], texts: Callable[[Summary], Sequence[str]]) -> dict[str, list[Summary]]:
    found: dict[str, list[Summary]] = {}
    for row in rows:
        for text in dict.fromkeys(texts(row)):
            found.setdefault(text, []).append(row)
    return found


def _fact(heading: str, rows: Sequence[Summary], text: Callable[[Summary], str]) -> str:
    """What holds for most rows, and then the exceptions."""
    usual, *others = sorted(_by_text(rows, lambda row: [text(row)]).items(), key=lambda item: -len(item[1]))
    return " ".join([f"{heading}: {usual[0]}.", *(f"For {_which(some, rows)}: {fact}." for fact, some in others)])


def _backbone(row: Summary) -> str:
    if row["image_size"] is None:
        return "none, as the vectors were given"
    return f"{row['backbone']} at {row['image_size']} px, {'fine-tuned' if row['finetuned'] else 'frozen'}"


def _seeds(row: Summary) -> str:
    return f"{row['seeds']} (mean ± standard deviation)" if row["seeds"] > 1 else "one"


def _protocol(row: Summary) -> str:
    if row["transductive"]:
        return "transductive, learning from the test images without their labels"
    gamma = _GAMMA.get(row["gamma_source"], f"γ is from {row['gamma_source']}")
    return f"{gamma}; figures are validation estimates" if row["measured_on"] == "validation" else gamma


def _short_notes(row: Summary) -> list[str]:
    return [_FILE_LIST.sub(" (eval lists the files).", note) for note in row["notes"]]


def _settings(request: Request) -> list[str]:
    given = [f"{key}={value}" for key, value in request.overrides.items() if key not in OPERATIONAL]
    given += [f"the preset {request.preset}"] if request.preset else []
    return [f"Set for the rows that have them: {', '.join(given)}."] if given else []


def describe(rows: Sequence[Summary], request: Request) -> dict[str, Any]:
    """The `caption` and the `notes`. `request` holds what was given for all rows."""
    finished = [row for row in rows if row["runs"]]
    if not finished:
        return {"caption": "No cell has finished.", "notes": []}
    trained = [row for row in finished if not row["closed_form"]]
    caption = [_fact("Backbone", finished, _backbone), *([_fact("Seeds", trained, _seeds)] if trained else [])]
    if len(trained) < len(finished):
        which = _which([row for row in finished if row["closed_form"]], finished)
        caption.append(f"Closed forms{f' ({which})' if which else ''} are run once.")
    caption += [_fact("Protocol", finished, _protocol), *_settings(request)]

    pretraining = {row["backbone"]: row["pretraining"] for row in finished if row["image_size"]}
    notes = [f"Pretraining of {backbone}: {text}." for backbone, text in pretraining.items()]
    for note, some in _by_text(finished, _short_notes).items():
        notes.append(": ".join(filter(None, (_which(some, finished), note))))
    return {"caption": " ".join(caption), "notes": notes}


def title_of(table: str | None, varied: Sequence[str], datasets: Sequence[str]) -> str:
    """`varied` are the keys of the grid."""
    by = f" by {_and(keys)}" if (keys := [key for key in varied if key not in ("dataset", "method")]) else ""
    return f"{ablations.TITLES[table] if table else f'Generalized zero-shot results{by}'}, on {_and(datasets)}"


def _differences(run: RunFolder, varied: set[str]) -> list[str]:
    """How a run departs from its paper's recipe, in other settings than those `varied` by the rows."""
    plan, settings, recipe = run.plan, run.record.settings, run.plan.recipe
    images, found = presets.paper_images(plan.method), []
    if not (plan.official and (plan.method, plan.dataset) in presets.PUBLISHED):
        found.append("other data")
    if (recipe.backbone, recipe.pixels.size) != (images.backbone, images.size):
        found.append(f"another backbone or image size (paper: {images.backbone} at {images.size} px)")
    if recipe.pixels != Preprocessing(**images.preprocessing(recipe.pixels.size)):
        found.append("other preprocessing")
    if plan.tuned_from != 1:
        found.append(f"a {'partly ' if plan.tuned_from else ''}frozen backbone (paper: trained end to end)")
    if plan.method == "psvma+" and run.word_vectors is None:
        found.append("learned attribute vectors (paper: word vectors)")
    published = presets.paper_settings(plan.method, plan.dataset)
    differing = [key for key, value in published.items() if key not in varied and settings.get(key, value) != value]
    schedule = TrainingSettings.model_fields.keys() | FinetuneSettings.model_fields.keys()
    if schedule & set(differing):
        optimiser = f"{settings['optimizer']}, rate {settings['lr']:g}, epochs {len(run.record.history[FINAL])}"
        found.append(f"another optimiser or schedule ({optimiser})")
    for key in differing:
        if key not in schedule and key not in ProtocolSettings.model_fields:
            theirs = "the backbone's" if key == "width" and published[key] is None else published[key]
            found.append(f"{key}={settings[key]} (paper: {theirs})")
    return [*found, "the last epoch is scored, at the γ that the caption gives (paper: both chosen on the test images)"]


def note_differences(table: str, measured: Sequence[Measured]) -> None:
    """Tell each row of a named table how its setting differs from the paper's."""
    method, varied = ablations.table_method(table), {key for each in measured for key in each.summary["settings"]}
    source = f"{ablations.TABLES[table].follows} of the {method_title(method)} paper"
    origin = f"The rows follow {source}, but the setting differs"
    notes: dict[tuple[str, ...], str] = {}
    # The baseline's row shares the note of the paper's own rows, if there is one.
    for each in sorted((m for m in measured if m.runs), key=lambda each: each.summary["method"] != method):
        place = tuple(str(each.summary[key]) for key in ("dataset", "backbone", "finetuned"))
        if each.summary["method"] == method and place not in notes:
            notes[place] = f"{origin}: {'; '.join(_differences(each.runs[0], varied))}."
        each.summary["notes"].insert(0, notes.get(place, f"{origin}."))
