"""A run in MLflow, wherever its own variables point. A user's active run is left alone."""

import os
import time
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from e2am.results.record import Record
from e2am.runs.loggers import numbers_of, settings_of

_STATUSES = {"completed": "FINISHED", "interrupted": "KILLED"}
_TAG = "e2am_run_id"


def _experiment_id(client: MlflowClient) -> str:
    """As in MLflow itself, a name goes before an ID."""
    name, number = os.environ.get("MLFLOW_EXPERIMENT_NAME"), os.environ.get("MLFLOW_EXPERIMENT_ID")
    if number and not name:
        return client.get_experiment(number).experiment_id
    known = client.get_experiment_by_name(name or "e2am")
    return known.experiment_id if known else client.create_experiment(name or "e2am")


class Logger:
    def __init__(self, record: Record, folder: Path) -> None:
        # By default a server that is down holds each call up for four minutes.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
        # The jobs of a sweep would otherwise all create the database and the experiment at once.
        with FileLock(folder.parents[1] / ".locks" / "mlflow.lock"):
            self._client = client = MlflowClient()
            experiment = _experiment_id(client)
        if earlier := client.search_runs([experiment], f"tags.{_TAG} = '{record.run_id}'"):
            self._id = earlier[0].info.run_id
            client.update_run(self._id, "RUNNING")
            return
        title, tags = f"{record.variant_name}-s{record.seed}", {_TAG: record.run_id}
        self._id = client.create_run(experiment, tags=tags, run_name=title).info.run_id
        params = [Param(key, str(value)) for key, value in settings_of(record).items()]
        client.log_batch(self._id, params=params)

    def log(self, epoch: int, numbers: dict[str, float]) -> None:
        now = round(1000 * time.time())
        metrics = [Metric(name, value, now, epoch) for name, value in numbers.items()]
        self._client.log_batch(self._id, metrics)

    def close(self, record: Record) -> None:
        totals = numbers_of(record.totals.model_dump())
        self.log(0, {f"run/{name}": value for name, value in totals.items()})
        self._client.set_terminated(self._id, _STATUSES.get(record.status, "FAILED"))
