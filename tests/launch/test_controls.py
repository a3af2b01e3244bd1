"""What runs beside a variant or a seed that is added to a folder, and in what order."""

import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from e2am.launch import baselines, groups
from e2am.launch.checks import Checker
from e2am.overrides import compose
from e2am.processes import order
from e2am.results.store import Store
from e2am.runs.config import parse
from e2am.runs.run import run
from e2am.runs.sweep_context import SweepContext
from tests.support.processes import e2am, finish, read_until, start, wait_for
from tests.support.runs import rows, same_weights, small, train, weights

M0, M3 = "+variant=M0_baseline_fp32", "+variant=M3_grad_accum_only"
BRIEF = ("train.epochs=1", "data.train_limit=16", "data.val_limit=10", "data.test_limit=10")
posix = pytest.mark.skipif(os.name != "posix", reason="suspends processes")
FAILS = """
import e2am

class Fails(e2am.Technique):
    def start(self, training):
        raise ValueError

    def evidence(self, training):
        return {"acted": True}
"""


def requests(*overrides):
    return compose.requests(compose.expand(small(*BRIEF, *overrides))[0])


def plan(*overrides):
    jobs, further, _ = Checker(True).check_all([("", one) for one in requests(*overrides)])
    return groups.plan(jobs + further, groups.Memory(2**40))


def name(record, control):
    return f"{record.variant_name[:2]}{'*' * control}{record.seed}"


def names(planned):
    return " ".join("+".join(name(j.record, j.control) for j in group.jobs) for group in planned)


def carry_out(planned, tmp_path):
    for group in planned:
        (job,) = group.jobs
        sweep = SweepContext(tmp_path / "note", False, "", None, job.control, group.followed_by)
        run(parse(job.request.config), job.request.origin(), sweep)


def log_of(record):
    path = Store("results").folder(record) / "train.log"
    return path.read_text("utf-8") if path.exists() else ""


def in_order_of_start():
    return " ".join(name(record, record.control) for record in Store("results").records())


@pytest.mark.parametrize("arrange", [order.in_turns, order.one_by_one])
@pytest.mark.parametrize("members", [2, 3, 4, 15])
def test_each_starts_first_equally_often_after_any_number_of_seeds(arrange, members):
    firsts = Counter(dict.fromkeys(range(members), 0))
    for seed in range(2 * members + 1):
        arranged = arrange(range(members), seed)
        assert sorted(arranged) == list(range(members))
        firsts[arranged[0]] += 1
        assert max(firsts.values()) - min(firsts.values()) <= 1


@posix
def test_a_variant_or_seed_that_is_added_runs_beside_the_baseline():
    for seed in (0, 2):
        run(parse((request := requests(M0, f"seed={seed}")[0]).config), request.origin())
    planned = plan(M3, "seed=0,2,4,6", "turns=false")
    assert names(planned) == "M0*0 M30 M32 M0*2 M04 M34 M36 M06"
    assert planned[-1].jobs[0].request.overrides == [*request.overrides[:-1], "seed=6"]
    assert names(plan(M3, "seed=0,2,4,6")) == "M0*0+M30 M32+M0*2 M04+M34 M36+M06"
    assert names(plan(M3, "seed=0,4", "controls=false")) == "M30 M34"
    assert names(plan(M3, "train.lr=1e-4")) == "M30"


def test_a_job_is_checked_twice_only_where_its_folder_may_have_a_baseline():
    stored = [train(*BRIEF, M0)]
    assert baselines.candidates(requests(M3)[0], stored) == stored
    for other in ([M0, "seed=1"], [M3, "train.epochs=3"], [M3, "model.name=fastnet"]):
        assert not baselines.candidates(requests(*other)[0], stored)


@pytest.mark.slow
def test_a_baseline_may_have_techniques_or_be_a_users_model(users_imports, tmp_path):
    train(*BRIEF, "model.name=simplenet", "train.epochs=2", "+variant=float_baseline")
    later = plan("model.name=simplenet", "train.epochs=2", "+variant=qat_int8", "turns=false")
    assert names(later) == "fl*0 qa0"
    (tmp_path / "mine.py").write_text(
        "from torch import nn\n"
        "def net(num_classes): return nn.Sequential(nn.Flatten(), nn.Linear(3072, num_classes))"
    )
    train(*BRIEF, "+model._target_=mine.net", M0)
    assert names(plan("+model._target_=mine.net", M3, "turns=false")) == "M0*0 M30"


@pytest.mark.slow
def test_a_sweep_that_is_cut_after_each_run_does_what_an_unbroken_one_does(tmp_path):
    for seed in (0, 1):
        train(*BRIEF, M0, f"seed={seed}")
    left = ["M0*0", "M30", "M31", "M0*1", "M02", "M32", "M33", "M03"]
    while planned := plan(M3, "seed=0,1,2,3", "turns=false"):
        assert names(planned).split() == left
        carry_out(planned[:1], tmp_path)
        del left[0]
    assert not left


@pytest.mark.slow
def test_seeds_that_are_added_one_at_a_time_still_alternate(tmp_path):
    train(*BRIEF, M0, "seed=9")
    for seed, expected in {8: "M08 M38", 6: "M36 M06", 4: "M04 M34"}.items():
        planned = plan(M3, f"seed={seed}", "turns=false")
        assert names(planned) == expected
        carry_out(planned, tmp_path)


@pytest.mark.slow
@posix
def test_a_control_that_is_cut_resumes_and_a_failed_job_gets_none():
    settings = ["train.epochs=12", "turns=false"]
    for seed in (1, 0):
        train(M0, f"seed={seed}", *settings)
    train(M3, "seed=1", *settings)
    process = start(M3, *settings)
    read_until(process, "M0_baseline_fp32 runs again as a control")
    wait_for(lambda: any(r.control and "epoch 1/" in log_of(r) for r in Store("results").records()))
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process)[0] == 130
    status, output = finish(start(M3, *settings))
    assert (status, output.count("Resuming")) == (0, 1), output
    assert in_order_of_start().split()[3:] == ["M30", "M0*0"]
    assert all(record.finished for record in Store("results").records()) and len(rows()) == 4

    Path("mine.py").write_text(FAILS)
    fails = ["+techniques.fails._target_=mine.Fails", "+techniques.fails.enabled=true"]
    assert e2am("train", *small(*fails, "seed=0,1", *settings)).returncode == 1
    assert set(in_order_of_start().split()[5:]) == {"M0*0", "cu0", "cu1"}


@pytest.mark.slow
@posix
def test_a_single_job_gets_a_control_and_only_then_waits_passively(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    settings = [*BRIEF, "train.threads=2"]
    shown = {"OMP_DISPLAY_ENV": "verbose"}
    alone = e2am("train", *small(M0, *settings), env=shown)
    added = e2am("train", *small(M3, *settings), env=shown)
    assert added.returncode == 0, added.stderr
    assert "M0_baseline_fp32 runs again as a control" in added.stderr
    assert "on test data (epoch" in added.stdout and "Checking" not in alone.stderr
    if "GOMP_SPINCOUNT" in alone.stderr:  # What libgomp itself read, as torch loaded it.
        assert "GOMP_SPINCOUNT = '0'" not in alone.stderr
        assert "GOMP_SPINCOUNT = '0'" in added.stderr
    first, *later = Store("results").records()
    assert [record.passive_waits for record in (first, *later)] == [False, True, True]
    control, variant = sorted(later, key=lambda record: not record.control)
    assert control.turn_group == variant.turn_group is not None
    assert control.config_key == first.config_key
    spinning = train(M3, *settings, "results_dir=alone")
    assert same_weights(weights(variant), weights(spinning, "alone"))

    chosen = e2am("train", *small(M3, "seed=1", *settings), env={"OMP_WAIT_POLICY": "ACTIVE"})
    assert "has no run with these seeds" in chosen.stderr and len(rows()) == 4
    assert not any(record.passive_waits for record in Store("results").records() if record.seed)
