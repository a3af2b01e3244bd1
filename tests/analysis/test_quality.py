"""Verdicts where the quality is a loss or a perplexity."""

import pytest

import e2am
from e2am.analysis import cohorts, study
from e2am.common.errors import UserError
from e2am.report import caveats, formats
from e2am.results import store
from tests.support.runs import rows

NAMES = {"model": "m", "dataset": "d"}


def analysed(quality, by_variant, seeded=True):
    """`by_variant` gives each one's joules and quality. Seeds move both a little."""
    for variant in by_variant:
        for seed in range(3):
            with e2am.Meter("cpu") as meter:
                pass
            score = by_variant[variant][1] + 0.01 * seed + 0.001 * seed * len(variant)
            meter.save(variant, seed=seed, **NAMES, **{quality: score})
    runs, _ = store.load(["results"])
    for record, _ in runs:
        wobble = 1 + 0.001 * record.seed * len(record.variant_name)
        record.totals.total_energy_j = by_variant[record.variant_name][0] * wobble
        record.totals.cpu_energy_j = None
        record.seed = record.seed if seeded else None
    (found,) = study.analyse_all(cohorts.gather(runs))
    return found


@pytest.mark.parametrize("quality", ["loss", "perplexity"])
def test_lower_is_better(quality, capsys):
    found = analysed(quality, {"baseline": (100, 3), "lower": (60, 2), "higher": (50, 4)})
    assert found.quality.name == quality
    verdicts = {v.name: v.vs_baseline.verdict for v in found.variants if v.vs_baseline}
    assert verdicts == {"lower": "saves", "higher": "saves but is less accurate"}
    formats.print_report(formats.Report([found], notes=[]))
    assert f"with a higher {quality}" in " ".join(capsys.readouterr().out.split())


def test_unseeded_runs_are_repeats_of_their_own():
    found = analysed("loss", {"baseline": (100, 3), "other": (60, 3)}, seeded=False)
    assert found.variants[1].vs_baseline.seeds == 3
    assert "without a seed" in " ".join(caveats.notes(found, found))


def test_the_published_columns_can_be_filled():
    figures = {
        "final_accuracy": 0.8,
        "final_f1_score": 0.75,
        "num_parameters": 1000,
        "nonzero_parameters": 900,
        "flops_or_macs": 5000,
        "model_size_mb": 0.5,
    }
    with e2am.Meter("cpu") as meter:
        pass
    with pytest.raises(UserError, match="final_f1_score should be from 0 to 1"):
        meter.save("v", seed=0, final_f1_score=75, **NAMES)
    meter.save("v", seed=0, **NAMES, **figures)
    assert {name: float(rows()[0][name]) for name in figures} == figures
    meter.save("v", seed=0, loss=float("inf"), **NAMES)
    assert rows() == []
