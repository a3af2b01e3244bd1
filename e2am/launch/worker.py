"""What a sweep's child process does: look over all the jobs, or run one."""

import gc
import importlib
import json
import logging
import os
import signal
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

from e2am.common import console
from e2am.common.errors import UserError
from e2am.common.signals import requeue_signal
from e2am.energy.codecarbon_adapter import cpu_name


@cache
def load_trainer() -> None:
    """Import torch and the rest with the collector off, which saves seconds at start and exit."""
    gc.disable()
    importlib.import_module("codecarbon")  # Here, since two threads must not import at once.
    threading.Thread(target=cpu_name, daemon=True).start()
    importlib.import_module("e2am.runs.run")
    gc.freeze()
    gc.enable()


def train(config: dict[str, Any], overrides: list[str]) -> None:
    """Run one job and print its summary."""
    load_trainer()
    from e2am.results.store import Store
    from e2am.runs import display
    from e2am.runs.config import parse
    from e2am.runs.run import run
    from e2am.training import distributed

    checked = parse(config)
    record = run(checked, overrides)
    if distributed.join().leads:
        print(display.summary(record, Store(checked.results_dir)), flush=True)
    distributed.join().leave()


def preflight(configs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each job, why it cannot run or which run makes it needless, so it needs no process."""
    load_trainer()
    from e2am.runs.config import parse
    from e2am.runs.preflight import Preflight

    checks = Preflight()
    logging.getLogger("e2am").setLevel(logging.ERROR)  # Each job gives its own warnings.
    logging.getLogger("e2am.results").setLevel(logging.WARNING)  # Even if no job is left to run.
    answers: list[dict[str, Any]] = []
    for values in configs:
        try:
            _, done = checks.check(parse(values))
            answers.append({"finished": done.run_id, "error": done.error} if done else {})
        except UserError as error:
            answers.append({"error": str(error)})
    return answers


def _stop_with_parent() -> None:
    """The parent holds our input open for as long as it lives."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    if requeue := requeue_signal():
        signal.signal(requeue, signal.SIG_IGN)  # Slurm signals every process; the parent acts.
    task = json.loads(sys.stdin.readline())
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    if "preflight" in task:
        Path(task["answer"]).write_text(json.dumps(preflight(task["preflight"])))
        return
    try:
        train(task["config"], task["overrides"])
    except Exception as error:
        Path(task["answer"]).write_text(json.dumps(str(error)))
        raise


if __name__ == "__main__":
    sys.exit(console.guarded(main))
