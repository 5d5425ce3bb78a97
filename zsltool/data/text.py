"""Classes described in words: from a description to a block of attributes.

Each sentence is embedded by itself, so that no article is cut short. A class's vector is a weighted mean of its
sentences and its name. The encoding records the `encoder`, the `centre` that is subtracted and the block's `weight`.
The constants were chosen on validation classes: see docs/class-table.md.
"""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from zsltool.data.sentences import DEFAULT_ENCODER, embed
from zsltool.data.tables import plain_name
from zsltool.errors import ZslError

NAMES_ONLY = "(class names)"
"""Stands for the column, where a table has no descriptions and the user has asked for an encoder."""

_ABOUT_LOOKS = (
    "It is black, white, grey, brown, red, yellow, green or blue, with stripes, spots or patches, "
    "and long, short, round or pointed parts."
)
"""Sentences like this one count more: most of an article is about what no photograph shows."""
_FAVOUR_FOR_LOOKS = 8
_HALF_WEIGHT_AFTER = 600
"""Characters. An article begins with what matters most."""
_NAME_SHARE = 0.15
_SPREAD_BESIDE_TRAITS = 0.125
"""How far apart the text puts classes, as a share of how far apart their traits do."""
_LONGEST_SENTENCE = 600


def fit(
    names: Sequence[str], descriptions: Sequence[str], encoder: str | None, traits: np.ndarray
) -> tuple[dict[str, Any], np.ndarray]:
    """What the encoding must record of the text, and the classes' block."""
    encoder = encoder or DEFAULT_ENCODER
    vectors = _class_vectors(names, descriptions, encoder)
    weight = _SPREAD_BESIDE_TRAITS * _spread(traits) / (_spread(vectors) or 1) if traits.size else 1.0
    column = {"encoder": encoder, "centre": vectors.mean(0).tolist(), "weight": weight}
    return column, _block(vectors, column)


def apply(names: Sequence[str], descriptions: Sequence[str], column: dict[str, Any]) -> np.ndarray:
    vectors = _class_vectors(names, descriptions, column["encoder"])
    if vectors.shape[1] != len(column["centre"]):
        raise ZslError(
            f"{column['encoder']} is no longer the text encoder that the run used. Restore it, or train again."
        )
    return _block(vectors, column)


def _block(vectors: np.ndarray, column: dict[str, Any]) -> np.ndarray:
    return (vectors - np.array(column["centre"], np.float32)) * column["weight"]


def _spread(rows: np.ndarray) -> float:
    return float(np.sqrt(rows.var(0).sum()))


def _sentences(description: str) -> list[str]:
    parts = re.split(r"(?<=[.!?])\s+|(?<=[。！？])|[\r\n]+", description)
    return [piece for part in parts for piece in textwrap.wrap(part, _LONGEST_SENTENCE)]


def _class_vectors(names: Sequence[str], descriptions: Sequence[str], encoder: str) -> np.ndarray:
    """Classes × dimensions, of length 1. A class with no description has only its name."""
    texts = [
        [plain_name(name), *_sentences(description)] for name, description in zip(names, descriptions, strict=True)
    ]
    embedded = embed([_ABOUT_LOOKS, *(sentence for sentences in texts for sentence in sentences)], encoder)
    looks, *blocks = np.split(embedded, np.cumsum([1, *map(len, texts[:-1])]))
    vectors = []
    for sentences, block in zip(texts, blocks, strict=True):
        lengths = np.array([len(sentence) for sentence in sentences[1:]])
        before = lengths.cumsum() - lengths
        weights = lengths * np.exp(_FAVOUR_FOR_LOOKS * block[1:] @ looks[0]) / (1 + before / _HALF_WEIGHT_AFTER)
        vectors.append(_unit(_NAME_SHARE * block[0] + (1 - _NAME_SHARE) * _unit(weights @ block[1:])))
    return np.array(vectors, np.float32)


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1)
