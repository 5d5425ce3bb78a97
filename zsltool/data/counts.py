"""The sizes of a data set, and how they compare with a benchmark's official ones."""

import numpy as np

from zsltool.data.record import ClassTable

COUNTS = ("seen_classes", "unseen_classes", "attributes", "train_images", "test_seen_images", "test_unseen_images")


def counts(classes: ClassTable, labels: np.ndarray, train: np.ndarray, test: np.ndarray) -> dict[str, int]:
    seen, test_seen = int(classes.seen.sum()), int(classes.seen[labels[test]].sum())
    attributes = len(classes.attribute_names)
    values = (seen, len(classes.names) - seen, attributes, len(train), test_seen, len(test) - test_seen)
    return dict(zip(COUNTS, values, strict=True))


def departures(found: dict[str, int], official: dict[str, int]) -> list[str]:
    """One note if any count is not the official one."""
    differences = [
        f"{found[name]:,} {name.replace('_', ' ')} (officially {expected:,})"
        for name, expected in official.items()
        if found[name] != expected
    ]
    note = f"Not the official split, so not comparable with published results: {', '.join(differences)}."
    return [note] if differences else []
