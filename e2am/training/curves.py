"""Live curves in TensorBoard."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from e2am.errors import UserError


def check_installed() -> None:
    if find_spec("tensorboard") is None:
        raise UserError("tensorboard=true needs TensorBoard: pip install tensorboard")


class Curves:
    """Writes each epoch's row into the run's folder; with no folder, nothing."""

    def __init__(self, folder: Path | None) -> None:
        self._writer: Any = None
        if folder:
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(str(folder))

    def __enter__(self) -> "Curves":
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()

    def add(self, epoch: dict[str, Any]) -> None:
        if self._writer:
            for name, value in epoch.items():
                if name != "epoch" and value is not None:
                    self._writer.add_scalar(name, value, epoch["epoch"])
            self._writer.flush()
