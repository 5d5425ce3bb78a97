"""Teaching a trained model more photographs, without gradient steps."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from zsltool.console import progress
from zsltool.heads.base import Photographs
from zsltool.heads.prototype.handicaps import Typical
from zsltool.heads.prototype.regression import CLASSES_AT_ONCE
from zsltool.model.memory import Memory
from zsltool.model.model import SCORES_AT_ONCE, Model

NO_CLASS = -1
SAME_PHOTOGRAPH = 0.99
"""The least cosine between a photograph and a copy of it that was saved again."""
ROUNDS = 6
GUESS_WORTH = 0.3
"""What a photograph with a guessed class counts for. Guesses err together, so they tell less than labels."""
HALF_PRESENT, LEAST_USUAL = 0.7, 10
"""A class with this share of the usual number of guessed photographs gets half their worth. A guess or two are
too easily wrong, so the usual number is taken to be at least LEAST_USUAL."""
STRICTER = 0.4
"""To learn from a photograph, it must be this much more familiar than the threshold for none."""
MOSTLY_JUNK = 0.2
"""Where a smaller share of the photographs is familiar enough, they count for less."""
SPLIT_DISTANCE = 0.15
"""Two means this near are one class's. It is a squared distance, in units of a description's error."""


class Lessons(NamedTuple):
    """Photographs, with a row in each array for each."""

    keys: np.ndarray
    """Content keys."""
    embeddings: np.ndarray
    """The head's."""
    labels: np.ndarray
    """Rows of the class table, or NO_CLASS for an unlabelled photograph."""

    def take(self, rows: np.ndarray) -> "Lessons":
        return Lessons(*(array[rows] for array in self))

    @classmethod
    def join(cls, *parts: "Lessons") -> "Lessons":
        return cls(*map(np.concatenate, zip(*([part for part in parts if len(part.keys)] or parts[:1]), strict=True)))


def _closed_form_part(model: Model, embeddings: np.ndarray) -> Tensor:
    assert model.closed_form
    return torch.from_numpy(embeddings[:, -model.closed_form.size :])


def copies(model: Model, these: Lessons, among: Lessons) -> np.ndarray:
    """For each of `these`, the place of the last of its copies `among` the others, or −1."""
    if not (len(these.keys) and len(among.keys)):
        return np.full(len(these.keys), -1)
    others, places = F.normalize(_closed_form_part(model, among.embeddings)).T, torch.arange(len(among.keys))
    parts = _closed_form_part(model, these.embeddings).split(max(SCORES_AT_ONCE // len(places), 256))
    found = torch.cat([places.where(F.normalize(part) @ others >= SAME_PHOTOGRAPH, -1).amax(1) for part in parts])
    by_key = {key: place for place, key in enumerate(among.keys.tolist())}
    return np.maximum(found.numpy(), [by_key.get(key, -1) for key in these.keys.tolist()])


def each_once(model: Model, lessons: Lessons) -> Lessons:
    """A label replaces an earlier one for the same photograph, and a labelled photograph is not also an unlabelled one.

    The result is in the order of the keys, so it is the same however the photographs were divided among updates.
    """
    labelled, unlabelled = lessons.take(lessons.labels != NO_CLASS), lessons.take(lessons.labels == NO_CLASS)
    labelled = labelled.take(copies(model, labelled, labelled) <= np.arange(len(labelled.keys)))
    kept = Lessons.join(labelled, unlabelled.take(copies(model, unlabelled, labelled) < 0))
    return kept.take(np.unique(kept.keys, return_index=True)[1])


def taught(model: Model, lessons: Lessons, trained_as: np.ndarray) -> Model:
    """The trained model with these lessons, in place of any that it had.

    `trained_as` is the class under which each photograph was trained on, or NO_CLASS. It does not count there twice.
    """
    is_labelled = lessons.labels != NO_CLASS
    examples, classes = _closed_form_part(model, lessons.embeddings[is_labelled]), len(model.classes.names)
    labels, before = torch.from_numpy(lessons.labels[is_labelled]), torch.from_numpy(trained_as[is_labelled])
    counts, sums = torch.zeros(classes), torch.zeros(classes, examples.shape[1])
    for sign, rows, photographs in ((1, labels, examples), (-1, before[before >= 0], examples[before >= 0])):
        counts += sign * torch.bincount(rows, minlength=classes)
        sums.index_add_(0, rows, photographs, alpha=sign)
    memory = Memory(Photographs(counts, sums), F.normalize(examples), labels)
    unlabelled = lessons.embeddings[~is_labelled & (trained_as == NO_CLASS)]
    return (
        _with_guesses(model.with_memory(memory), torch.from_numpy(unlabelled))
        if len(unlabelled)
        else model.with_memory(memory)
    )


def _with_guesses(model: Model, embeddings: Tensor) -> Model:
    """Expectation–maximisation: share the photographs out among the classes, move the classes' means, and repeat."""
    assert model.memory and model.closed_form
    memory, closed_form = model.memory, model.closed_form
    labelled, typical = closed_form.photographs_of(model.known), closed_form.typical.on_cpu()
    frequencies = torch.ones(len(labelled.counts))
    # Doubtful photographs are left out once and for all, or a class would grow towards them.
    familiarity = np.concatenate([model.answers(chunk).familiarity for chunk in model.in_chunks([embeddings])])
    threshold = model.decision.threshold
    is_kept = familiarity >= (-np.inf if threshold is None else threshold + STRICTER * abs(threshold))
    embeddings = embeddings[torch.from_numpy(is_kept)]
    # Where nearly all are junk, so are the few that pass.
    most_worth = GUESS_WORTH * min(float(is_kept.mean()) / MOSTLY_JUNK, 1) ** 3
    with progress("Learning from unlabelled photographs", ROUNDS, "rounds") as advance:
        for _ in range(ROUNDS if len(embeddings) else 0):
            guessed = _shared_out(model, embeddings, frequencies)
            frequencies = guessed.counts + 1
            worth = most_worth * _presence(guessed.counts) * _distinctness(guessed, labelled, typical)
            counts = memory.added.counts + worth * guessed.counts
            sums = memory.added.sums + worth[:, None] * guessed.sums
            model = model.with_memory(memory._replace(added=Photographs(counts, sums)))
            advance(1)
    return model


def _shared_out(model: Model, embeddings: Tensor, frequencies: Tensor) -> Photographs:
    """Each class gets the part of a photograph that is its probability, given how common the class is among them."""
    assert model.memory
    counts, sums = (torch.zeros_like(each) for each in model.memory.added)
    for chunk in model.in_chunks([embeddings]):
        shares = F.normalize(torch.from_numpy(model.answers(chunk).probabilities).float() * frequencies, p=1)
        counts, sums = counts + shares.sum(0), sums + shares.T @ chunk[:, -sums.shape[1] :]
    return Photographs(counts, sums)


def _presence(counts: Tensor) -> Tensor:
    """From 0 to 1. A class with far fewer photographs than most is probably absent: it has only others' strays."""
    usual = (counts.square().sum() / counts.sum()).clamp_min(LEAST_USUAL)
    return counts**3 / (counts**3 + (HALF_PRESENT * usual) ** 3)


def _distinctness(guessed: Photographs, labelled: Photographs, typical: Typical) -> Tensor:
    """From 0 to 1. It is 0 for a table-only class that has merely split a photographed class's photographs with it."""
    is_known, found = labelled.counts >= 1, torch.ones(len(guessed.counts))
    known_counts = labelled.counts[is_known]
    known_means = labelled.sums[is_known] / known_counts[:, None]
    for rows in (~is_known & (guessed.counts >= 1)).nonzero()[:, 0].split(CLASSES_AT_ONCE):
        counts = guessed.counts[rows, None]
        by_chance = typical.noise * (1 / counts + 1 / known_counts)
        distances = torch.cdist(guessed.sums[rows] / counts, known_means).square() - by_chance
        found[rows] = (distances.amin(1) / typical.error / SPLIT_DISTANCE - 1).clamp(0, 1)
    return found
