"""What verdicts rest on, when some of the energy is only estimated."""

import numpy as np
import pytest

from e2am.analysis import cohorts, study
from e2am.analysis.comparison import Verdict
from e2am.report import caveats, tables, wording
from tests.support import drifting, simulated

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
    columns = {column for table in tables.for_study(result) for column in table.columns}
    assert {"Measured (J)", "Estimated (J)", "GPU energy change (%)"} < columns


def test_a_meters_warning_reaches_the_report():
    runs = [on_a_gpu("a", n, 9, 9, warnings=[f"the counter failed ({n} W)"]) for n in range(2)]
    (result,) = study.analyse_all(cohorts.gather(runs))
    assert "The meter warned (the counter failed) in: a (2 runs)." in caveats.notes(result, result)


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
    assert first.variants[0].runs == 2
    assert "at 140 W a CPU thread" in caveats.notes(second, first)[0]


def estimated(variant, seed, cpu_sec, ram_joules, gpu_joules=None, **fields):
    """Of two epochs. The first takes a quarter of the CPU time, and half of everything else."""
    cpu_sec *= 1 + seed / 1000 * len(variant)
    totals = {"cpu_time_sec": cpu_sec, "cpu_energy_j": 4 * cpu_sec, "ram_energy_j": ram_joules}
    totals |= {"gpu_energy_j": gpu_joules, "total_time_sec": 10}
    source = MIXED if gpu_joules else {"source": "cpu:estimated+ram:estimated"}
    rest = ram_joules + (gpu_joules or 0)
    fields = {"energy": source, "totals": totals, **fields}
    made = drifting.run(variant, seed, 4 * cpu_sec + rest, 0, **fields)
    for cpu_share, share in ((0.25, 0.5), (1, 1)):
        so_far = {"cumulative_cpu_time_sec": cpu_share * cpu_sec, "cumulative_time_sec": share * 10}
        so_far["cumulative_energy_j"] = 4 * cpu_share * cpu_sec + share * rest
        made.epochs.append({"val_accuracy": 0.8, **so_far})
    return made


def test_without_a_counter_everything_rests_on_cpu_time():
    costs = {"baseline": (100, 600), "small": (57, 230), "thin": (100, 1)}
    runs = [estimated(name, seed, *costs[name]) for name in costs for seed in range(3)]
    (result,) = study.analyse_all(cohorts.gather(runs))
    _, small, thin = result.variants
    assert small.vs_baseline.energy.change == pytest.approx(-0.43, abs=0.005)
    assert thin.vs_baseline.verdict is Verdict.NO_DIFFERENCE
    assert (result.cheapest, thin.cheaper_to_target) == ("small", False)
    assert small.energy_to_target_j.mean == small.curve[0][0] == pytest.approx(57, rel=0.01)
    answer = tables.for_study(result)[0]
    assert answer.columns[2] == "Energy (J)" and answer.rows[1][2].startswith("229")


def test_the_energy_to_a_target_is_the_counters_too():
    runs = [estimated("a", seed, 100, 600, gpu_joules=1000) for seed in range(2)]
    (result,) = study.analyse_all(cohorts.gather(runs))
    assert result.variants[0].energy_to_target_j.mean == pytest.approx(500)


@pytest.mark.parametrize("gpu", ["", "gpu:unavailable+"], ids=["left out", "unavailable"])
def test_no_verdict_rests_on_a_total_that_lacks_a_gpu(gpu):
    fields = {"hardware": {"device": "cuda", "gpu": "A100"}, "energy": {"source": f"{gpu}cpu:rapl"}}
    costs = {"baseline": 100, "moved": 35}
    runs = [estimated(name, seed, costs[name], 0, **fields) for name in costs for seed in range(3)]
    (result,) = study.analyse_all(cohorts.gather(runs))
    moved = result.variants[1].vs_baseline
    assert moved.verdict is Verdict.CANNOT_TELL
    assert wording.reason(result, moved) == "a GPU was used and not metered"
    assert moved.energy is None and result.cheapest is None


def test_machines_whose_meters_cover_different_parts_are_not_compared():
    with_rapl = {"energy": {"source": "gpu:nvml_counter+cpu:rapl+ram:estimated"}}
    runs = [
        estimated("a", seed, 100, 50, 500, hardware={"gpu": name}, **fields)
        for name, fields in (("one", {}), ("other", with_rapl))
        for seed in range(3)
    ]
    (result,) = study.analyse_all(cohorts.gather(runs, by=("hardware",)))
    (compared,) = (variant.vs_baseline for variant in result.variants if variant.vs_baseline)
    assert wording.reason(result, compared) == "their meters cover different parts"
    assert compared.energy is None
