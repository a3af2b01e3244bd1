"""Sweeps in real processes, some of them killed."""

import os
import random
import signal
import time
from pathlib import Path

import psutil
import pytest

from e2am.launch import compose, sweep
from e2am.results.store import Store
from tests.support.processes import e2am, finish, read_until, start
from tests.support.runs import rows, same_weights, small, train, weights

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def test_jobs_go_seed_by_seed_and_shuffled():
    requests = [compose.Request({"seed": s}, [str(v)]) for v in range(15) for s in range(3)]
    order = sweep.fair_order(requests)
    assert [request.config["seed"] for request in order] == [0] * 15 + [1] * 15 + [2] * 15
    blocks = [tuple(int(r.overrides[0]) for r in order[i : i + 15]) for i in (0, 15, 30)]
    assert len({*blocks, tuple(range(15))}) == 4
    assert all(sorted(block) == list(range(15)) for block in blocks)


@pytest.mark.slow
def test_each_peak_is_the_runs_own():
    settings = ["data.train_limit=200", "data.image_size=128", "train.epochs=1", "engine=stock"]
    # The shuffle keeps a pair's order, so a shared process would pass the large peak on.
    result = e2am("train", *small(*settings, "train.batch_size=200,4"))
    assert result.returncode == 0, result.stderr
    assert [row["batch_size"] for row in rows()] == ["200", "4"]
    large, little = (float(row["peak_ram_mb"]) for row in rows())
    assert large > little + 100


@pytest.mark.slow
def test_failed_jobs_are_shown_and_stored_and_the_rest_survive():
    result = e2am("train", "-m", *small("train.lr=1e-3,-1,1e30,2e-3"))
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "error: train.lr=-1" in result.stderr and "error: the run diverged" in result.stderr
    assert "2 of 4 jobs failed" in result.stderr.splitlines()[-1]
    assert sorted(row["lr"] for row in rows()) == ["0.001", "0.002"]
    errors = {r.status: r.error for r in Store("results").records() if r.error}
    assert "train.lr=-1" in errors["failed"] and "diverged" in errors["diverged"]
    assert len(Store("results").records()) == 4


@pytest.mark.slow
def test_a_killed_sweep_runs_only_what_is_missing():
    settings = [
        "train.epochs=8",
        "train.checkpoint_every_sec=0",
        "+variant=C4_cache_amp_gradaccum_adaptivelr",
    ]
    process = start(*settings, "seed=0,1,2,3")
    read_until(process, "epoch 3/", times=3)
    time.sleep(random.Random(0).uniform(0, 0.1))
    os.killpg(process.pid, signal.SIGKILL)
    finish(process)
    before = rows()
    assert len(before) == 2
    status, output = finish(start(*settings, "seed=0,1,2,3"))
    assert (status, output.count("skipped, already"), output.count("Resuming")) == (0, 2, 1)
    assert rows()[:2] == before and [row["seed"] for row in rows()] == list("0123")
    resumed = Store("results").records()[2]
    whole = train(*settings, "seed=2", "results_dir=whole")
    assert resumed.interruptions and same_weights(weights(resumed), weights(whole, "whole"))
    assert not list(Path("results").rglob("*.p[ta]*"))
    changed = train(*settings, "seed=0", "train.lr=1e-3")
    assert len(rows()) == 5 and not changed.interruptions


@pytest.mark.slow
def test_kills_at_random_moments_change_nothing():
    settings, moments = ["train.epochs=24", "train.checkpoint_every_sec=0.02"], random.Random(1)
    whole = train(*settings, "results_dir=whole")
    for _ in range(3):
        process = start(*settings)
        read_until(process, "epoch ")
        time.sleep(moments.uniform(0, 0.2))
        process.kill()
        finish(process)
        store = Store("results")
        assert len(store.records()) == 1 and not store.skipped
    assert same_weights(weights(train(*settings)), weights(whole, "whole"))


@pytest.mark.parametrize(
    "how",
    [
        "ctrl-c",
        pytest.param("sigterm to all", marks=pytest.mark.slow),
        pytest.param("launcher killed", marks=pytest.mark.slow),
    ],
)
def test_stopping_a_sweep_saves_first(how):
    process = start("seed=0,1", "train.epochs=9999", "data.workers=1")
    read_until(process, "epoch 2/")
    family = psutil.Process(process.pid).children(recursive=True)
    if how == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    elif how == "sigterm to all":
        for member in [*reversed(family), process]:
            member.terminate()
    else:
        process.kill()
    status, output = finish(process)
    assert status == {"ctrl-c": 130, "sigterm to all": 143, "launcher killed": -9}[how]
    assert "saved after" in output and "Traceback" not in output
    assert [record.status for record in Store("results").records()] == ["interrupted"]
    assert len(list(Path("results").rglob("resume.pt"))) == 1
    _, alive = psutil.wait_procs(family, timeout=5)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


@pytest.mark.slow
def test_processes_share_a_folder_without_repeating_work():
    processes = [start(f"seed={seed}", "train.epochs=20") for seed in (0, 0, 1)]
    outcomes = [finish(process) for process in processes]
    assert [status for status, _ in outcomes] == [0, 0, 0]
    assert sum("Skipped" in output for _, output in outcomes) == 1
    assert sorted(row["seed"] for row in rows()) == ["0", "1"]
