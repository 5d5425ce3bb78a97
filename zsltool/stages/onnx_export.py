"""export --format onnx: the whole model in one file, for those who have only onnxruntime and Pillow."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from zsltool.console import printable, say
from zsltool.errors import ZslError
from zsltool.model.portable import Portable
from zsltool.stages.predict import Classifier
from zsltool.store.outputs import Outputs

_LARGEST_MODEL = 2**31
"""In bytes: the limit of one ONNX file."""


def write_onnx(classifier: Classifier, folder: Path, outputs: Outputs) -> list[Path]:
    if not find_spec("onnxscript"):
        raise ZslError("Writing ONNX needs the extra `onnx`. In zsltool's folder, run: pip install '.[onnx]'")
    model_file, names_file = folder / "model.onnx", folder / "classes.txt"
    outputs.check(model_file, names_file)
    say(f"Exporting {classifier.run.name}")
    if classifier.model.decision.temperature is None:
        say("This run was not calibrated, so the probabilities only rank the classes.")
    content = _converted(Portable(classifier.model).eval(), classifier.run.plan.method)
    with outputs.writing(model_file) as partial:
        partial.write_bytes(content)
    with outputs.writing(names_file) as partial:
        lines = (printable(" ".join(name.splitlines())) for name in classifier.classes.names)
        partial.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return [model_file, names_file]


def _converted(portable: Portable, method: str) -> bytes:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    if sum(tensor.nbytes for tensor in portable.state_dict().values()) >= _LARGEST_MODEL:
        raise ZslError("This model is over the 2 GB that one ONNX file holds. Choose a smaller --backbone.")
    if portable.recipe:
        name, example, shapes = "photograph", torch.zeros(300, 400, 3, dtype=torch.uint8), {0: "height", 1: "width"}
    else:
        name, example, shapes = "vector", torch.ones(portable.head.task.taps[0].width), None
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            names: dict[str, Any] = {"input_names": [name], "output_names": ["probabilities", "none_of_these"]}
            program = torch.onnx.export(portable, (example,), dynamic_shapes=(shapes,), verbose=False, **names)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise ZslError(f"PyTorch cannot write this {method} model as ONNX ({cause}). Try another method.") from error
    assert program
    # The exporter notes, for each operation, the path of the file that it came from.
    ClearMetadataAndDocStringPass()(program.model)
    return program.model_proto.SerializeToString()
