"""The commands that come before any work: download and check."""

import shlex
from functools import partial
from typing import Annotated

from typer import Option

from zsltool.cli.app import ClassVectorsOption, DatasetOption, FeaturesOption, Result, UnseenOption, command, listed
from zsltool.cli.display import next_command, show
from zsltool.config.workspace import Workspace


def _data_options(dataset: str | None, workspace: Workspace) -> list[str]:
    root = ["--data-root", str(workspace.data_root)] if workspace.data_root != Workspace().data_root else []
    return [*(["--dataset", dataset] if dataset else []), *root]


@command("download")
def download(*, dataset: Annotated[str, Option(help="cub, sun, awa2, apy or glove.")], workspace: Workspace) -> Result:
    """Fetch and unpack a benchmark, or GloVe's word vectors."""
    from zsltool.stages.manage import download

    paths = [str(path) for path in download(dataset, workspace=workspace)]
    words = (
        ["train-head", "--word-vectors", paths[0]]
        if dataset.lower() == "glove"
        else ["check", *_data_options(dataset, workspace)]
    )
    return Result(paths, partial(show, "\n".join(paths)), next_command(shlex.join(words), workspace))


@command("check")
def check(
    *,
    dataset: DatasetOption = None,
    unseen: UnseenOption = None,
    class_vectors: ClassVectorsOption = None,
    features: FeaturesOption = None,
    workspace: Workspace,
) -> Result:
    """Say what a data set holds, and every problem with it."""
    from zsltool.data.counts import COUNTS
    from zsltool.stages.manage import check

    found = check(dataset, unseen=listed(unseen), class_vectors=class_vectors, features=features, workspace=workspace)
    lines = [f"{found[key]:>9,} {key.replace('_', ' ')}" for key in COUNTS if found["attributes"]]
    lines += [*found["notes"], *(f"Problem: {problem}" for problem in found["problems"])]
    lines += [] if found["problems"] else ["No problems."]
    words = ["extract", *_data_options(dataset, workspace)]
    words += ["--unseen", ",".join(unseen)] if unseen else []
    words += ["--class-vectors", str(class_vectors)] if class_vectors else []
    words += ["--features", str(features)] if features else []
    then = next_command(shlex.join(words), workspace)
    return Result(found, partial(show, "\n".join(lines)), then, failed=bool(found["problems"]))
