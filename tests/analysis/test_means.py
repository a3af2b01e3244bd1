"""Means agree with the changes beside them, and no sentence claims more than its interval."""

import csv
import json
from pathlib import Path

import pytest

from e2am.analysis import cohorts, study
from e2am.commands import report
from e2am.report import caveats, conclusion
from e2am.results.store import Store
from tests.support import simulated
from tests.support.drifting import run
from tests.support.runs import ROOT


def seeds(name, chosen, factor=1.0, gain=0.0, **fields):
    """Later seeds are much dearer, and much more accurate."""
    return [
        run(
            name,
            seed,
            factor * 100 * (1 + seed),
            0,
            turn_group=f"g{seed}",
            totals={"best_accuracy": 0.1 * (1 + seed) + gain},
            **fields,
        )
        for seed in chosen
    ]


def analysed(runs, **options):
    (found,) = study.analyse_all(cohorts.gather(runs, **options))
    return found


@pytest.mark.parametrize(
    ("of_baseline", "of_a", "of_b"), [(3, 5, 3), (5, 3, 3), (5, 5, 3), (3, 3, 3)]
)
def test_means_differ_by_the_change_whichever_seeds_each_has(of_baseline, of_a, of_b):
    runs = seeds("baseline", range(of_baseline))
    runs += seeds("a", range(of_a), 0.5, -0.02) + seeds("b", range(of_b), 1.2, 0.03)
    found = analysed(runs)
    a, b, baseline = found.variants
    for variant in (a, b):
        ours, theirs, change = variant.as_published, baseline.as_published, variant.vs_baseline
        assert ours["total_energy_j"] / theirs["total_energy_j"] - 1 == pytest.approx(
            change.energy.change
        )
        assert ours["best_accuracy"] - theirs["best_accuracy"] == pytest.approx(
            change.accuracy.change
        )
        assert variant.judged_energy_j.mean == pytest.approx(ours["total_energy_j"])
    notes = caveats.notes(found, found)
    assert any("The means of" in note for note in notes) == (of_baseline + of_a + of_b > 9)


def test_one_configuration_has_one_energy_in_the_committed_ablation():
    report.main([str(ROOT / "results/ablation"), "--out", "."])
    with Path("ablation.csv").open(encoding="utf-8") as file:
        joules = {r["variant_name"][:2]: float(r["total_energy_j"]) for r in csv.DictReader(file)}
    for twins in (("M0", "C0"), ("M1", "C1"), ("M7", "C6")):
        assert joules[twins[0]] == pytest.approx(joules[twins[1]], rel=0.007)
    assert "adjusted through the controls" in Path("report.md").read_text("utf-8")
    records = Store(ROOT / "results/ablation").records()
    measured = [r.totals.total_energy_j for r in records if r.variant_name == "C0_baseline"]
    assert sum(measured) / 3 == pytest.approx(1005, abs=1)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ((-0.12, 0.04, -0.025), "; accuracy is not settled (-23.5 to +16.5 points)"),
        ((-0.002, 0.001, 0.002), "with accuracy within a point"),
        ((0, 0, 0), "at the same accuracy"),
    ],
)
def test_a_wide_interval_leaves_accuracy_unsettled(changes, words):
    cheap = [r for seed, gain in enumerate(changes) for r in seeds("a", [seed], 0.5, gain)]
    (sentence, *_), _ = conclusion.sentences(analysed(seeds("baseline", range(3)) + cheap))
    assert words in sentence and "no clear change" not in sentence


def test_joules_compare_whatever_the_carbon_intensity(capsys):
    french = {"source": "cpu:rapl", "carbon_intensity_g_per_kwh": 56, "country": "FRA"}
    runs = seeds("baseline", range(3)) + seeds("a", range(3), 0.5, energy=french)
    for record, _ in runs:
        kwh = record.totals.total_energy_j / 3.6e6
        record.totals.total_co2_kg = kwh * record.energy.carbon_intensity_g_per_kwh / 1000
    simulated.save(runs)
    for flags, co2_ratio in (([], 0.5), (["--by", "energy.country"], 0.5 * 56 / 475)):
        report.main(["--json", *flags])
        (found,) = json.loads(capsys.readouterr().out)["sets"]
        a, baseline = found["variants"]
        assert a["vs_baseline"]["verdict"] == "saves"
        co2 = [variant["figures"]["total_co2_kg"]["mean"] for variant in (a, baseline)]
        assert co2[0] / co2[1] == pytest.approx(co2_ratio)
        assert ("all CO2 is stated at 475" in " ".join(found["notes"])) == (not flags)
