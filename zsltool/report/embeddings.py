"""t-SNE of seen and unseen classes, before and after the head (PSVMA+'s Figure 4)."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from zsltool.report.content import Embeddings
from zsltool.report.drawing import COLOURS, COLUMN, FAINT, GREY, INK, TEXT, TITLE, label, legend, seen_word

# Ten colours cannot all be told apart, so each class has its own shape too.
_STYLES = list(zip((*COLOURS, INK, "#882255", "#999933", GREY), "os^DvP<X>*", strict=True))
MOST_POINTS = 300


def _project(vectors: np.ndarray) -> np.ndarray:
    if len(vectors) < 2:
        return np.zeros((len(vectors), 2))
    perplexity = min(30, max(1, (len(vectors) - 1) / 3))
    # Random starting points, since the default, PCA, divides by zero when a head's outputs have collapsed.
    tsne = TSNE(perplexity=perplexity, metric="cosine", init="random", max_iter=500, random_state=0)
    # With so few points, threads on a busy machine spend most of their time waiting for each other.
    with threadpool_limits(1):
        return tsne.fit_transform(np.nan_to_num(vectors.astype(np.float32)))


def embedding_figure(embeddings: Embeddings, seen: bool) -> Figure | None:
    """The first ten seen, or unseen, classes. None if there is no such class."""
    labels = np.array(embeddings.labels, dtype=object)
    classes = list(dict.fromkeys(labels[embeddings.seen == seen]))[: len(_STYLES)]
    if not classes:
        return None
    members = [np.flatnonzero(labels == name)[: MOST_POINTS // len(classes)] for name in classes]
    rows = np.concatenate(members)
    figure = Figure((COLUMN + 0.5, 3.15), layout="constrained")
    figure.suptitle(f"{seen_word(seen).capitalize()} classes", fontsize=TITLE)
    stages = {"Before the head": embeddings.before, "After the head": embeddings.after}
    for axes, (title, vectors) in zip(figure.subplots(1, 2), stages.items(), strict=True):
        points = _project(vectors[rows])
        marks = [
            axes.plot(*points[labels[rows] == name].T, shape, color=colour, markersize=3, markeredgewidth=0)[0]
            for name, (colour, shape) in zip(classes, _STYLES, strict=False)
        ]
        axes.set(xticks=[], yticks=[])
        axes.set_title(title, fontsize=TEXT)
        axes.spines[:].set_color(FAINT)
    entries = [(mark, label(name, 28)) for mark, name in zip(marks, classes, strict=True)]
    legend(figure, entries, loc="outside lower center", ncols=2, markerscale=1.7, labelspacing=0.3)
    return figure
