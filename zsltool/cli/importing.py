"""import-checkpoint."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from zsltool.cli.app import DatasetOption, DeviceOption, Result, command
from zsltool.cli.display import next_command, show_evaluation
from zsltool.config.workspace import Workspace


@command("import-checkpoint")
def import_checkpoint(
    *,
    file: Annotated[Path, Argument(help="A .pth file that the code in ManLiuCoder/PSVMAP saved.")],
    dataset: DatasetOption = None,
    word_vectors: Annotated[Path | None, Option(help="Those that it was trained with, as a .npy file.")] = None,
    backbone: Annotated[str | None, Option(help="A timm name, if its backbone is not ViT-B/16.")] = None,
    name: Annotated[str | None, Option(help="The run's name. Default: made from its data and weights.")] = None,
    precision: Annotated[str, Option(help="float32, as the authors compute; bfloat16; or auto.")] = "float32",
    device: DeviceOption = "auto",
    workspace: Workspace,
) -> Result:
    """Make a run of the weights that PSVMA+'s authors publish."""
    options: dict[str, Any] = dict(locals())
    from zsltool.stages.evaluate import evaluate
    from zsltool.stages.importing import import_checkpoint

    result = evaluate(import_checkpoint(**options), workspace=workspace)
    then = next_command("eval --sweep-gamma", workspace)
    return Result(result, partial(show_evaluation, result["run"], result), then)
