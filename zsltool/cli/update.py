"""The command that learns from more photographs: update."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from zsltool.cli.app import AddClassesOption, DeviceOption, Result, RunOption, TrustOption, command
from zsltool.cli.display import next_command, show_evaluation
from zsltool.config.workspace import Workspace


@command("update")
def update(
    *,
    run: RunOption = None,
    examples: Annotated[Path | None, Option(help="A folder with a folder of photographs for each class.")] = None,
    unlabelled: Annotated[list[Path] | None, Option(help="A photograph or a folder of them. May be repeated.")] = None,
    add_classes: AddClassesOption = None,
    transductive: Annotated[bool, Option("--transductive", help="Learn from the test images, unlabelled.")] = False,
    name: Annotated[str | None, Option(help="The new run's name. Default: made from its parent's.")] = None,
    device: DeviceOption = "auto",
    trust_code: TrustOption = False,
    workspace: Workspace,
) -> Result:
    """Teach a run more photographs or classes, in seconds, as a new run."""
    options: dict[str, Any] = dict(locals()) | {"unlabelled": unlabelled or ()}
    from zsltool.stages.evaluate import evaluation
    from zsltool.stages.update import update

    found = evaluation(update(**options), workspace=workspace)
    result = found.result()
    return Result(result, partial(show_evaluation, found.title, result), next_command("predict IMAGES", workspace))
