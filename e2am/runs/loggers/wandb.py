"""A run in Weights & Biases, as its own variables direct. A user's active run is left alone."""

import os
from pathlib import Path
from typing import Any

import wandb

from e2am.results.record import Record
from e2am.runs.loggers import numbers_of, settings_of

# Its helper process is billed to the run, so it is given as little to do as can be.
_QUIET: dict[str, Any] = {"console": "off", "x_disable_stats": True, "silent": True}
# Left alone, it sends the host's and user's names, paths, arguments, git remote and packages.
_ANONYMOUS: dict[str, Any] = {
    **dict.fromkeys(["x_disable_meta", "x_disable_machine_info", "disable_job_creation"], True),
    **dict.fromkeys(["disable_code", "disable_git"], True),
    **dict.fromkeys(["save_code", "x_save_requirements"], False),
    **dict.fromkeys(["host", "program", "program_abspath", "program_relpath"], "e2am"),
}


class Logger:
    def __init__(self, record: Record, folder: Path) -> None:
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "e2am"),
            id=record.run_id.rpartition("-")[2],
            resume="allow",
            reinit="create_new",
            name=f"{record.variant_name}-s{record.seed}",
            group=record.variant_name,
            config=settings_of(record) | {"e2am_run_id": record.run_id},
            dir=os.environ.get("WANDB_DIR", folder),
            settings=wandb.Settings(**_QUIET, **_ANONYMOUS),
        )

    def log(self, epoch: int, numbers: dict[str, float]) -> None:
        self._run.log(numbers, step=epoch, commit=True)

    def close(self, record: Record) -> None:
        totals = numbers_of(record.totals.model_dump())
        self._run.summary.update({f"run/{name}": value for name, value in totals.items()})
        self._run.finish(exit_code=0 if record.status == "completed" else 1)
