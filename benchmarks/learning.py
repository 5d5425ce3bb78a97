"""What `update` gains, measured on a run's own test images: python benchmarks/learning.py RUN_FOLDER…

It teaches the run's stored test embeddings, so it needs no photograph and writes nothing. Labelled images leave the
test. `--junk RUN_FOLDER` takes the junk from the test images of a run on another data set, which must still be there.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import zsltool
from zsltool.console import quiet
from zsltool.data.sources import open_dataset
from zsltool.metrics import class_accuracies, summarize
from zsltool.model.learning import NO_CLASS, Lessons, taught
from zsltool.store.run import EMBEDDINGS, RunFolder

DRAWS, JUNK_IMAGES = 5, 200


def measure(folder: Path, junk: Path | None) -> dict[str, float]:
    classifier, random = zsltool.load(folder), np.random.default_rng(0)
    trained, (outcomes, keys) = classifier.model, classifier.run.outcomes()
    everything, seen, gamma = np.arange(len(keys)), trained.classes.seen, trained.decision.gamma
    tests = Lessons(keys, classifier.run.rows(EMBEDDINGS, everything), outcomes.labels)

    def tested(lessons: Lessons, rows: np.ndarray = everything):
        model = taught(trained, lessons, np.full(len(lessons.keys), NO_CLASS))
        return model.outcomes([torch.from_numpy(tests.embeddings[rows])], tests.labels[rows])

    def harmonic(lessons: Lessons, rows: np.ndarray = everything) -> float:
        return summarize(tested(lessons, rows), seen, gamma)["harmonic"]

    def unlabelled(rows: np.ndarray) -> Lessons:
        return tests.take(rows)._replace(labels=np.full(len(keys), NO_CLASS)[rows])

    def shots(count: int, classes: np.ndarray) -> tuple[Lessons, np.ndarray]:
        rows = np.concatenate([random.permutation(np.flatnonzero(tests.labels == c))[:count] for c in classes])
        return tests.take(rows), np.setdiff1d(everything, rows)

    def gain_of_some(count: int) -> float:
        """In the accuracy of a quarter of the unseen classes, when only those get photographs."""
        lessons, rest = shots(count, classes := random.permutation(unseen)[::4])
        before, after = outcomes.predictions(gamma)[rest], tested(lessons, rest).predictions(gamma)
        before, after = (class_accuracies(each, tests.labels[rest], len(seen))[0] for each in (before, after))
        return (after - before)[classes].mean()

    def narrow(among: np.ndarray) -> float:
        return harmonic(unlabelled(np.isin(tests.labels, random.choice(among, 3, replace=False))))

    unseen, wrong = np.flatnonzero(~seen), outcomes.predictions(gamma) != tests.labels
    drawn = {
        "one photograph": lambda: harmonic(*shots(1, unseen)),
        "three photographs": lambda: harmonic(*shots(3, unseen)),
        "own gain from one": lambda: gain_of_some(1),
        "own gain from three": lambda: gain_of_some(3),
        "unlabelled: ten images": lambda: harmonic(unlabelled(random.permutation(everything)[:10])),
        "unlabelled: three seen classes": lambda: narrow(np.flatnonzero(seen)),
        "unlabelled: three unseen classes": lambda: narrow(unseen),
    }
    found = {"H": classifier.run.record.test["harmonic"], "transductive": harmonic(unlabelled(everything))}
    found |= {name: np.mean([draw() for _ in range(DRAWS)]) for name, draw in drawn.items()}
    mended = tested(tests.take(wrong), np.flatnonzero(wrong))
    found["% of corrections right"] = 100 * np.mean(mended.predictions(gamma) == mended.labels)
    found["% of real ones none"] = 100 * np.mean(outcomes.familiarity < trained.decision.threshold)
    if junk:
        other = open_dataset(RunFolder(junk).plan.source)
        images = [other.images[row] for row in random.permutation(other.test)[:JUNK_IMAGES]]
        embeddings = torch.cat([batch.embeddings for batch in classifier.embeddings(images)])
        strangers = Lessons(keys[: len(images)], embeddings.numpy(), np.full(len(images), NO_CLASS))
        real = unlabelled(random.permutation(everything)[: len(images)])
        found["unlabelled: half junk"] = harmonic(Lessons.join(real, strangers))
        found["% of junk none"] = 100 * trained.answers(embeddings).is_none.mean()
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--junk", type=Path)
    arguments = parser.parse_args()
    with quiet():
        results = [measure(folder, arguments.junk) for folder in arguments.runs]
    print(f"{'':34}", *(f"{folder.name[:14]:>14}" for folder in arguments.runs), f"{'mean':>8}")
    for name in results[0]:
        values = [result[name] for result in results]
        print(f"{name:34}", *(f"{value:14.1f}" for value in values), f"{np.mean(values):8.1f}")
