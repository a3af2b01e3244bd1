"""Sweeps in real processes, some of them killed."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from e2am.commands import report
from e2am.results.store import Store
from tests.support.processes import (
    all_gone,
    e2am,
    finish,
    python,
    read_until,
    start,
    wait_for_epoch,
)
from tests.support.runs import rows, same_weights, small, train, weights

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


PAIR = "+variant=M0_baseline_fp32,M3_grad_accum_only"


def records(root="results"):
    return {(r.variant_name[:2], r.seed, r.control): r for r in Store(root).records()}


def test_runs_take_turns_and_end_with_the_weights_that_they_have_alone():
    settings = ["+model.args.drop_path_rate=0.1", "train.epochs=3"]
    result = e2am("train", *small(PAIR, *settings))
    assert result.returncode == 0, result.stderr
    first, second = records().values()
    assert first.turn_group == second.turn_group is not None
    assert {row["turn_group"] for row in rows()} == {first.turn_group}
    assert "Energy change (%)" in result.stdout
    checking, set_up, _, *runs, _ = result.stderr.splitlines()
    assert checking == "Checking 2 jobs." and set_up.startswith("test_convnext on digits | cpu")
    line = r"\[[12]/2\] (M0_baseline_fp32|M3_grad_accum_only): [\d.]+% accuracy for .* J in .* s"
    assert [bool(re.fullmatch(line, text)) for text in runs] == [True, True]
    for record in (first, second):
        alone = train(f"+variant={record.variant_name}", *settings, "results_dir=alone")
        assert same_weights(weights(record), weights(alone, "alone"))
        assert (alone.config_key, alone.turn_group) == (record.config_key, None)


@pytest.mark.slow
def test_a_variant_added_later_brings_a_control_that_adds_no_row(capsys):
    for seed in (0, 1):
        train("+variant=M0_baseline_fp32", f"seed={seed}")
    later = ["+variant=M3_grad_accum_only", "seed=0,1"]
    result = e2am("train", *small(*later))
    assert result.returncode == 0, result.stderr
    stored = records()
    assert (len(stored), len(rows())) == (6, 4)
    control = stored["M0", 1, True]
    assert (
        control.turn_group == stored["M3", 1, False].turn_group != stored["M0", 0, True].turn_group
    )
    assert not (Store("results").folder(control) / "best.safetensors").exists()
    report.main(["--json"])
    baseline, added = json.loads(capsys.readouterr().out)["sets"][0]["variants"]
    assert (baseline["runs"], added["vs_baseline"]["in_turns"]) == (2, True)
    assert e2am("train", *small(*later)).stderr.count("skipped, already") == 2
    assert len(Store("results").records()) == 6


@pytest.mark.slow
def test_a_job_that_is_killed_while_it_shares_memory_runs_again_alone():
    process = start(PAIR, "train.epochs=30")
    wait_for_epoch(2, runs=2)
    jobs = [
        p
        for p in psutil.Process(process.pid).children(True)
        if "e2am.processes.worker" in p.cmdline()
    ]
    jobs[-1].kill()
    status, output = finish(process)
    assert (status, output.count("again at the end, alone")) == (0, 1)
    assert sorted(bool(row["turn_group"]) for row in rows()) == [False, True]
    assert {record.status for record in Store("results").records()} == {"completed"}


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["command", "process group", "supervisor"])
def test_a_kill_at_a_random_moment_leaves_no_process_and_doubles_no_row(victim):
    settings = [
        PAIR,
        "seed=0,1",
        "train.epochs=12",
        "train.checkpoint_every_sec=0.5",
        "data.workers=1",
    ]
    process = start(*settings)
    read_until(process, "take turns")
    time.sleep(random.Random(victim).uniform(0, 8))
    family = psutil.Process(process.pid).children(recursive=True)
    if victim == "process group":
        os.killpg(process.pid, signal.SIGKILL)
    else:
        (process if victim == "command" else psutil.Process(process.pid).children()[0]).kill()
    finish(process)
    all_gone(family)
    status, output = finish(start(*settings))
    assert status == 0, output
    assert sorted((row["variant_name"][:2], row["seed"]) for row in rows()) == [
        (name, seed) for name in ("M0", "M3") for seed in "01"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("turns", ["true", "false"])
def test_a_closed_pipe_fails_nothing(turns):
    process = start(PAIR, f"turns={turns}")
    process.stdout.close()
    assert process.wait(240) == 0
    assert [record.status for record in Store("results").records()] == ["completed"] * 2
    assert [bool(row["turn_group"]) for row in rows()] == [turns == "true"] * 2


WITHOUT_FORKS = """
import sys
from e2am.overrides import compose
from e2am.launch import sweep
sweep.FORKS = False
sweep.Sweep(compose.requests(compose.expand(sys.argv[1:])[0])).run()
assert "torch" not in sys.modules
"""


@pytest.mark.slow
def test_new_interpreters_take_turns_where_forking_is_not_safe():
    result = python("-c", WITHOUT_FORKS, *small(PAIR))
    assert result.returncode == 0, result.stderr
    first, second = rows()
    assert first["turn_group"] == second["turn_group"] != ""


@pytest.mark.slow
def test_a_stopped_group_resumes_together(capsys):
    process = start(PAIR, "train.epochs=40")
    wait_for_epoch(5, runs=2)
    os.killpg(process.pid, signal.SIGHUP)
    assert finish(process)[0] == 128 + signal.SIGHUP
    (group,) = {record.turn_group for record in Store("results").records()}
    status, output = finish(start(PAIR, "train.epochs=40"))
    assert (status, output.count("Resuming")) == (0, 2)
    assert [row["turn_group"] for row in rows()] == [group] * 2
    report.main(["--json"])
    assert json.loads(capsys.readouterr().out)["sets"][0]["variants"][1]["vs_baseline"]["in_turns"]


@pytest.mark.slow
def test_a_terminal_shows_every_job_and_the_time_left():
    import pty

    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "e2am.train", *small(PAIR, "train.epochs=25")]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while part := os.read(screen, 4096):
                shown += part
    os.close(screen)
    assert process.returncode == 0
    assert re.search(r"(?s)2 running, about .* left.*M0_baseline_fp32 .*M3_grad", shown.decode())
    assert "Verdict" in shown.decode()


@pytest.mark.slow
def test_each_peak_is_the_runs_own():
    settings = ["data.train_limit=200", "data.image_size=128", "train.epochs=1", "engine=stock"]
    result = e2am("train", *small(*settings, "train.batch_size=200,4"))
    assert result.returncode == 0, result.stderr
    peaks = {row["batch_size"]: float(row["peak_ram_mb"]) for row in rows()}
    assert peaks["200"] > peaks["4"] + 100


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
    wait_for_epoch(3, runs=3)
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


@pytest.mark.slow
@pytest.mark.parametrize("how", ["ctrl-c", "sigterm to all", "launcher killed"])
def test_stopping_a_sweep_saves_first(how):
    process = start(PAIR, "seed=0,1", "train.epochs=9999", "data.workers=1")
    wait_for_epoch(2, runs=2)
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
    assert [record.status for record in Store("results").records()] == ["interrupted"] * 2
    assert len(list(Path("results").rglob("resume.pt"))) == 2
    all_gone(family)


@pytest.mark.slow
def test_processes_share_a_folder_without_repeating_work():
    processes = [start(f"seed={seed}", "train.epochs=20") for seed in (0, 0, 1)]
    outcomes = [finish(process) for process in processes]
    assert [status for status, _ in outcomes] == [0, 0, 0]
    assert sum("Skipped" in output for _, output in outcomes) == 1
    assert sorted(row["seed"] for row in rows()) == ["0", "1"]
