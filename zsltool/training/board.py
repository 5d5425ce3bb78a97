"""A fit's losses, written for TensorBoard while it trains."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from zsltool.errors import ZslError

Log = Callable[[int, Mapping[str, float]], None]
"""Takes a step and its named values."""


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise ZslError("TensorBoard is not installed. Run `pip install 'zsltool[tensorboard]'`, or leave it out.")


@contextmanager
def board(folder: Path | None, start: int) -> Iterator[Log]:
    """Without a folder, nothing is written. What a stopped command wrote after step `start` is hidden."""
    if folder is None:
        yield lambda step, values: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder), purge_step=start + 1, flush_secs=10) as writer:

        def log(step: int, values: Mapping[str, float]) -> None:
            for name, value in values.items():
                writer.add_scalar(name, value, step)

        yield log
