"""`prototype` and ESZSL against plain NumPy forms, which invert every matrix and leave every class out in earnest."""

import numpy as np
import pytest
import torch

from zsltool.backbone.features import Features
from zsltool.config.recipe import Tap
from zsltool.heads.base import Classes, Photographs, Task
from zsltool.heads.eszsl import ESZSL, ESZSLSettings
from zsltool.heads.prototype import Prototype, PrototypeSettings, handicaps, regression

SEEN, UNSEEN, ATTRIBUTES, WIDTH = 14, 4, 6, 10
TAPS = tuple(Tap(block=block, grid=(2, 2), width=WIDTH, prefix=1) for block in (1, 2))


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


class World:
    """Classes whose look follows their attributes, but not wholly."""

    def __init__(self, seen=SEEN, counts=(2, 9)):
        self.random = random = np.random.default_rng(0)
        self.seen, self.attributes = seen, unit(random.random((seen + UNSEEN, ATTRIBUTES)) ** 2)
        self.looks = 2 * self.attributes @ random.normal(size=(ATTRIBUTES, 4 * WIDTH))
        self.looks += 0.5 * random.normal(size=self.looks.shape)
        self.labels = np.repeat(np.arange(seen), random.integers(*counts, seen))
        self.train, self.test = self.photographs(self.labels), self.photographs(np.arange(seen + UNSEEN))

    def photographs(self, labels):
        """(images, taps, pooled vectors, width)."""
        return (self.looks[labels] + self.random.normal(size=(len(labels), 4 * WIDTH))).reshape(-1, 2, 2, WIDTH)

    @property
    def classes(self):
        return Classes(*torch.tensor(self.attributes).float().split([self.seen, UNSEEN]))

    def fitted(self, head_type, settings):
        head = head_type(settings, Task(TAPS, ATTRIBUTES, 1, self.seen))
        batches = [(features(self.train[start::2]), torch.tensor(self.labels[start::2])) for start in (0, 1)]
        head.fit(lambda tokens=False: iter(batches), self.classes)
        return head

    def scores(self, head, photographs, added=None):
        rows = head.represent(self.classes.known._replace(added=added))
        return head.score(head.embed(features(photographs)), rows).numpy()


def features(pooled):
    return Features([], list(torch.tensor(pooled).float().unbind(1)))


def test_eszsl_is_the_papers_formula():
    world = World()
    x, test = (
        unit(each[:, :, 0] - world.train[:, :, 0].mean(0)).reshape(len(each), -1) for each in (world.train, world.test)
    )
    y, s = np.eye(SEEN)[world.labels], world.attributes[:SEEN]
    alpha, beta = 0.7 * np.diag(x.T @ x).mean(), 0.2 * np.diag(s.T @ s).mean()
    v = (
        np.linalg.inv(x.T @ x + alpha * np.eye(2 * WIDTH))
        @ x.T
        @ y
        @ s
        @ np.linalg.inv(s.T @ s + beta * np.eye(ATTRIBUTES))
    )
    head = world.fitted(ESZSL, ESZSLSettings(feature_ridge=0.7, attribute_ridge=0.2))
    np.testing.assert_allclose(world.scores(head, world.test), unit(test @ v) @ world.attributes.T, atol=1e-4)


def to_power(matrix, power):
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values**power @ vectors.T


def plain_prototype(world, shown, shown_labels):
    """The steps of docs/learning.md, with the default settings. `shown` are photographs added after training."""
    labels, counts = world.labels, np.bincount(world.labels)
    picks = [(0, 0, 0.5), (1, 0, 1), (1, 1, 0.5)]
    parts, scatters = [], []
    for tap, row, weight in picks:
        x = unit(np.concatenate([world.train, world.test, shown])[:, tap, row] - world.train[:, tap, row].mean(0))
        means = np.stack([x[: len(labels)][labels == c].mean(0) for c in range(SEEN)])
        within = np.cov(x[: len(labels)] - means[labels], rowvar=False, bias=True)
        whitening = weight * to_power(within + 3 * np.diag(within).mean() * np.eye(WIDTH), -0.5)
        parts.append((x - means.mean(0)) @ whitening)
        scatters.append(len(labels) * whitening @ within @ whitening)
    x = np.concatenate(parts, 1)
    scatter = sum(np.kron(np.diag(np.eye(3)[i]), each) for i, each in enumerate(scatters))
    a = unit(world.attributes**0.75)
    distances = np.square(a[:, None] - a).sum(-1)

    def expected(means, counts):
        """Each class's mean as all the other photographed classes predict it."""
        known = np.flatnonzero(counts)
        kernel = np.exp(-distances / (16 * distances[np.ix_(known, known)].mean()))
        others = [np.setdiff1d(known, c) for c in range(len(a))]
        ridges = [np.diag(0.015 * (1 + 4 / counts[o])) for o in others]
        return np.stack(
            [kernel[c, o] @ np.linalg.solve(kernel[np.ix_(o, o)] + ridges[c], means[o]) for c, o in enumerate(others)]
        )

    def class_means(x, labels):
        members = np.eye(len(a))[labels]
        return members.T @ x / members.sum(0)[:, None].clip(1), members.sum(0)

    means, all_counts = class_means(x[: len(labels)], labels)
    errors = (means - expected(means, all_counts))[:SEEN]
    distrust = to_power(np.eye(3 * WIDTH) + 0.4 * errors.T @ errors / np.square(errors).sum() * (SEEN - 1), -0.5)
    train, test, shown = np.split(x @ distrust, [len(labels), len(labels) + len(world.test)])
    means, errors = means[:SEEN] @ distrust, errors @ distrust

    length = np.square(means).sum(1).mean()
    noise = (np.trace(distrust @ scatter @ distrust) + length / 2) / (len(labels) - SEEN + 1)
    signal, error = (np.square(each).sum(1).mean() - noise * (1 / counts).mean() for each in (means, errors))
    assert signal / 10 < error < signal
    near = np.sort(unit(means - errors) @ unit(means).T * (1 - np.eye(SEEN)))[:, -3:]
    usual_nearest = np.sort(near[:, -1])[(SEEN - 1) // 2]

    means, n = class_means(np.concatenate([train, shown]), np.r_[labels, shown_labels].astype(int))
    variance = 1 / (1 / error + n / noise)
    prototypes = unit(expected(means, n) / error + n[:, None] * means / noise)
    truth, described = np.sqrt(1 - variance / signal), np.sqrt(1 - error / signal)
    certainty, crowding = ((truth - described).clip(0) / (1 - described)) ** 1.5, np.zeros(len(a))
    for c in np.flatnonzero(n == 0):
        cosines = prototypes[n > 0] @ prototypes[c]
        crowding[c] = 0.12 * (np.sort(cosines)[-3:].mean() - near.mean())
        closeness = np.clip((cosines.max() - usual_nearest) / (1 - usual_nearest), 0, 1)
        certainty[c] = closeness**5 * certainty[n > 0][cosines.argmax()]
    cosines = unit(test) @ prototypes.T
    return cosines + certainty * (0.25 * (cosines - np.sqrt(signal / (signal + noise))) - 0.1) - crowding


@pytest.mark.parametrize("shown_labels", [[], [3, SEEN, SEEN + 1, SEEN + 1]])
def test_prototype_is_its_plain_form(shown_labels):
    world = World()
    head, shown = world.fitted(Prototype, PrototypeSettings()), world.photographs(shown_labels)
    members = torch.eye(SEEN + UNSEEN)[shown_labels]
    added = Photographs(members.sum(0), members.T @ head.embed(features(shown))) if shown_labels else None
    expected = plain_prototype(world, shown, shown_labels)
    np.testing.assert_allclose(world.scores(head, world.test, added), expected, atol=1e-3)


def test_beyond_the_anchors_the_regression_stays_close(monkeypatch):
    world = World(seen=300)
    exact = world.fitted(Prototype, PrototypeSettings(distrust=0))
    monkeypatch.setattr(regression, "MOST_ANCHORS", 60)
    monkeypatch.setattr(regression, "CLASSES_AT_ONCE", 64)
    approximate = world.fitted(Prototype, PrototypeSettings(distrust=0))
    assert approximate.regression.dual.shape[0] == 60
    assert np.abs(world.scores(approximate, world.test) - world.scores(exact, world.test)).mean() < 0.01


def test_a_photographed_class_is_still_named_beside_a_table_only_copy(monkeypatch):
    world = World(counts=(20, 21))
    world.attributes[SEEN:] = world.attributes[:UNSEEN]
    labels = np.repeat(np.arange(UNSEEN), 50)
    head, photographs = world.fitted(Prototype, PrototypeSettings()), world.photographs(labels)
    assert (world.scores(head, photographs).argmax(1) == labels).mean() > 0.4
    monkeypatch.setattr(handicaps, "LOOK_ALIKE_POWER", 1000)
    assert (world.scores(head, photographs).argmax(1) == labels).mean() < 0.2


@pytest.mark.parametrize("undescribed", [1, SEEN - 1, SEEN])
def test_classes_without_a_description_are_known_by_their_photographs(undescribed):
    world = World(counts=(20, 21))
    world.attributes[:undescribed] = 0
    labels = np.repeat(np.arange(undescribed), 50)
    scores = world.scores(world.fitted(Prototype, PrototypeSettings()), world.photographs(labels))
    assert np.isfinite(scores).all()
    assert (scores.argmax(1) == labels).mean() > 0.7


@pytest.mark.parametrize(("seen", "counts"), [(1, (1, 2)), (1, (5, 6)), (2, (1, 2)), (SEEN, (1, 2))])
def test_the_least_data_gives_finite_scores(seen, counts):
    world = World(seen, counts)
    scores = world.scores(world.fitted(Prototype, PrototypeSettings()), world.train)
    assert np.isfinite(scores).all()
    assert (scores[:, :seen].argmax(1) == world.labels).mean() > 0.9


class NoSolvingHere(torch.Tensor):
    """Stands for a tensor on a GPU: Apple's has no linear algebra, and CUDA's `index_add_` is not repeatable."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = function.__name__
        assert not name.startswith(("linalg", "cholesky", "index_add")), name
        result = super().__torch_function__(function, types, args, kwargs)
        if name == "cpu":
            with torch._C.DisableTorchFunctionSubclass():
                return result.as_subclass(torch.Tensor)
        return result


@pytest.mark.parametrize("head_type", [Prototype, ESZSL])
def test_nothing_is_solved_on_the_gpu(head_type):
    def moved(tensor):
        return tensor.as_subclass(NoSolvingHere)

    world = World()
    head = head_type(head_type.Settings(), Task(TAPS, ATTRIBUTES, 1, SEEN))._apply(moved)
    batch, classes = Features([], list(map(moved, features(world.train).pooled))), Classes(*map(moved, world.classes))
    head.fit(lambda tokens=False: iter([(batch, moved(torch.tensor(world.labels)))]), classes)
    assert head.score(head.embed(batch), head.represent(classes.known)).isfinite().all()
