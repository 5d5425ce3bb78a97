"""eval --dataset: a run's outcomes on labelled photographs other than its own test images."""

from pathlib import Path

import numpy as np
import torch

from zsltool.config.workspace import Location, Workspace
from zsltool.console import progress
from zsltool.data.labelled import read_labelled
from zsltool.data.problems import short_list
from zsltool.data.sources import BENCHMARKS, open_dataset
from zsltool.data.tables import find_table, name_key
from zsltool.data.xlsa17 import find_mat_files
from zsltool.errors import ZslError
from zsltool.metrics import Outcomes
from zsltool.stages.predict import Classifier
from zsltool.workflow.embedding import Input
from zsltool.workflow.inputs import choose_source


def _labelled(classifier: Classifier, dataset: Location, workspace: Workspace) -> tuple[list[Input], list[str]]:
    """The inputs, and the class of each image in them. A folder of class folders needs no table."""
    folder = Path(str(dataset)).expanduser()
    is_listed = folder.is_dir() and find_table(folder, "images") and find_table(folder, "classes")
    if str(dataset).lower() in BENCHMARKS or is_listed or find_mat_files(folder):
        data = open_dataset(choose_source(dataset, workspace))
        names = [data.classes.names[label] for label in data.labels.tolist()]
        return [data.vectors_file] if data.vectors_file else list(data.images), names
    found = read_labelled(folder / "images" if (folder / "images").is_dir() else folder, classifier.classes.names)
    return [image for image, _ in found], [name for _, name in found]


def outcomes_on(classifier: Classifier, dataset: Location, workspace: Workspace) -> tuple[Outcomes, list[str]]:
    """With notes on what was left out: classes that the run does not have, and images that it learned from."""
    inputs, names = _labelled(classifier, dataset, workspace)
    rows = {name_key(name): row for row, name in enumerate(classifier.classes.names)}
    labels = np.array([rows.get(name_key(name), -1) for name in names])
    strangers = short_list(sorted({name for name in names if name_key(name) not in rows}))
    if (labels < 0).all():
        raise ZslError(f"{dataset} has no class of the run {classifier.run.name}. Its classes are {strangers}.")

    trained = classifier.run.training_keys()
    learned = set() if trained is None else set(trained.tolist())
    used, parts, unlabelled, shown = list[int](), [], classifier.run.unlabelled_keys(), 0
    with progress("Testing", len(labels)) as advance:
        for batch in classifier.embeddings(inputs):
            is_new = np.array([key not in learned for key in batch.keys.tolist()])
            keep = is_new & (labels[batch.places] >= 0)
            used += np.array(batch.places)[keep].tolist()
            parts.append(batch.embeddings[torch.from_numpy(keep)])
            shown += sum(key in unlabelled for key in batch.keys[keep].tolist())
            advance(len(keep))
    if not used:
        raise ZslError(f"{classifier.run.name} has learned from every photograph in {dataset}. Give other ones.")

    notes = [f"Measured on the photographs of {dataset}: {len(used):,}."]
    if shown:
        notes.append(f"Transductive: an update has shown the run {shown:,} of them, without their labels.")
    if strangers:
        notes.append(f"Left out, as classes that the run does not have: {strangers}.")
    if trained is None:
        notes.append("This run does not record its training images, so any that are among these count as tests.")
    elif left_out := int((labels >= 0).sum()) - len(used):
        notes.append(f"Left out, as photographs that the run has learned from: {left_out:,}.")
    return classifier.model.outcomes(parts, labels[used]), notes
