"""From trials' costs to advice. Made-up costs stand in for the trials' processes."""

import json
import math
import random
import time
from dataclasses import replace

import pytest

from e2am.analysis.profile import Layer, Profile, Stage, Step, Trial
from e2am.diagnose import levers, profiler, trials
from e2am.diagnose.levers import Candidate
from e2am.diagnose.trials import Costs, Failure
from e2am.report import profile_page, profile_text
from e2am.runs.job import JobBuilder
from e2am.training.hooks import Lever
from tests.support.runs import config, on

SAME, CHANGES = Lever(False), Lever(True)
NAME = "<script>$x$"


def advise(monkeypatch, factors, kinds=None, room=20, start_sec=1.0):
    """`factors` has each override's, or each tuple's, effect on the cost. Also gives the groups."""
    layers = [Layer(NAME, "Conv2d", 1, 0.5, 0.1, 0.4, 0.6)]
    step = Step(16, 2.0, 0.2, [Stage("forward", 2.0, 1.0, 0.2)], layers, False)
    profile = Profile([NAME, "digits", "custom"], "cpu", "cpu:estimated", True, step)
    names = [name for name in factors if isinstance(name, str)]
    candidates = [Candidate(name, (kinds or {}).get(name, SAME)) for name in names]
    survey, groups = profiler.Survey(profile, candidates, [], start_sec, 0.3, 0, 1000, room), []

    def outcome(order):
        parts = [factors[name] for name in order.overrides]
        if failures := [part for part in parts if isinstance(part, Failure)]:
            return failures[0]
        factor = factors.get(tuple(order.overrides), math.prod(parts))
        return Costs(0, [100 * factor * (1 + lap % 2) for lap in range(order.laps)], 0, 10, 1)

    def run(orders, *_):
        groups.append(list(orders))
        return list(map(outcome, orders.values()))

    monkeypatch.setattr(trials, "run", run)
    monkeypatch.setattr(trials, "run_members", lambda m, _: setattr(m[0], "answer", survey))
    monkeypatch.setattr(profiler.scheduler, "AVAILABLE", True)
    return profiler.Profiler([], 120, time.monotonic() + 120, None).run(), groups


def as_json(profile):
    return json.loads(profile_text.as_json(profile))


def test_advice_is_measured_together_and_keeps_changed_training_apart(monkeypatch):
    loading = Lever(False, "loading")
    factors = {"a": 0.8, "rival": 0.9, "b": 0.9, "dear": 1.3, "big": 0.7, ("a", "b"): 0.78}
    profile, _ = advise(monkeypatch, factors, {"a": loading, "rival": loading, "big": CHANGES})
    same, changed = (as_json(profile)[key] for key in ("advice", "advice_changing_training"))
    assert (same["overrides"], changed["overrides"]) == (["a", "b"], ["big", "a", "b"])
    assert same["low"] < same["change"] == pytest.approx(-0.22) and same["high"] < 0
    assert [t.rows[0][0] for t in profile_text.lever_tables(profile)] == ["a", "big"]


def test_levers_that_get_in_each_others_way_leave_the_best_alone(monkeypatch):
    profile, _ = advise(monkeypatch, {"a": 0.8, "b": 0.9, ("a", "b"): 1.1})
    assert profile.advice().overrides == ["a"]


def test_changed_training_must_beat_the_same_training(monkeypatch):
    profile, _ = advise(monkeypatch, {"a": 0.8, "big": 0.9, ("a", "big"): 0.85}, {"big": CHANGES})
    assert profile.advice().overrides == ["a"] and profile.advice(changes_training=True) is None


def test_if_nothing_helps_it_says_so(monkeypatch, capsys):
    profile, groups = advise(monkeypatch, {"a": 0.998, "b": 1.2})
    profile_text.print_profile(profile)
    assert capsys.readouterr().out.startswith("Nothing helps") and len(groups) == 1
    assert as_json(profile)["advice"]["overrides"] == []


def test_noisy_trials_do_not_show_that_nothing_helps(monkeypatch):
    profile, _ = advise(monkeypatch, {"a": 1.0})
    profile.levers[0].energy.low = -0.3
    assert "too noisy" in profile_text.answer(profile)[0][0]


def test_the_page_keeps_names_as_text_and_errors_words_off(monkeypatch):
    profile, _ = advise(monkeypatch, {"a": 0.8, "b": Failure("it failed", "/home/ada/net.py")})
    page, found = profile_page.html(profile), as_json(profile)
    assert "<script>" not in page and page.count("&lt;script&gt;$x$") == 2
    assert page.count("<img") == 3 and "b, since it failed." in page and "/home/ada" not in page
    assert found["levers"][1]["change"] is None and "/home/ada" in found["notes"][0]


def test_trials_fit_the_memory_and_the_time(monkeypatch):
    profile, groups = advise(monkeypatch, dict.fromkeys("abcdefg", 1.0), room=3, start_sec=18)
    assert groups == [["baseline", "a", "b"], ["baseline", "c"]]
    assert "Not measured: d, e, f, g, since no time was left." in as_json(profile)["notes"]


def judged(costs, baseline):
    trials.judge(trial := Trial([], False), costs, baseline, drift=0.0)
    return trial.energy


def test_a_one_time_cost_is_spread_over_the_steps_that_the_budget_allows():
    baseline, compiled = Costs(0, [1000] * 4, 0, 1, 1), Costs(100, [500] * 4, 0, 1, 1)
    assert judged(compiled, baseline).change == pytest.approx(-0.4)
    short = judged(compiled, replace(baseline, share_in_budget=0.1))
    assert short.change == pytest.approx(0.5) and short.high - short.low > 0.2


def test_intervals_cover_the_truth_under_shared_drift():
    draws, covered = random.Random(0), 0
    for _ in range(400):
        drift = [draws.uniform(1, 2) for _ in range(4)]
        ours, theirs = ([k * d * draws.gauss(1, 0.05) for d in drift] for k in (80, 100))
        energy = judged(Costs(0, ours, 0, 1, 1), Costs(0, theirs, 0, 1, 1))
        covered += energy.low < -0.2 < energy.high
    assert 0.92 < covered / 400 < 0.99


def test_only_the_levers_that_this_machine_and_job_have(monkeypatch):
    monkeypatch.setattr("e2am.training.device.cpu_has_bfloat16", lambda: False)
    monkeypatch.setattr("e2am.common.limits.usable_cores", lambda: 4)

    def open_to(*overrides, has_loader=True, data_share=0.2):
        found = levers.candidates(JobBuilder().build(config(*overrides)), has_loader, data_share)
        return [each.override for each in found if not each.obstacle]

    eager = "techniques.compile.backend=eager"
    assert open_to("train.threads=4", eager) == [
        *(*on("cache"), "train.threads=2", "train.batch_size=32", "engine=stock"),
        *("data.workers=2", *on("compile")),
    ]
    assert open_to("train.threads=4", eager, data_share=0.01)[-3] == on("cache")[0]
    tiny = ["model.name=fastnet", "data.train_limit=16", "train.threads=1", eager]
    assert open_to(*tiny, *on("cache", "compile"), has_loader=False) == [
        "techniques.compile.enabled=false",
        "train.threads=2",
    ]


def test_changed_training_that_is_ahead_only_within_the_noise_is_not_advised(monkeypatch):
    factors = {"a": 0.8, "big": 0.9, ("a", "big"): 0.7}
    profile, _ = advise(monkeypatch, factors, {"big": CHANGES})
    profile.advice(changes_training=True).energy.high = -0.15
    assert profile.advice(changes_training=True) is None


def test_untried_levers_do_not_show_that_nothing_helps(monkeypatch):
    profile, _ = advise(monkeypatch, {"a": 1.2, "b": Failure("no time", lacked_time=True)})
    assert "1 lacked the time" in profile_text.answer(profile)[0][0]
