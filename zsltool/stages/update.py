"""update: a run folder, and more photographs or classes → a new run. It takes no gradient step."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zsltool.config.presets import DEFAULT_METHOD, POOLED_METHOD
from zsltool.config.recipe import fingerprint
from zsltool.config.workspace import Location, Workspace
from zsltool.console import counted, progress, say
from zsltool.data.classes import with_classes
from zsltool.data.copies import image_key
from zsltool.data.labelled import read_labelled, unsorted_photographs
from zsltool.data.matching import is_misspelling, match_names, nearest_name
from zsltool.data.problems import short_list
from zsltool.data.tables import name_key
from zsltool.data.vectors import row_keys
from zsltool.errors import UsageError, ZslError
from zsltool.heads.code import code_digest
from zsltool.metrics import summarize
from zsltool.model.learning import NO_CLASS, Lessons, copies, each_once, taught
from zsltool.model.model import Model
from zsltool.stages.predict import Classifier, load
from zsltool.store import files
from zsltool.store.lessons import read_lessons, write_lessons
from zsltool.store.records import Plan
from zsltool.store.run import EMBEDDINGS, POOLED, RunFolder
from zsltool.store.runs import Runs
from zsltool.workflow.embedding import Input, as_inputs
from zsltool.workflow.inputs import command_line, list_problems
from zsltool.workflow.planning import claimed, digest

_UPDATE_NOTES = ("Updated with ", "Transductive: ")
"""How the notes start that each update writes afresh."""
_LONG_NAME = 10


def update(
    run: Location = None,
    *,
    examples: Location = None,
    unlabelled: Input | Iterable[Input] = (),
    add_classes: Location = None,
    transductive: bool = False,
    name: str | None = None,
    device: str = "auto",
    trust_code: bool = False,
    becomes_current: bool = True,
    workspace: Workspace | None = None,
) -> RunFolder:
    """Teach a run more, as a new and current run. `examples` holds a folder of photographs for each class.

    `transductive` takes the data set's own test images as unlabelled photographs.
    """
    workspace, started, unlabelled = workspace or Workspace(), time.monotonic(), list(as_inputs(unlabelled))
    if not (examples or unlabelled or add_classes or transductive):
        raise UsageError(
            "There is nothing to learn from. Give --examples, --unlabelled, --add-classes or --transductive."
        )
    runs = Runs(workspace.runs_dir)
    if name is not None:
        runs.named(name)
    classifier = load(run, device=device, trust_code=trust_code, workspace=workspace)
    parent = classifier.run
    _require_closed_form(classifier)
    tests = _test_images(parent)
    if transductive and not len(tests.keys):
        raise UsageError(f"{parent.name} has no test images for --transductive. Give photographs with --unlabelled.")
    say(f"Updating {parent.title}")
    if add_classes:
        classifier.add_classes(add_classes)

    given = [_examples(classifier, Path(examples).expanduser())] if examples else []
    given += [_embedded(classifier, unlabelled)[0]] if unlabelled else []
    given += [tests._replace(labels=np.full(len(tests.keys), NO_CLASS))] if transductive else []
    model, nothing = (
        classifier.model,
        Lessons(tests.keys[:0], np.zeros((0, classifier.model.embedding_size), np.float32), tests.labels[:0]),
    )
    earlier = Lessons.join(nothing, *read_lessons(parent))
    if examples:  # A photograph that was moved out of its class's folder loses its label.
        withdrawn = np.array(list(map(image_key, unsorted_photographs(Path(examples).expanduser()))), "S32")
        earlier = earlier.take((earlier.labels == NO_CLASS) | ~np.isin(earlier.keys, withdrawn))
    lessons = each_once(model, Lessons.join(nothing, earlier, *given))
    # A test image whose class was given can no longer test anything.
    still_tests = copies(model, tests, lessons.take(lessons.labels != NO_CLASS)) < 0
    has_seen_tests = parent.plan.transductive or transductive or bool((copies(model, tests, lessons) >= 0).any())

    paths = [str(each) for each in unlabelled if isinstance(each, str | os.PathLike)]
    options = {"examples": examples, "unlabelled": paths, "add_classes": add_classes, "transductive": transductive}
    name, plan = _plan(parent, model, lessons, has_seen_tests, name, options)
    with claimed(new := runs.named(name), plan) as unfinished:
        if unfinished:
            new.begin(plan)
            model = taught(model, lessons, parent.trained_as(lessons.keys))
            _store(new, plan, parent, model, lessons, tests, still_tests, started)
        if becomes_current:
            runs.make_current(new)
    return new


def _require_closed_form(classifier: Classifier) -> None:
    run, closed_form = classifier.run, classifier.model.closed_form
    if closed_form is None:
        raise ZslError(
            f"update needs a head with the closed form, which {run.name} ({run.plan.method}) lacks. "
            f"Run `zsltool train-head` with the default method ({DEFAULT_METHOD}) or --method {POOLED_METHOD}."
        )
    if not closed_form.has_photographs:
        raise ZslError(
            f"{run.name} was made by an earlier zsltool, which kept nothing of each class's photographs for update to "
            "add to. Run `zsltool train-head` again; it reuses the cached features."
        )


def _test_images(run: RunFolder) -> Lessons:
    outcomes, keys = run.outcomes()
    return Lessons(keys, run.rows(EMBEDDINGS, np.arange(len(keys))), outcomes.labels)


def _embedded(classifier: Classifier, inputs: Sequence[Input]) -> tuple[Lessons, list[str]]:
    """As unlabelled photographs, with their names."""
    batches = []
    with progress("Reading", None) as advance:
        for batch in classifier.embeddings(inputs):
            batches.append(batch)
            advance(len(batch.names))
    keys, embeddings = np.concatenate([b.keys for b in batches]), torch.cat([b.embeddings for b in batches]).numpy()
    keys = np.where(keys == b"", row_keys(embeddings), keys)
    return Lessons(keys, embeddings, np.full(len(keys), NO_CLASS)), [name for b in batches for name in b.names]


def _question_misspellings(folders: Sequence[str], classifier: Classifier) -> None:
    """Short or numbered names are often alike by chance, as bat and rat are. Others are refused."""
    known = classifier.classes.names
    keys = list(map(name_key, known))
    for name in (name for name in folders if is_misspelling(name, keys)):
        meant = nearest_name(name, known) or ""
        if len(name) >= _LONG_NAME and re.findall(r"\d+", name) == re.findall(r"\d+", meant):
            raise ZslError(
                f"The folder {name!r} is nearly the class {meant!r}. Rename it: to that, or, for a new class, to a "
                "name that is less alike."
            )
        say(f"If {name!r} is meant to be {meant!r}, rename its folder and update with --run {classifier.run.name}.")


def _examples(classifier: Classifier, folder: Path) -> Lessons:
    """A folder that names no class of the classifier adds one to it."""
    images, folders = zip(*read_labelled(folder, classifier.classes.names), strict=True)
    known = classifier.classes.names
    rows = match_names(dict.fromkeys(folders), known)
    if strangers := list({name_key(name): name for name in folders if name not in rows}.values()):
        _question_misspellings(strangers, classifier)
        say(f"New classes, known only from their photographs: {short_list(strangers, 10)}.")
        classifier.model = classifier.model.with_classes(with_classes(classifier.classes, strangers))
        rows = match_names(dict.fromkeys(folders), strangers)
        rows = {name: len(known) + row for name, row in rows.items()} | match_names(dict.fromkeys(folders), known)
    found, names = _embedded(classifier, images)
    found = found._replace(labels=np.array([rows[name] for name in folders]))

    last = {key: place for place, key in enumerate(found.keys.tolist())}
    pairs = [(place, last[key]) for place, key in enumerate(found.keys.tolist())]
    if twice := [f"{names[a]} and {names[b]}" for a, b in pairs if found.labels[a] != found.labels[b]]:
        raise list_problems("The same photograph is filed under two classes. Delete the wrong copy of each.", twice)
    return found


def _plan(
    parent: RunFolder, model: Model, lessons: Lessons, transductive: bool, name: str | None, options: dict[str, Any]
) -> tuple[str, Plan]:
    """The same lessons make the same run, in whichever order they came."""
    plan, classes, code = parent.plan, model.classes, code_digest(type(model.head))
    learned = digest(lessons.keys, lessons.labels, classes.attributes)
    decision = model.decision.model_dump(exclude={"gamma_source"})
    identity = fingerprint(
        [parent.embedding_key, plan.data_digest, decision, code, learned, classes.names, transductive]
    )
    stem = re.sub(r"-(update|transductive)-[0-9a-f]{8}$", "", parent.name)[:90]
    name = name or re.sub(r"[^\w+-]+|^\W", "_", f"{stem}-{'transductive' if transductive else 'update'}-{identity[:8]}")
    command = command_line("update", {"run": parent.name, **options, "name": name})
    changes = {"fingerprint": identity, "stage": "update", "parent": parent.name, "transductive": transductive}
    return name, plan.model_copy(
        update=changes | {"commands": (*plan.commands, command), "version": version("zsltool")}
    )


def _store(
    run: RunFolder,
    plan: Plan,
    parent: RunFolder,
    model: Model,
    lessons: Lessons,
    tests: Lessons,
    still_tests: np.ndarray,
    started: float,
) -> None:
    assert model.memory
    run.share_trained_files(parent)
    run.write_classes(model.classes, parent.word_vectors)
    write_lessons(run, lessons, model.memory)
    for name in (EMBEDDINGS, POOLED):
        if still_tests.all():
            files.share(parent.verified(name), run.folder / name)
        else:
            with run.writing_rows(name, int(still_tests.sum())) as write:
                write(parent.rows(name, np.flatnonzero(still_tests)))
    tests = tests.take(still_tests)
    outcomes = model.outcomes([torch.from_numpy(tests.embeddings)] if len(tests.keys) else [], tests.labels)
    run.write_outcomes(outcomes, tests.keys)

    labelled = int((lessons.labels != NO_CLASS).sum())
    notes = [note for note in parent.record.notes if not note.startswith(_UPDATE_NOTES)]
    notes.append(f"Updated with {labelled:,} labelled and {len(lessons.keys) - labelled:,} unlabelled photographs.")
    if not still_tests.all():
        notes.append(f"Left out of the test, as labelled examples: {counted(int((~still_tests).sum()), 'images')}.")
    if plan.transductive:
        notes.append(
            "Transductive: this run has seen its test images. Compare it only with other transductive results."
        )
    changes = {
        "plan": plan,
        # The calibration fits never saw these photographs, so their figures do not describe this run.
        "validation": None,
        "validation_intervals": None,
        "history": {},
        "gamma_source": "parent" if parent.record.gamma_source == "validation" else parent.record.gamma_source,
        "test": summarize(outcomes, model.classes.seen, model.decision.gamma),
        "notes": tuple(notes),
        "seconds": time.monotonic() - started,
    }
    run.finish(parent.record.model_copy(update=changes))
