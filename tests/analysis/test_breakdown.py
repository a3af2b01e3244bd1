"""Energy by phase and window: the parts add up to the wholes that the verdicts are about."""

import json
import time

import numpy as np
import pytest

import e2am
from e2am.analysis import cohorts, study
from e2am.commands import report
from e2am.report import phases, tables
from e2am.results import sharing
from e2am.results.store import Run, Store
from tests.support.simulated import run

BASE, AMP, CACHE = "M0_baseline_fp32", "M2_amp_only", "M1_cache_only"
ENERGY = {"source": "gpu:nvml_counter+cpu:estimated", "pue": 1.5}


def phased(variant, seed, on_gpu, **fields):
    """Only the GPU is judged, and the CPU's estimate of 70 J a phase must not leak in."""
    phases = {
        name: {"gpu_energy_j": joules, "cpu_energy_j": 70, "energy_j": 1.5 * (joules + 70)}
        for name, joules in on_gpu.items()
    }
    whole = sum(phase["energy_j"] for phase in phases.values())
    totals = {"gpu_energy_j": sum(on_gpu.values()), "cpu_energy_j": 70 * len(phases)}
    return run(variant, seed, whole, phases=phases, totals=totals, energy=ENERGY, **fields)


def analysed(runs):
    (found,) = study.analyse_all(cohorts.gather(runs))
    return found


def test_a_saving_is_traced_to_its_phases():
    runs = []
    for seed, size in enumerate((1, 2, 3)):
        runs.append(phased(BASE, seed, {"train": 800 * size, "test": 200 * size}))
        runs.append(
            phased(AMP, seed, {"prepare": 50 * size, "train": 500 * size, "test": 200 * size})
        )
    found = analysed(runs)
    parts = {p.name: (p.energy_j, p.contribution) for p in found.variants[1].breakdown.parts}
    expected = {"prepare": (150, 0.05), "train": (1500, -0.3), "test": (600, 0)}
    assert parts == {name: pytest.approx(pair) for name, pair in expected.items()}
    (table,) = (table for table in tables.for_study(found) if table.name.endswith("changes"))
    assert table.rows == [[AMP, "+5.0", "-30.0", "+0.0", "-25.0"]]
    sentence = f"The -25.0% of {AMP} is, in points, -30.0 in train and +5.0 in prepare."
    assert phases.origins(found) == [sentence]


@pytest.mark.parametrize("number", range(12))
def test_parts_sum_to_wholes_with_controls_repeats_and_missing_seeds(number):
    random = np.random.default_rng(number)

    def some(variant, seed, **fields):
        names = ["train", *random.choice(["prepare", "validate", "test"], 2, replace=False)]
        return phased(variant, seed, {str(n): random.uniform(1, 900) for n in names}, **fields)

    runs = []
    for seed in range(4):
        runs += [some(name, seed, turn_group=f"a{seed}") for name in (BASE, CACHE)]
        for group in range(random.integers(0 if seed else 1, 3)):
            runs.append(some(AMP, seed, turn_group=f"b{seed}{group}"))
            runs.append(some(BASE, seed, turn_group=f"b{seed}{group}", control=True))
    # Against the cache, AMP's runs are linked through the baseline's.
    (found,) = study.analyse_all(cohorts.gather(runs), baseline=(BASE, CACHE)[number % 2])
    assert sum(variant.vs_baseline is not None for variant in found.variants) == 2
    for variant in found.variants:
        parts = variant.breakdown.parts
        assert sum(p.energy_j for p in parts) == pytest.approx(variant.judged_energy_j.mean)
        if compared := variant.vs_baseline:
            assert sum(p.contribution for p in parts) == pytest.approx(compared.energy.change)


def test_a_run_without_phases_leaves_its_variant_without_a_breakdown():
    runs = [phased(name, seed, {"train": 9.0}) for name in (BASE, AMP) for seed in (0, 1)]
    runs[0].record.phases = {}
    baseline, other = analysed(runs).variants
    assert baseline.breakdown is None
    assert [(part.name, part.contribution) for part in other.breakdown.parts] == [("train", None)]


def work():
    until = time.process_time() + 0.03
    while time.process_time() < until:
        pass


def metered(secret="/home/someone/data"):
    with e2am.Meter("cpu") as meter:
        with meter.window("train"), meter.window("step"), meter.window("train"):
            work()
        first, second = meter.window("load"), meter.window("crossing")
        first.__enter__(), second.__enter__(), work()
        first.__exit__(None, None, None), work(), second.__exit__(None, None, None)
        with meter.window(secret):
            work()
        with meter.window("inference"):
            work()
        work()
    return meter


def test_windows_that_nest_or_cross_are_never_summed_and_private_names_are_withheld(capsys):
    meter = metered()
    counts = {"trained_samples": 40, "trained_tokens": 1000, "inferences": 5}
    row = meter.save("mine", model="m", dataset="d", seed=0, **counts)
    assert row["energy_per_token_j"] == pytest.approx(meter.read().energy_j / 1000)
    report.main(["--json", "--inferences", "100"])
    text = capsys.readouterr().out
    (variant,) = json.loads(text)["sets"][0]["variants"]
    parts = {part["name"]: part["energy_j"] for part in variant["breakdown"]["parts"]}
    assert [name and name[:9] for name in parts] == [
        "train",
        "load",
        "withheld-",
        "inference",
        None,
    ]
    assert set(variant["breakdown"]["nested_energy_j"]) == {"step", "crossing"}
    assert sum(parts.values()) == pytest.approx(variant["judged_energy_j"]["mean"])
    assert parts[None] > 0 and "someone" not in text
    assert variant["energy_per_sample_j"]["mean"] == pytest.approx(meter.read().energy_j / 40)
    assert variant["lifetime"]["inference_j"] == pytest.approx(parts["inference"] / 5)

    # An older record does not say which of its windows were nested.
    (record,) = Store("results").records()
    record.nested_windows = {}
    (older,) = analysed([Run(record, [])]).variants
    assert [part.name for part in older.breakdown.parts] == [None]
    assert len(older.breakdown.nested_energy_j) == 6


def test_a_window_named_after_its_user_is_withheld(monkeypatch):
    monkeypatch.setenv("LOGNAME", "ingrid")
    found = run("mine", 0, engine=None, phases={"ingrid run": {}, "load": {}})
    found.record.nested_windows = {"ingrid run": False, "load": True}
    ((record, _),) = sharing.share([found])
    assert "ingrid" not in record.model_dump_json()
    assert record.phases.keys() == record.nested_windows.keys() > {"load"}
