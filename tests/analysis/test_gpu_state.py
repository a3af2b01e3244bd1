"""The card's state takes away the verdicts that it could explain, and leaves the others."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from e2am.analysis.confounders import Confounder
from e2am.commands import export, report, runs
from e2am.energy.gpu_state import GpuState
from tests.support import simulated
from tests.support.drifting import RUN_SEC, comparisons, run

USUAL = {
    **{"utilization": 0.9, "temperature_c": 65, "start_temperature_c": 60, "clock_mhz": 1500},
    **{"throttled_share": 0, "power_cap_share": 0, "thermal_share": 0},
    **{"hardware_slowdown_share": 0, "power_limit_watts": 300, "idle_watts": 30},
}
CAPPED = {"throttled_share": 1, "power_cap_share": 1}
TOO_HOT = {"throttled_share": 0.8, "thermal_share": 0.8, "clock_mhz": 1350}
ALTERNATING = [("baseline", 0), ("b", 0), ("b", 1), ("baseline", 1), ("baseline", 2), ("b", 2)]


def on_card(name, seed, at, joules, state, seconds=RUN_SEC, **fields):
    totals = {"gpu_energy_j": joules, "total_time_sec": seconds}
    energy = {"source": "gpu:nvml_counter"}
    return run(name, seed, joules, at, totals=totals, energy=energy, gpu_state=state, **fields)


def judged(factor, state, baseline=None, seconds=RUN_SEC, time_factor=None, in_turns=False):
    """By default `b` draws the baseline's 200 W, and takes `factor` times as long."""
    study = []
    for at, (name, seed) in enumerate(ALTERNATING):
        cost = factor * (1, 1.002, 0.999)[seed] if name == "b" else 1
        its_seconds = seconds * ((time_factor or factor) if name == "b" else 1)
        its_state = USUAL | (state if name == "b" else baseline or {})
        fields = {"turn_group": f"g{seed}"} if in_turns else {}
        study.append(
            on_card(name, seed, at, 200 * seconds * cost, its_state, its_seconds, **fields)
        )
    return comparisons(study)["b"]


EXPLAINED = {
    "a warmer room": (1.06, {"temperature_c": 80}),
    "a cooler room": (0.94, {"temperature_c": 50}),
    "a cold start of a short run": (0.94, {"start_temperature_c": 30}, {}, 20),
    "thermal throttling": (1.1, TOO_HOT),
    "throttling that saves": (0.92, TOO_HOT),
    "a throttled baseline": (0.9, {}, TOO_HOT),
    "throttling that hides a change": (1.0, TOO_HOT),
    "a slowdown that the clock hides": (1.3, {"throttled_share": 1, "hardware_slowdown_share": 1}),
    "throttling without a clock": (1.1, TOO_HOT | {"clock_mhz": None}),
    "a locked clock": (0.9, {"clock_mhz": 1200}),
    "a cap that one meets": (0.95, CAPPED | {"clock_mhz": 1350}),
    "a lower cap": (0.9, CAPPED | {"clock_mhz": 1200, "power_limit_watts": 200}, CAPPED),
    "heat under one cap": (1.1, TOO_HOT | CAPPED, CAPPED),
    "a display on the card": (1.08, {"idle_watts": 50}),
}
HONEST = {
    "the same state": (0.95, {}),
    "equal work": (1.0, {"temperature_c": 67, "clock_mhz": 1485}),
    "lower utilisation": (0.95, {"utilization": 0.3}),
    "a clock that drops for want of work": (0.9, {"utilization": 0.3, "clock_mhz": 900}),
    "hotter from harder work": (1.05, {"temperature_c": 80}, {}, RUN_SEC, 0.7),
    "cooler from lighter work": (0.95, {"temperature_c": 55}, {}, RUN_SEC, 1.3),
    "a saving in spite of heat": (0.95, {"temperature_c": 80}),
    "a cold start of a long run": (0.96, {"start_temperature_c": 30}, {}, 3600),
    "a cap that both meet": (0.95, CAPPED | {"clock_mhz": 1200}, CAPPED),
    "a cap that fuller use meets": (0.7, CAPPED | {"clock_mhz": 1100}, {"utilization": 0.35}),
    "a cap that lighter work leaves": (0.9, {}, CAPPED | {"clock_mhz": 1200}, RUN_SEC, 1.1),
    "a saving far beyond the throttling": (0.6, {"temperature_c": 55}, TOO_HOT),
    "turns": (1.1, TOO_HOT, {}, RUN_SEC, None, True),
    "a card that tells nothing": (0.95, dict.fromkeys(USUAL)),
}


@pytest.mark.parametrize("case", EXPLAINED)
def test_no_verdict_that_the_card_could_explain(case):
    found = judged(*EXPLAINED[case])
    assert (found.verdict, found.reason) == ("cannot tell", Confounder.GPU_STATE)
    assert found.more_seeds is None


@pytest.mark.parametrize("case", HONEST)
def test_what_the_variant_does_to_the_card_costs_no_verdict(case):
    factor = HONEST[case][0]
    right = "no difference" if factor == 1 else "saves" if factor < 1 else "costs"
    assert judged(*HONEST[case]).verdict == right


def thermal_study(random, power, time, room_c=0.0, with_state=True):
    """A card that heats with its power, and leaks 0.4% more a degree. `room_c` is for `b` alone."""
    study, degrees = [], 60.0
    for at, (name, seed) in enumerate(ALTERNATING):
        watts, seconds, room = (200 * power, 300 * time, room_c) if name == "b" else (200, 300, 0)
        steady = 25 + room + 0.18 * watts + random.normal(0, 1)
        mean = steady + (degrees - steady) * 60 / seconds * -math.expm1(-seconds / 60)
        joules = watts * seconds * math.exp(0.004 * (mean - 60) + random.normal(0, 0.005))
        state = USUAL | {"temperature_c": mean, "start_temperature_c": degrees}
        state |= {"clock_mhz": random.normal(1500, 15), "idle_watts": random.choice([12, 30, 30])}
        study.append(on_card(name, seed, at, joules, state if with_state else None, seconds))
        degrees = steady
    return comparisons(study)["b"].verdict


def verdicts(*args, studies=40, **settings):
    random = np.random.default_rng(0)
    return [thermal_study(random, *args, **settings) for _ in range(studies)]


def test_a_warm_room_passes_for_a_cost_only_without_the_state():
    assert verdicts(1, 1, room_c=15, with_state=False).count("costs") >= 30
    assert set(verdicts(1, 1, room_c=15)) == {"cannot tell"}


@pytest.mark.parametrize(("power", "time"), [(0.7, 1.35), (1.4, 0.6)])
def test_true_savings_are_found_as_often_with_the_state(power, time):
    without = verdicts(power, time, with_state=False).count("saves")
    assert verdicts(power, time).count("saves") >= without - 2 >= 30


def test_the_report_the_list_and_an_export_have_the_state(capsys):
    states = {
        "M0_baseline_fp32": USUAL | TOO_HOT,
        "M1_cache_only": USUAL | {"utilization": 0.2, "idle_watts": None},
    }
    study = [simulated.run(n, seed, gpu_state=states[n]) for n in states for seed in range(2)]
    store = simulated.save(study)
    report.main(["results"])
    page = Path("results/report/report.md").read_text("utf-8").replace("\\", "")
    assert "drawing power meanwhile. Utilisation: M1 cache (20%). Try a larger" in page
    assert "techniques.cache" not in page and "techniques.cuda_graph.enabled=true" in page
    assert "throttled (heat). Share of the time: M0 baseline (80%)." in page
    capsys.readouterr()
    runs.main(["results"])
    runs.main([str(store.folder(study[0].record))])
    shown = capsys.readouterr().out
    assert "Throttled" in shown and "1350 MHz" in shown and "80% of the time (heat 80%)" in shown
    export.main(["results", "--out", "dataset"])
    (lines,) = (path.read_text().splitlines() for path in Path("dataset").rglob("records.jsonl"))
    exported = [json.loads(line) for line in lines]
    kept = [GpuState(**entry.get("record", entry)["gpu_state"]) for entry in exported]
    assert len(kept) == 4 and all(GpuState(**state) in kept for state in states.values())


def test_a_waiting_card_is_told_of_the_techniques_that_are_off():
    simulated.save([simulated.run("M0_baseline_fp32", 0, gpu_state={"utilization": 0.2})])
    report.main(["results"])
    assert "techniques.cache.enabled=true" in Path("results/report/report.md").read_text("utf-8")
