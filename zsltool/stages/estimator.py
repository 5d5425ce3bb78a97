"""The whole protocol on arrays in memory, as a scikit-learn classifier."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from zsltool.backbone.features import Features
from zsltool.config.presets import POOLED_METHOD
from zsltool.config.recipe import Recipe
from zsltool.console import quiet
from zsltool.data.copies import find_originals
from zsltool.data.encoding import strengths
from zsltool.data.problems import short_list
from zsltool.data.record import ClassTable, Dataset, DataSource
from zsltool.data.splits import validation_folds
from zsltool.data.vectors import checked_vectors, row_keys
from zsltool.errors import UsageError, ZslError
from zsltool.features.sets import POOLED_BATCH, StoredFeatures, VectorRows
from zsltool.heads.registry import Method
from zsltool.model.decision import Answers, Decision
from zsltool.protocol.calibration import calibrate
from zsltool.protocol.fitting import Fitter, require_descriptions
from zsltool.protocol.splits import final_split
from zsltool.runtime.hardware import Hardware


class InputError(UsageError, ValueError):
    """scikit-learn's users expect a ValueError."""


@contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except ZslError as error:
        raise InputError(str(error)) from None


class ZeroShotClassifier(ClassifierMixin, BaseEstimator):
    """Names classes from their descriptions, whether or not it was given examples of them. It writes no file.

    `descriptions` maps each class to its vector. The classes that are absent from `y` are the unseen ones.
    `method` is any that reads pooled vectors, and `settings` is a dict of what `zsltool settings` lists.
    After `fit`, `classes_` holds all the classes, and `gamma_` and `validation_` what calibration found.
    """

    def __init__(
        self,
        descriptions: Mapping[Hashable, ArrayLike],
        method: str = POOLED_METHOD,
        settings: Mapping[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.descriptions, self.method, self.settings, self.verbose = descriptions, method, settings, verbose

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        with _as_value_error(), nullcontext() if self.verbose else quiet(), torch.random.fork_rng(devices=[]):
            method = Method.named(self.method)
            if method.head_type.reads_tokens:
                raise UsageError(f"{self.method} reads token maps, and X has one vector an image. Try 'prototype'.")
            settings = method.settings({**(self.settings or {}), "blocks": 1})
            vectors = checked_vectors(np.asarray(X), "X", rows=np.size(y))
            classes, data = _dataset(self.descriptions, vectors, np.ravel(y).tolist())
            require_descriptions(data.classes, method.head_type, method.short_name)
            hardware = Hardware.choose(settings.protocol.device, settings.protocol.precision)
            features = StoredFeatures(VectorRows(vectors), Recipe.of_vectors(vectors.shape[1]), hardware)
            fitter = Fitter(data, features, method.head_type)
            calibration = calibrate(fitter, settings, Decision())
            model = fitter.fit("final", final_split(data), calibration.settings)[0]
            decision = calibration.decision_for(model, fitter)
        self.model_ = model.with_decision(**decision.model_dump())
        self.classes_, self.n_features_in_ = classes, vectors.shape[1]
        self.gamma_, self.validation_ = decision.gamma, calibration.validation
        return self

    def _answers(self, X: ArrayLike) -> Iterator[Answers]:
        check_is_fitted(self)
        with _as_value_error():
            vectors = torch.tensor(checked_vectors(np.asarray(X), "X", width=self.n_features_in_))
        model = self.model_
        batches = (Features([], [model.hardware.to_device(part[:, None])]) for part in vectors.split(POOLED_BATCH))
        return map(model.answers, model.in_chunks(map(model.embed, batches)))

    def predict(self, X: ArrayLike) -> np.ndarray:
        rows = np.concatenate([answers.scores.argmax(1) for answers in self._answers(X)])
        return self.classes_[rows]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """One column for each of `classes_`. They are calibrated unless no image could be held out."""
        probabilities = np.concatenate([answers.probabilities for answers in self._answers(X)]).astype(np.float64)
        return probabilities / probabilities.sum(1, keepdims=True)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The scores, after γ. With two classes, the second's lead over the first."""
        scores = np.concatenate([answers.scores for answers in self._answers(X)])
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores


def _dataset(descriptions: Mapping[Any, ArrayLike], vectors: np.ndarray, y: list[Any]) -> tuple[np.ndarray, Dataset]:
    """The classes in sorted order, and the data set in which every row is for training."""
    if not isinstance(descriptions, Mapping) or len({np.shape(vector) for vector in descriptions.values()}) != 1:
        raise UsageError("descriptions must be a dict that gives each class a vector, all of one length.")
    classes = sorted(descriptions)
    rows = {name: row for row, name in enumerate(classes)}
    if strangers := [label for label in dict.fromkeys(y) if label not in rows]:
        raise UsageError(f"y has classes that descriptions lacks: {short_list(strangers)}. Describe each.")
    labels = np.array([rows[label] for label in y], np.int64)
    seen, names = np.isin(np.arange(len(classes)), labels), tuple(map(str, classes))
    if seen.sum() < 2:
        raise UsageError("y must hold at least two classes.")
    values = checked_vectors(np.array([descriptions[name] for name in classes]), "descriptions")
    attribute_names = tuple(f"attribute_{number}" for number in range(1, values.shape[1] + 1))
    encoding, attributes = strengths(attribute_names, values)
    keys, images = row_keys(vectors), np.arange(len(labels))
    table = ClassTable(names, seen, attribute_names, attributes, 1, encoding)
    folds, originals = validation_folds(names, seen), find_originals(keys, None)
    data = Dataset(
        "arrays", DataSource(""), table, (), labels, images, images[:0], folds, keys=keys, originals=originals
    )
    return np.array(classes), data
