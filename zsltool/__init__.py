"""Generalized zero-shot learning from attributes.

Each command is a function here. It is imported when first used, so that `evaluate` never waits for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from zsltool.config.workspace import Workspace
from zsltool.errors import UsageError, ZslError

if TYPE_CHECKING:
    from zsltool.stages.ablate import ablate
    from zsltool.stages.estimator import ZeroShotClassifier
    from zsltool.stages.evaluate import evaluate
    from zsltool.stages.explain import explain
    from zsltool.stages.export import export
    from zsltool.stages.extract import extract
    from zsltool.stages.finetune import finetune
    from zsltool.stages.importing import import_checkpoint
    from zsltool.stages.manage import check, download, list_runs
    from zsltool.stages.predict import load
    from zsltool.stages.report import write_report
    from zsltool.stages.train import train_head
    from zsltool.stages.update import update

__all__ = [
    "UsageError",
    "Workspace",
    "ZeroShotClassifier",
    "ZslError",
    "ablate",
    "check",
    "download",
    "evaluate",
    "explain",
    "export",
    "extract",
    "finetune",
    "import_checkpoint",
    "list_runs",
    "load",
    "train_head",
    "update",
    "write_report",
]
_MODULES = {"load": "predict", "train_head": "train", "write_report": "report", "ZeroShotClassifier": "estimator"}
_MODULES |= dict.fromkeys(("check", "download", "list_runs"), "manage") | {"import_checkpoint": "importing"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'zsltool' has no attribute '{name}'")
    return getattr(import_module(f"zsltool.stages.{_MODULES.get(name, name)}"), name)
