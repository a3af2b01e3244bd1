"""Event files in the run's own folder."""

from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from e2am.results.record import Record


class Logger:
    def __init__(self, record: Record, folder: Path) -> None:
        self._writer = SummaryWriter(str(folder))

    def log(self, epoch: int, numbers: dict[str, float]) -> None:
        for name, value in numbers.items():
            self._writer.add_scalar(name, value, epoch)
        self._writer.flush()

    def close(self, record: Record) -> None:
        self._writer.close()
