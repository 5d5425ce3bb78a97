"""The command line's frame, and the options that several commands share."""

import inspect
import json
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from typer import Option

from zsltool.config.workspace import Workspace
from zsltool.console import say

app = typer.Typer(
    help="Recognise classes that have no training image, from their attributes. Start with `zsltool demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"zsltool {version('zsltool')}")
        raise typer.Exit


@app.callback()
def _root(_: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False) -> None:
    pass


DatasetOption = Annotated[
    str | None, Option("--dataset", help="cub, sun, awa2, apy, imagenet or a folder. Default: the current one.")
]
RunOption = Annotated[
    str | None, Option("--run", help="A run's name, a part of it, or its folder. Default: the current one.")
]
DeviceOption = Annotated[str, Option("--device", help="auto, cpu, cuda, cuda:N or mps.")]
JsonOption = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
TrustOption = Annotated[bool, Option("--trust-code", help="Run the copy of a FILE.py method that the run holds.")]
UnseenOption = Annotated[list[str] | None, Option("--unseen", help="Classes of a folder to hold out whole: a,b.")]
ClassVectorsOption = Annotated[Path | None, Option("--class-vectors", help="imagenet: a vector for each class.")]
FeaturesOption = Annotated[
    Path | None, Option("--features", help="A .mat, .npy or .npz file with a vector for each image, in their place.")
]
GammaOption = Annotated[float | None, Option("--gamma", help="Use this γ in place of the run's.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Let --out replace a file that is not its own.")]
AddClassesOption = Annotated[Path | None, Option("--add-classes", help="A .csv or .xlsx table of more classes.")]


def listed(values: list[str] | None) -> list[str]:
    """An option that is repeated, has commas, or both."""
    from zsltool.config.overrides import as_list

    return as_list(",".join(values or ()))


def _workspace(
    cache_dir: Annotated[Path | None, Option(help="Default: $ZSLTOOL_CACHE_DIR, or cache.")] = None,
    runs_dir: Annotated[Path | None, Option(help="Default: $ZSLTOOL_RUNS_DIR, or runs.")] = None,
    data_root: Annotated[Path | None, Option(help="Default: $ZSLTOOL_DATA_ROOT, or data.")] = None,
) -> Workspace:
    return Workspace(cache_dir, runs_dir, data_root)


def _table(
    class_column: Annotated[
        str | None, Option(help="The table's column of class names. Default: the one that matches the images.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(help="Columns of the table that are not traits: a,b.")] = None,
    merge_rows: Annotated[bool | None, Option(help="Average the rows of a class that has several.")] = None,
    text_encoder: Annotated[
        str | None, Option(help="A sentence-transformers model for descriptions. Default: all-mpnet-base-v2.")
    ] = None,
) -> dict[str, Any]:
    """None is an option that was not given, and keeps what the data set remembers."""
    return dict(locals()) | {"ignore": listed(ignore) if ignore else None}


def _training(
    dataset: DatasetOption = None,
    backbone: Annotated[str | None, Option(help="Whose features to use. Default: the current ones.")] = None,
    method: Annotated[
        str | None, Option(help="psvma-hybrid (the default), prototype, psvma+, dppn and others, or FILE.py:CLASS.")
    ] = None,
    name: Annotated[str | None, Option(help="The result's name. Default: made from its data and settings.")] = None,
    epochs: Annotated[int | None, Option(help="Default: scaled to the data.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    word_vectors: Annotated[
        Path | None, Option(help="A .npy, GloVe or word2vec file, or `text` for the text encoder. Default: learned.")
    ] = None,
    no_calibration: Annotated[bool, Option("--no-calibration", help="Skip the fit that chooses γ.")] = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Write the losses for TensorBoard.")] = False,
    preset: Annotated[str | None, Option(help="paper: the published model and schedule.")] = None,
    config: Annotated[Path | None, Option(help="A TOML file of settings.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting; `zsltool settings` lists them.")
    ] = None,
    device: DeviceOption = "auto",
) -> dict[str, Any]:
    from zsltool.config.overrides import read_overrides

    flags = {"epochs": epochs, "seed": seed, "calibration": False if no_calibration else None}
    flags |= {"tensorboard": tensorboard or None}
    flags |= {"device": None if device == "auto" else device}  # type: ignore[dict-item]
    settings = read_overrides(config, assignments or ()) | {key: v for key, v in flags.items() if v is not None}
    inputs = {"dataset": dataset, "backbone": backbone, "method": method, "name": name, "preset": preset}
    return inputs | {"word_vectors": word_vectors, "config": settings}


_GROUPS: dict[str, Callable[..., Any]] = {"workspace": _workspace, "table_options": _table, "training": _training}


class Result(NamedTuple):
    value: Any
    """What --json prints."""
    show: Callable[[], None]
    """Prints it for people."""
    then: str = ""
    """The command that usually follows."""
    failed: bool = False


def command(name: str) -> Callable[[Callable[..., Result | None]], Callable[..., None]]:
    """Register a command. Its parameters named in `_GROUPS` each stand for a group of options."""

    def register(function: Callable[..., Result | None]) -> Callable[..., None]:
        own = inspect.signature(function).parameters
        groups = {key: inspect.signature(build).parameters for key, build in _GROUPS.items() if key in own}

        @wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            for key, parameters in groups.items():
                options[key] = _GROUPS[key](**{option: options.pop(option) for option in parameters})
            if result := function(**options, **({"as_json": as_json} if "as_json" in own else {})):
                _finish(result, as_json)

        json_flag = inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=JsonOption)
        spliced = [
            p for key, own_one in own.items() if key != "as_json" for p in groups.get(key, {key: own_one}).values()
        ]
        flat = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in (*spliced, json_flag)]
        run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in flat}
        del run.__wrapped__
        return app.command(name)(run)

    return register


def _finish(result: Result, as_json: bool) -> None:
    from zsltool.console import is_speaker

    if is_speaker():
        print(json.dumps(result.value, indent=1)) if as_json else result.show()
    if result.failed:
        raise typer.Exit(1)
    if result.then:
        say(f"Next: {result.then}")
