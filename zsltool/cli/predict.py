"""The command that answers: predict."""

import gc
import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from zsltool.cli.app import (
    AddClassesOption,
    DeviceOption,
    GammaOption,
    OverwriteOption,
    RunOption,
    TrustOption,
    command,
)
from zsltool.cli.display import next_command
from zsltool.config.workspace import Workspace
from zsltool.console import progress, say
from zsltool.errors import UsageError, ZslError


@contextmanager
def _quick_imports() -> Iterator[None]:
    """Importing torch makes many objects that last, and the garbage collector would go through them many times."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@command("predict")
def predict(
    *,
    images: Annotated[list[Path], Argument(help="Image files or folders; for a run on given vectors, files of those.")],
    run: RunOption = None,
    add_classes: AddClassesOption = None,
    top: Annotated[int, Option(min=1, help="How many classes to give for each image.")] = 5,
    gamma: GammaOption = None,
    min_probability: Annotated[
        float | None, Option(help="Call a less probable answer unsure. Default: 0.7 with --sort-into, else 0.")
    ] = None,
    sort_into: Annotated[Path | None, Option(help="Copy each photograph into a folder for its answer.")] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    out: Annotated[Path | None, Option(help="Write a .csv, .json or .xlsx file.")] = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    trust_code: TrustOption = False,
    as_json: bool,
    workspace: Workspace,
) -> None:
    """Name the classes of images, with how probable each is and the attributes that speak for it."""
    from zsltool.report import predictions
    from zsltool.store.outputs import Outputs

    formats = {
        suffix for suffix, asked in ((".json", as_json), (".csv", as_csv), (out and out.suffix.lower(), out)) if asked
    }
    if len(formats) > 1 or not formats <= set(predictions.SUFFIXES):
        raise UsageError("Choose one format: --csv or --json, or --out with a name that ends in .csv, .json or .xlsx.")
    outputs = Outputs("predict", overwrite)
    outputs.check(*([out] if out else []))
    with _quick_imports():
        from zsltool.stages.predict import load
        from zsltool.workflow.sorting import SURE_ENOUGH, Sorter

    classifier = load(
        run, add_classes=add_classes, gamma=gamma, device=device, trust_code=trust_code, workspace=workspace
    )
    say(f"Predicting with {classifier.run.title}: {len(classifier.classes.names)} classes, γ = {classifier.gamma:.4g}")
    if classifier.model.decision.temperature is None:
        say("This run has no calibrated probabilities, and never answers none. Train it again for those.")
    elif sort_into and min_probability is None:
        min_probability = SURE_ENOUGH
    if note := classifier.why_no_traits:
        say(note)
    if sort_into and classifier.model.encoder is None:
        raise UsageError("This run reads vectors, so there are no photographs to sort. Leave out --sort-into.")
    sorter = Sorter(sort_into, classifier.classes.names, images) if sort_into else None
    failures: list[ZslError] = []

    def answered(stream: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """The readable images' results are written before the others are reported."""
        with progress("Predicting", None, live=bool(out or sorter) or not sys.stdout.isatty()) as advance:
            try:
                for item in stream:
                    if sorter:
                        sorter.add(item)
                    yield item
                    advance(1)
            except ZslError as error:
                failures.append(error)

    # Closing the stream stores the features so far, from which an interrupted command goes on.
    with closing(classifier.stream(images, top, min_probability)) as stream:
        rest = answered(stream)
        items = chain(first := list(islice(rest, 1)), rest)
        if first and out:
            with outputs.writing(out) as partial:
                predictions.save_predictions(items, partial)
            say(f"Saved the predictions as {out}")
        elif first and formats:
            predictions.TEXT_WRITERS[str(formats.pop())](items, sys.stdout)
        elif sorter:
            for _ in items:
                pass
        else:
            predictions.print_predictions(items)
    if sorter:
        say(sorter.summary())
    if failures:
        raise failures[0]
    if classifier.model.encoder:
        words = ["update", "--examples", str(sort_into)] if sorter else ["explain", first[0]["image"]]
        words += [*(["--run", run] if run else []), *(["--add-classes", str(add_classes)] if add_classes else [])]
        lead = "move each wrong photograph to its class's folder, then " if sorter else ""
        say(f"Next: {lead}{next_command(shlex.join(words), workspace)}")
