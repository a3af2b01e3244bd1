"""`until_decided` and `--until-decided`, with real runs, and the command that a report prints."""

import json
import os
import shlex
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import e2am as package
from e2am.analysis import cohorts, study
from e2am.analysis.looks import LOOKS
from e2am.commands import compare
from e2am.common.errors import UserError
from e2am.launch import dispatch, until_decided
from e2am.launch.checks import Checker
from e2am.overrides import compose
from e2am.report import formats, settling
from e2am.results import commands, sharing
from e2am.results.store import Store
from tests.support import simulated
from tests.support.processes import e2am, finish, read_until, start
from tests.support.runs import config, small

M0, M1, M4 = "M0_baseline_fp32", "M1_cache_only", "M4_l1_sparsity_only"
PAIR = f"+variant={M0},{M1}"
BRIEF = ("train.epochs=1", "data.train_limit=16", "data.val_limit=10", "data.test_limit=10")
posix = pytest.mark.skipif(os.name != "posix", reason="suspends processes")
# Its cost swings so widely with the seed that a few seeds tell nothing.
SWINGS = """
import time
import e2am

class Swings(e2am.Technique):
    def start(self, training):
        import torch
        until = time.process_time() + 1.5 * (torch.initial_seed() % 2)
        while time.process_time() < until:
            pass

    def evidence(self, training):
        return {"acted": True}
"""
WORK = """
import os, sys, time
swings, seed = map(int, sys.argv[1:])
while time.process_time() < (0.03 + 0.3 * (seed % 2) if swings else 0.1):
    pass
sys.exit(seed == 3 and os.path.exists("{fault}"))
"""


def test_it_is_no_part_of_a_runs_identity():
    assert config("until_decided=12").stored() == config().stored()


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ([PAIR, "until_decided=2"], "3 or more"),
        ([PAIR, "until_decided=true"], "whole number"),
        ([PAIR, "until_decided=3", "seed=0,1,2,3"], "4 or more"),
        ([PAIR, "until_decided=5,8"], "takes one until_decided"),
        ([PAIR, "until_decided=5", "repeat=true"], "repeat adds none"),
    ],
)
def test_a_bad_limit_is_refused(overrides, cause):
    with pytest.raises(UserError, match=cause):
        until_decided.checked_limit(compose.requests(compose.expand(overrides)[0]))


def test_it_is_refused_for_one_run(monkeypatch):
    with pytest.raises(UserError, match="this is one run"):
        package.run(*small("until_decided=5"))
    monkeypatch.setattr("e2am.common.torchrun.size", lambda: 2)
    with pytest.raises(UserError, match="under torchrun"):
        dispatch.launch([], ["until_decided=5"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ([PAIR, "hydra/launcher=basic"], "another launcher"),
        (["hydra/sweeper=optuna", "train.lr=interval(0.1,0.2)"], "in a search"),
    ],
)
def test_it_is_refused_where_hydra_chooses_the_jobs(overrides, cause):
    with pytest.raises(UserError, match=cause):
        dispatch.launch([], small(*overrides, "until_decided=5"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variants", "cause"), [(M1, "to compare"), ("decayed_baseline", "recipes")]
)
def test_it_is_refused_where_no_verdict_can_come(variants, cause):
    requests = compose.requests([small(*BRIEF, f"+variant={variants}", "until_decided=5")])
    jobs, further, _ = Checker(True).check_all([("", request) for request in requests])
    with pytest.raises(UserError, match=cause):
        until_decided.check_comparable(jobs, further)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a", "b", "--until-decided=0"], "3 or more"),
        (["a", "b", "--until-decided=5", "--seeds=6"], "6 or more"),
        (["a", "--until-decided=5"], "two commands"),
        (["a", "b", "--until-decided=5", "--repeat"], "--repeat adds none"),
    ],
)
def test_compare_refuses_what_cannot_be_decided(arguments, cause):
    with pytest.raises(UserError, match=cause):
        compare.main(arguments)


def open_study(*overrides):
    runs = simulated.study(np.random.default_rng(0), names=[M0, M1, M4])
    for record, _ in runs:
        record.overrides = [*overrides, f"+variant={record.variant_name}", f"seed={record.seed}"]
    return runs


def report_of(runs):
    return formats.Report(study.analyse_all(cohorts.gather(sharing.share(runs))))


def test_a_cannot_tell_gives_the_command_that_settles_it(capsys):
    report = report_of(open_study("train.epochs=4", "until_decided=5"))
    command = report.sections[0].advice.command
    assert command in formats.markdown(report) and command in formats.html(report)
    assert json.loads(formats.as_json(report))["sets"][0]["to_settle"]["command"] == command
    formats.print_report(report, settling.Typed("my results"))
    words = shlex.split(capsys.readouterr().out.splitlines()[-1])
    requests = compose.requests(compose.expand(words[2:])[0])
    assert {(r.config["variant"]["name"], r.config["seed"]) for r in requests} == {
        (name, seed) for name in (M0, M1, M4) for seed in range(3)
    }
    assert requests[0].config["results_dir"] == "my results"
    assert until_decided.checked_limit(requests) >= 30


def test_a_report_gives_no_command_with_a_withheld_value():
    advice = report_of(open_study("+model.args.token=hunter2")).sections[0].advice
    assert advice.command is None and "until_decided=" in advice.sentence


def test_only_a_full_grid_is_one_sweep():
    def configurations(*cells):
        typed = ([f"a={a}", f"b={b}"] for a, b in cells)
        return [[simulated.run(M0, 4, overrides=words).record] for words in typed]

    assert commands.as_one_sweep(configurations("1x", "2x")) == ["a=1,2", "b=x", "seed=4"]
    assert commands.as_one_sweep(configurations("1x", "2y")) == []


def seeds_by_variant():
    found = {}
    for record in Store("results").records():
        if record.has_row:
            assert record.looks == LOOKS
            found.setdefault(record.variant_name, []).append(record.seed)
    return found


@posix
@pytest.mark.slow
def test_a_sweep_takes_stored_runs_goes_on_after_a_cut_and_agrees_with_its_report():
    Path("swings.py").write_text(SWINGS)
    assert e2am("train", *small(*BRIEF, "seed=10,7,4")).returncode == 0
    swings = ("+techniques.s._target_=swings.Swings", "+techniques.s.enabled=true")
    overrides = (*BRIEF, *swings, "seed=7", "until_decided=7")
    process = start(*overrides)
    read_until(process, "Going on to 5 seeds")
    read_until(process, "accuracy for", 2)
    process.send_signal(signal.SIGINT)
    assert finish(process)[0] == 130
    status, output = finish(start(*overrides))
    assert status == 0, output
    found = {name: sorted(seeds) for name, seeds in seeds_by_variant().items()}
    assert found == {"custom_none": [4, 7, 8, 9, 10, 11], "custom_s": [7, 8, 9, 10, 11]}
    (row,) = (line for line in output.splitlines() if "cannot tell" in line and "[" in line)
    assert row in e2am("report").stdout


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's shell")
@pytest.mark.slow
def test_compare_follows_its_own_advice_and_tries_a_failed_seed_again(tmp_path_factory):
    fault = tmp_path_factory.mktemp("elsewhere") / "fault"
    Path("work.py").write_text(WORK.format(fault=fault))
    work = f"{sys.executable} -S work.py"
    arguments = ["compare", f"{work} 0 0", f"{work} 1 {{seed}}", "--name=base", "--name=swings"]
    advice = shlex.split(e2am(*arguments).stdout.splitlines()[-1])
    assert advice[-1].startswith("--until-decided=")
    arguments = advice[1:-1]
    fault.touch()
    assert e2am(*arguments, "--until-decided=8").returncode == 1
    assert max(seeds_by_variant()["swings"]) == 4
    fault.unlink()
    result = e2am(*arguments, "--until-decided=5", "--json")
    assert result.returncode == 0, result.stderr
    assert sorted(seeds_by_variant()["swings"]) == [0, 1, 2, 3, 4]
    assert json.loads(result.stdout)["sets"] == json.loads(e2am("report", "--json").stdout)["sets"]
