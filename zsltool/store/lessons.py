"""The photographs that updates have taught a run. Its weights are its parent's, and stay as they were trained."""

import torch
import torch.nn.functional as F

from zsltool.heads.base import Photographs
from zsltool.model.learning import NO_CLASS, Lessons
from zsltool.model.memory import Memory
from zsltool.store.run import EXAMPLES, UNLABELLED, RunFolder


def write_lessons(run: RunFolder, lessons: Lessons, memory: Memory) -> None:
    """The unlabelled ones have a file of their own, since only the next update reads them."""
    added = {name: tensor.numpy() for name, tensor in memory.added._asdict().items()}
    run.write_arrays(EXAMPLES, **lessons.take(lessons.labels != NO_CLASS)._asdict(), **added)
    run.write_arrays(UNLABELLED, **lessons.take(lessons.labels == NO_CLASS)._asdict())


def read_lessons(run: RunFolder) -> list[Lessons]:
    stored = [run.arrays(name) for name in (EXAMPLES, UNLABELLED) if run.has(name)]
    return [Lessons(*(arrays[field] for field in Lessons._fields)) for arrays in stored]


def read_memory(run: RunFolder) -> Memory | None:
    if not run.has(EXAMPLES):
        return None
    stored = run.arrays(EXAMPLES)
    counts, sums, embeddings, labels = (
        torch.from_numpy(stored[name]) for name in ("counts", "sums", "embeddings", "labels")
    )
    return Memory(Photographs(counts, sums), F.normalize(embeddings[:, -sums.shape[1] :]), labels)
