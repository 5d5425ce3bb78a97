"""Learning from more photographs, on vectors whose classes follow their descriptions only in part."""

import numpy as np
import pytest
import torch

from zsltool import ZeroShotClassifier
from zsltool.backbone.features import Features
from zsltool.data.vectors import row_keys
from zsltool.metrics import class_accuracies, summarize
from zsltool.model.learning import NO_CLASS, Lessons, taught

SEEN, CLASSES, WIDTH, SPAN = 30, 40, 96, 32


class World:
    def __init__(self):
        self.random = np.random.default_rng(0)
        self.descriptions = self.random.random((CLASSES, 10))
        self.looks = 0.8 * (self.descriptions - 0.5) @ self.random.normal(size=(10, SPAN))
        self.looks += 0.6 * self.random.normal(size=self.looks.shape)
        self.test_labels = np.repeat(np.arange(CLASSES), 40)
        self.test = self.photographs(self.test_labels)

    def photographs(self, labels):
        """Real photographs vary in few directions."""
        vectors = 0.2 * self.random.normal(size=(len(labels), WIDTH))
        vectors[:, :SPAN] = self.looks[labels] + self.random.normal(size=(len(labels), SPAN))
        return vectors.astype(np.float32)

    def trained(self, counts, method="prototype"):
        labels = np.repeat(np.arange(len(counts)), counts)
        return (
            ZeroShotClassifier(dict(enumerate(self.descriptions)), method).fit(self.photographs(labels), labels).model_
        )

    def outcomes(self, model):
        return model.outcomes([embedded(model, self.test)], self.test_labels)

    def harmonic(self, model):
        return summarize(self.outcomes(model), model.classes.seen, model.decision.gamma)["harmonic"]

    def accuracies(self, model):
        return class_accuracies(self.outcomes(model).predictions(model.decision.gamma), self.test_labels, CLASSES)[0]


def embedded(model, vectors):
    return model.embed(Features([], [torch.from_numpy(vectors[:, None])]))


def shown(model, vectors, labels=None):
    nothing = np.full(len(vectors), NO_CLASS)
    lessons = Lessons(row_keys(vectors), embedded(model, vectors).numpy(), nothing if labels is None else labels)
    return taught(model, lessons, nothing)


@pytest.fixture
def world():
    return World()


@pytest.fixture
def model(world):
    return world.trained([20] * SEEN)


def test_each_further_photograph_helps_its_class(world, model):
    accuracies = [world.accuracies(model)[SEEN::2].mean()]
    for count in (1, 3, 10):
        labels = np.repeat(np.arange(SEEN, CLASSES, 2), count)
        accuracies.append(world.accuracies(shown(model, world.photographs(labels), labels))[SEEN::2].mean())
    assert accuracies == sorted(accuracies)
    assert accuracies[-1] > accuracies[0] + 10


def test_corrected_photographs_are_right_afterwards(world, model):
    wrong = world.outcomes(model).predictions(model.decision.gamma) != world.test_labels
    mended = shown(model, world.test[wrong], world.test_labels[wrong])
    answers = mended.answers(embedded(model, world.test[wrong]))
    assert wrong.sum() > 50
    assert (answers.scores.argmax(1) == world.test_labels[wrong]).all()
    assert not answers.is_none.any()


def test_unlabelled_photographs_help_and_junk_does_no_harm(world, model):
    vectors = world.photographs(np.repeat(np.arange(CLASSES), 30))
    junk = (world.random.normal(size=(len(vectors), WIDTH)) + world.random.normal(size=WIDTH)).astype(np.float32)
    before = world.harmonic(model)
    assert world.harmonic(shown(model, vectors)) > before + 3
    assert world.harmonic(shown(model, np.concatenate([vectors, junk]))) > before + 3
    assert world.harmonic(shown(model, junk)) > before - 1


@pytest.mark.parametrize("labels", [[0, 1, 2] * 50, [3, 4, 5] * 50, [30, 31, 32] * 50, range(0, CLASSES, 4)])
def test_a_narrow_or_small_batch_does_no_harm(world, model, labels):
    assert world.harmonic(shown(model, world.photographs(np.array(labels)))) > world.harmonic(model) - 1


def test_training_on_one_photograph_does_not_make_a_class_worse(world, model):
    with_one = world.trained([20] * SEEN + [1] * 6)
    assert world.accuracies(with_one)[SEEN:][:6].mean() > world.accuracies(model)[SEEN:][:6].mean()


def test_a_class_with_few_photographs_bears_little_of_gamma(world):
    model = world.trained([20] * SEEN + [2] * 6, "eszsl")
    assert model.decision.reliefs == pytest.approx(dict.fromkeys(range(SEEN, SEEN + 6), 0.8 * model.decision.gamma))
    relieved, not_relieved = (world.accuracies(each)[SEEN:][:6] for each in (model, model.with_decision(reliefs={})))
    assert relieved.mean() > not_relieved.mean() + 10


def test_a_class_without_a_description_is_learned_or_refused(world, model):
    world.descriptions[:5] = 0
    assert world.accuracies(world.trained([20] * SEEN))[:5].mean() > world.accuracies(model)[:5].mean() - 5
    with pytest.raises(ValueError, match="eszsl knows a class only by its description, and these have none: 0, 1"):
        world.trained([20] * SEEN, "eszsl")
