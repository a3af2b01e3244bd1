"""The Python interface, which `e2am` itself exports. docs/extending.md describes it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from e2am.common import console
from e2am.common.errors import UserError
from e2am.recording.public_meter import Meter
from e2am.results import store, table

if TYPE_CHECKING:
    import pandas as pd

    from e2am.edge.trained import TrainedModel

__all__ = ["Meter", "load_model", "load_results", "run"]


def run(*overrides: str) -> dict[str, Any]:
    """Train one job in this process, from the overrides that `e2am train` takes. Gives its row."""
    from e2am.overrides import arguments, compose
    from e2am.runs.config import parse
    from e2am.runs.run import run as train

    jobs, is_sweep = compose.expand([arguments.quote_if_needed(text) for text in overrides])
    if is_sweep and len(jobs) != 1:
        raise UserError(
            "run() takes one job. For a sweep use `e2am train`: each job needs its own process."
        )
    (request,) = compose.requests(jobs)
    console.show_messages()
    return table.row(train(parse(request.config), request.origin()))


def load_model(run_dir: str | Path, *, trust: str | None = None) -> TrainedModel:
    """A run's best weights, with `class_names`, `preprocess` and `predict`.

    `trust` names the run's `_target_` or Hub model, since a record alone loads no code.
    """
    from e2am.edge import trained
    from e2am.edge.restore import UntrustedModel

    try:
        return trained.load(run_dir, trust)
    except UntrustedModel as error:
        raise UntrustedModel(error.name, f"trust='{error.name}'") from None


def load_results(*results_dirs: str | Path) -> pd.DataFrame:
    """The completed runs of the folders (by default, `results`), with results.csv's columns."""
    import pandas as pd

    runs, _ = store.load(results_dirs or ["results"])
    rows = [table.row(run.record) for run in runs if run.record.has_row]
    dtypes = {str: "string", int: "Int64", float: "float64"}
    frame = pd.DataFrame(rows, columns=list(table.COLUMNS))
    return frame.astype({name: dtypes[kind] for name, (kind, _) in table.COLUMNS.items()})
