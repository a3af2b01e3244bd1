"""Live curves in other tools. Each logger is a file named as its setting and its package."""

import importlib
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from e2am.common.errors import UserError, first_line
from e2am.common.settings import flatten
from e2am.results import sharing
from e2am.results.identity import techniques_on
from e2am.results.record import Record
from e2am.results.store import Run

log = logging.getLogger(__name__)

TITLES = {"tensorboard": "TensorBoard", "mlflow": "MLflow", "wandb": "Weights & Biases"}


class Logger(Protocol):
    """Its module's `Logger(record, folder)` makes one, also for a run that resumes."""

    def log(self, epoch: int, numbers: dict[str, float]) -> None: ...

    def close(self, record: Record) -> None:
        """The record has the run's status, and its totals."""


def check_installed(names: list[str]) -> None:
    for name in names:
        if find_spec(name) is None:
            raise UserError(f"{name}=true needs {TITLES[name]}: pip install {name}")


def numbers_of(values: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def settings_of(record: Record) -> dict[str, Any]:
    """Without the settings of techniques that are off."""
    settings = flatten(record.config | {"techniques": techniques_on(record)})
    settings |= {"variant_name": record.variant_name, "control": record.control}
    return {key: value for key, value in settings.items() if value not in (None, {})}


def _shared(record: Record) -> Record:
    """A logger's server is someone else's, so it gets what an export would."""
    return sharing.share([Run(record, [])])[0].record


class Loggers:
    """Those of one run. One that fails is named once and left out, and the run goes on."""

    def __init__(self) -> None:
        self._open: dict[str, Logger] = {}
        self._failed: set[str] = set()

    @contextmanager
    def opened(self, names: list[str], record: Record, folder: Path) -> Iterator[None]:
        try:
            for name in names:
                with self._guarded(name):
                    module = importlib.import_module(f"{__name__}.{name}")
                    make: Callable[[Record, Path], Logger] = module.Logger
                    self._open[name] = make(_shared(record), folder)
            yield
        finally:
            for name, logger in self._open.items():
                with suppress(Exception) if name in self._failed else self._guarded(name):
                    logger.close(_shared(record))

    def log(self, row: Mapping[str, Any]) -> None:
        numbers = numbers_of(row)
        epoch = int(numbers.pop("epoch"))
        for name in self._open.keys() - self._failed:
            with self._guarded(name):
                self._open[name].log(epoch, numbers)

    @contextmanager
    def _guarded(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed.add(name)
            log.warning(
                "%s failed, and the run goes on without it: %s", TITLES[name], first_line(error)
            )
            log.debug("The logger's error:", exc_info=True)
