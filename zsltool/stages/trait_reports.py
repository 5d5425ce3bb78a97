"""What a run's report says of its traits: which can be seen, which help, and how well they were observed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F

from zsltool.data.encoding import readable
from zsltool.data.record import ImageRef
from zsltool.heads.prototype import PrototypeSettings
from zsltool.heads.prototype.regression import regress
from zsltool.report import content
from zsltool.stages.predict import Classifier
from zsltool.workflow.embedding import embed_inputs
from zsltool.workflow.neighbours import TrainingPhotographs

MOST_CLASSES, MOST_GROUPS, FEWEST_CLASSES = 200, 400, 5
"""Help is measured on at most this many classes, and only within the other two limits."""
OBSERVED_CLASSES, OBSERVED_IMAGES, PROFILES = 12, 5, 3
"""Of each kind, seen and unseen: the classes observed, the test images of each, and the classes drawn."""


def trait_uses(classifier: Classifier, training: TrainingPhotographs | None) -> list[content.TraitUse]:
    table, traits, groups = classifier.classes, classifier.traits, defaultdict[str, list[int]](list)
    if not traits:
        return []
    for attribute in np.flatnonzero(readable(table.encoding)).tolist():
        groups[table.attribute_names[attribute].partition("::")[0]].append(attribute)
    helps = _helps(classifier, training, list(groups.values())) if training else None
    return [
        content.TraitUse(
            name,
            int(traits.is_reliable[members].sum()),
            len(members),
            float(np.nanmax(traits.skill[members])) if traits.is_read[members].any() else None,
            helps[at] if helps else None,
        )
        for at, (name, members) in enumerate(groups.items())
    ]


def _helps(classifier: Classifier, training: TrainingPhotographs, groups: Sequence[list[int]]) -> list[float] | None:
    """How much worse a left-out seen class's mean photograph is predicted from its row, without each group."""
    table, names = classifier.classes, np.array(training.data.classes.names)
    described = {name: row for name, row in zip(table.names, table.attributes, strict=True) if row.any()}
    labels = training.data.labels[training.images]
    classes = [label for label in dict.fromkeys(labels.tolist()) if names[label] in described][:MOST_CLASSES]
    if len(classes) < FEWEST_CLASSES or len(groups) > MOST_GROUPS:
        return None
    rows = torch.tensor(np.stack([described[names[label]] for label in classes]))
    means = torch.tensor(np.stack([training.directions[labels == label].mean(0) for label in classes]))
    counts = torch.from_numpy(np.bincount(labels)[classes])

    def error(without: list[int]) -> float:
        kept = F.normalize(rows.index_fill(1, torch.tensor(without, dtype=torch.long), 0), dim=1)
        regression = regress(kept, means, counts, PrototypeSettings())
        return float(regression.left_out_errors(regression.predict(kept), means).square().sum())

    whole = max(error([]), 1e-12)
    return [100 * (error(members) / whole - 1) for members in groups]


def observed_traits(
    classifier: Classifier, labels: np.ndarray, photos: Mapping[int, ImageRef]
) -> content.Attributes | None:
    """The reliable traits in a sample of the test `photos`, beside the table's values."""
    table, traits, by_class = classifier.classes, classifier.traits, defaultdict[int, list[ImageRef]](list)
    if not (traits and traits.is_reliable.any()):
        return None
    for row, photo in photos.items():
        by_class[int(labels[row])].append(photo)
    errors, profiles, expected = {}, [], table.attributes[:, traits.is_reliable]
    for kind, seen in (("unseen", False), ("seen", True)):
        classes = [c for c in by_class if table.seen[c] == seen and traits.described[c]][:OBSERVED_CLASSES]
        inputs = [(c, photo) for c in classes for photo in by_class[c][:OBSERVED_IMAGES]]
        if batches := list(embed_inputs(classifier.model, classifier.run, [photo for _, photo in inputs], None, [])):
            own = np.array([inputs[place][0] for batch in batches for place in batch.places])
            observed = traits.within_range(np.concatenate([batch.observed for batch in batches]))[:, traits.is_reliable]
            errors[kind] = np.abs(observed - expected[own]).mean(0)
            profiles += [
                content.AttributeProfile(table.names[c], seen, expected[c], observed[own == c].mean(0))
                for c in list(dict.fromkeys(own.tolist()))[:PROFILES]
            ]
    return content.Attributes(np.array(table.attribute_names)[traits.is_reliable].tolist(), errors, profiles)
