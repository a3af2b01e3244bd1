"""The real loggers, on a local store and offline. conftest.py switches their telemetry off."""

import json
import socket
import sys
import time
import types
from pathlib import Path

import pytest

from e2am.common.errors import UserError
from e2am.results.store import Store
from tests.support.processes import e2am
from tests.support.runs import small, train


def losses(record):
    return [epoch["train_loss"] for epoch in Store("results").epochs(record)]


def test_tensorboard_gets_the_curves():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    record = train("tensorboard=true")
    events = EventAccumulator(str(Store("results").folder(record))).Reload().Scalars("train_loss")
    assert [event.value for event in events] == pytest.approx(losses(record))
    assert [event.step for event in events] == [1, 2]
    assert train().run_id == record.run_id


@pytest.mark.slow
def test_mlflow_gets_each_run_of_a_sweep(tmp_path):
    mlflow = pytest.importorskip("mlflow")
    uri = f"sqlite:///{tmp_path}/tracked.db"
    overrides = small("mlflow=true", "+variant=M0_baseline_fp32,M1_cache_only")
    result = e2am("train", *overrides, env={"MLFLOW_TRACKING_URI": uri})
    assert result.returncode == 0 and "MLflow failed" not in result.stderr, result.stderr
    client = mlflow.MlflowClient(uri)
    found = client.search_runs([client.get_experiment_by_name("e2am").experiment_id])
    runs = {run.data.tags["e2am_run_id"]: run for run in found}
    assert len(found) == 2
    for record in Store("results").records():
        run = runs[record.run_id]
        history = client.get_metric_history(run.info.run_id, "train_loss")
        assert [(m.step, m.value) for m in history] == list(enumerate(losses(record), 1))
        assert run.data.metrics["run/total_energy_j"] == record.totals.total_energy_j
        assert (run.info.status, run.data.params["train.lr"]) == ("FINISHED", "0.002")


@pytest.mark.slow
def test_mlflow_takes_an_experiment_by_its_id(tmp_path):
    mlflow = pytest.importorskip("mlflow")
    uri = f"sqlite:///{tmp_path}/tracked.db"
    client = mlflow.MlflowClient(uri)
    number = client.create_experiment("mine")
    variables = {"MLFLOW_TRACKING_URI": uri, "MLFLOW_EXPERIMENT_ID": number}
    e2am("train", *small("mlflow=true", "+model.args.cache_dir=hunter2"), env=variables)
    (run,) = client.search_runs([number])
    assert run.data.params["model.args.cache_dir"].startswith("withheld-")
    assert client.get_experiment_by_name("e2am") is None


@pytest.mark.slow
def test_wandb_gets_the_curves_offline(tmp_path):
    pytest.importorskip("wandb")
    from wandb.proto.wandb_internal_pb2 import Record

    folders = {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CACHE", "CONFIG", "DATA")}
    result = e2am("train", *small("wandb=true", "+model.args.cache_dir=hunter2"), env=folders)
    assert result.returncode == 0 and "failed" not in result.stderr, result.stderr
    (record,), (file,) = Store("results").records(), Path("results").rglob("*.wandb")
    # A LevelDB log: a header, and then entries that each have a checksum, a length and a type.
    data, position, logged = file.read_bytes(), 7, []
    while position < len(data):
        length = int.from_bytes(data[position + 4 : position + 6], "little")
        entry = Record.FromString(data[position + 7 : position + 7 + length])
        items = entry.history.item
        logged += [
            json.loads(i.value_json) for i in items if "train_loss" in (i.key, *i.nested_key)
        ]
        position += 7 + length
    assert logged == losses(record)
    assert record.energy.warnings == []
    assert not list(file.parent.rglob("requirements.txt")) and not list(file.parent.glob("files/*"))
    for private in (socket.gethostname(), sys.prefix, str(tmp_path), "hunter2"):
        assert private.encode() not in data


@pytest.mark.slow
def test_a_store_that_cannot_be_opened_ends_no_run():
    pytest.importorskip("mlflow")
    result = e2am("train", *small("mlflow=true"), env={"MLFLOW_TRACKING_URI": "nonsense://x"})
    assert result.returncode == 0 and result.stderr.count("MLflow failed") == 1
    assert [record.status for record in Store("results").records()] == ["completed"]


@pytest.mark.parametrize("fails_in", ["__init__", "log", "close"])
def test_a_logger_neither_ends_a_run_nor_adds_to_its_cost(fails_in, monkeypatch, caplog):
    def act(name):
        def method(*_):
            if name == fails_in:
                time.sleep(0.5)
                raise ConnectionError("the server has gone")

        return method

    logger = type("Logger", (), {name: act(name) for name in ("__init__", "log", "close")})
    module = types.SimpleNamespace(Logger=logger)
    monkeypatch.setitem(sys.modules, "e2am.runs.loggers.tensorboard", module)
    record = train("tensorboard=true")
    assert (record.status, record.totals.epochs_run) == ("completed", 2)
    assert caplog.text.count("goes on without it: the server has gone") == 1
    assert record.phases["checkpoint"]["time_sec"] < 0.5


def test_a_missing_package_is_named_before_the_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match="pip install wandb"):
        train("wandb=true")
