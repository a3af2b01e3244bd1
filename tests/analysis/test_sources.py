"""What verdicts rest on, when some of the energy is only estimated."""

import numpy as np
import pytest

from e2am.analysis import cohorts, study, tables
from e2am.analysis.comparison import Verdict
from tests.support import simulated

MIXED = {"source": "gpu:nvml_counter+cpu:estimated+ram:estimated"}


def on_a_gpu(variant, seed, gpu_joules, host_joules, **energy):
    gpu_joules *= np.random.default_rng([seed, len(variant)]).normal(1, 0.002)
    totals = {"gpu_energy_j": gpu_joules}
    return simulated.run(
        variant, seed, gpu_joules + host_joules, totals=totals, energy=MIXED | energy
    )


def test_a_saving_that_is_only_guessed_is_no_verdict():
    costs = {
        "M0_baseline_fp32": (1000, 500),
        "M1_cache_only": (1000, 100),
        "M2_amp_only": (600, 500),
    }
    runs = [on_a_gpu(name, seed, *costs[name]) for name in costs for seed in range(4)]
    (result,) = study.analyse_all(cohorts.gather(runs))
    _, cache, amp = result.variants
    assert cache.vs_baseline.verdict is Verdict.NO_DIFFERENCE
    assert amp.vs_baseline.energy.change == pytest.approx(-0.4, abs=0.01)
    assert cache.estimated_energy_j.mean == pytest.approx(100)
    columns = {column for table in tables.of(result) for column in table.columns}
    assert {"Measured (J)", "Estimated (J)", "GPU energy change (%)"} < columns


def test_a_meters_warning_reaches_the_report():
    runs = [on_a_gpu("a", n, 9, 9, warnings=[f"the counter failed ({n} W)"]) for n in range(2)]
    (result,) = study.analyse_all(cohorts.gather(runs))
    assert "The meter warned (the counter failed) in: a (2 runs)." in result.notes


def test_a_run_whose_counter_gave_way_stays_with_the_others():
    fell_back = {"source": MIXED["source"].replace("counter", "sampled")}
    runs = [
        on_a_gpu("a", 0, 9, 9),
        on_a_gpu("a", 1, 9, 9, first_source=MIXED["source"], **fell_back),
    ]
    assert len(cohorts.gather(runs)) == 1


def test_estimates_at_different_watts_are_never_pooled():
    def estimated(seed, watts):
        totals = {"cpu_energy_j": watts * (seed + 0.7), "cpu_time_sec": seed + 0.7}
        return simulated.run("a", seed, totals=totals, energy={"source": "cpu:estimated"})

    runs = [estimated(0, 2.1875), estimated(1, 2.1875), estimated(2, 140)]
    first, second = study.analyse_all(cohorts.gather(runs))
    assert first.variants[0].runs == 2 and "at 140 W a CPU thread" in second.notes[0]
