"""What a sweep's processes do. Torch is imported only once one of these is called."""

import gc
import importlib
import logging
import sys
import threading
from functools import cache

from e2am.common import console
from e2am.energy.codecarbon_adapter import cpu_name
from e2am.overrides.compose import Request
from e2am.results.record import Record
from e2am.results.store import Store
from e2am.runs.sweep_context import SweepContext


@cache
def load_trainer() -> None:
    """Import torch and the rest with the collector off, which saves seconds at start and exit."""
    gc.disable()
    importlib.import_module("codecarbon")  # Here, since two threads must not import at once.
    naming = threading.Thread(target=cpu_name, daemon=True)
    naming.start()
    importlib.import_module("e2am.runs.run")
    naming.join()
    gc.freeze()
    gc.enable()


def check_all(named: list[tuple[str, Request]], forks: bool) -> tuple:
    load_trainer()
    from e2am.launch.checks import Checker

    logging.getLogger("e2am").setLevel(logging.ERROR)  # Each job warns when it runs.
    # A damaged record is named even if no job is left to run.
    logging.getLogger("e2am.results").setLevel(logging.WARNING)
    return Checker(forks).check_all(named)


def train(request: Request, sweep: SweepContext | None = None) -> Record:
    """Run one job. Unless its sweep speaks for it or it is a trial, print its summary."""
    load_trainer()
    from e2am.runs import config, display, run
    from e2am.training import distributed

    checked = config.parse(request.config)
    record = run.run(checked, request.origin(), sweep)
    if distributed.join().leads and (not sweep or sweep.prints_summary) and not request.search:
        with console.unless_closed(sys.stdout):
            print(display.summary(record, Store(checked.results_dir)))
    distributed.join().leave()
    return record
