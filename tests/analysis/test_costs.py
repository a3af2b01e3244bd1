"""Joules a sample, targets in loss, money, inferences and the footprint, by plain arithmetic."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import ModelCard

import e2am
from e2am.analysis import cohorts, footprint, study
from e2am.analysis.prices import Prices
from e2am.commands import export, report
from e2am.common.errors import UserError
from e2am.report import footprint as words
from e2am.report import formats, plots
from e2am.results.sharing import share
from e2am.results.store import Run, load
from tests.support import simulated
from tests.support.runs import rows, train
from tests.support.simulated import run

BASE, AMP, CACHE = "M0_baseline_fp32", "M2_amp_only", "M1_cache_only"


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    """They take most of a report's time."""
    monkeypatch.setattr(plots, "draw", lambda *_: None)


def reported(capsys, *arguments):
    capsys.readouterr()
    report.main([*arguments, "--json"])
    return json.loads(capsys.readouterr().out)


def usage(joules):
    return {"energy_j": joules, "time_sec": joules / 70}


def with_test(variant, training, test):
    runs = []
    for seed, size in enumerate((0.9, 1, 1.1)):
        phases = {"train": usage(training * size), "test": usage(test * size)}
        whole = (training + test) * size
        runs.append(run(variant, seed, whole, phases=phases, data={"test_images": 100}))
    return runs


def test_money_and_the_break_even(capsys):
    # An inference takes 2 J, 1 J and 1.5 J.
    arms = with_test(BASE, 7000, 200) + with_test(AMP, 9000, 100) + with_test(CACHE, 6000, 150)
    simulated.save(arms)
    flags = ["--price", "0.25", "--hourly", "3.6", "--inferences", "1e4"]
    base, cache, amp = reported(capsys, *flags)["sets"][0]["variants"]
    assert base["money"] == pytest.approx({"electricity": 0.0005, "machine": 7.2 / 70})
    assert [v["lifetime"]["energy_j"] for v in (base, cache, amp)] == pytest.approx(
        [27e3, 21e3, 19e3]
    )
    assert amp["lifetime"]["money"]["electricity"] == pytest.approx(19e3 / 3.6e6 * 0.25)
    assert amp["lifetime"]["money"]["machine"] == pytest.approx(19 / 70)
    crossing = {"cheaper": "above", "inferences": pytest.approx(2000), "is_clear": True}
    assert amp["lifetime"]["break_even"] == crossing
    assert cache["lifetime"]["break_even"] == crossing | {"cheaper": "always", "inferences": None}
    with Path("results/report/summary.csv").open() as file:
        assert float(list(csv.DictReader(file))[2]["break_even_inferences"]) == pytest.approx(2000)
    for name in ("report.md", "report.html", "report.tex"):
        text = Path("results/report", name).read_text("utf-8")
        assert "2,000" in text and "batched" in text and "0.0005" in text
    against_amp = reported(capsys, *flags, "--baseline", AMP)["sets"][0]["variants"][0]
    assert against_amp["lifetime"]["break_even"] == crossing | {"cheaper": "below"}

    report.main([])
    unasked = capsys.readouterr().out + Path("results/report/footprint.md").read_text("utf-8")
    assert "lectricity" not in unasked and "inference" not in unasked


def test_a_break_even_that_noise_decides_is_not_settled():
    runs = with_test(BASE, 7000, 200) + with_test(AMP, 5000, 201)
    runs[3].record.phases["test"], runs[4].record.phases["test"] = usage(170), usage(215)
    (found,) = study.analyse_all(cohorts.gather(runs))
    study.add_costs(found, Prices(), 10)
    assert not found.variants[1].lifetime.break_even.is_clear
    assert "not settled" in formats.markdown(formats.Report([found]))


@pytest.mark.parametrize("flag", ["--price", "--hourly", "--inferences", "--target"])
@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf", "$3", "0,3", ""])
def test_bad_values_are_refused_before_any_run_is_read(flag, value):
    with pytest.raises(UserError, match=f"{flag}: write"):
        report.main(["nowhere", f"{flag}={value}"])


def test_inferences_need_their_window():
    with e2am.Meter("cpu") as meter:
        pass
    with pytest.raises(UserError, match="no such window"):
        meter.save("mine", model="m", dataset="d", seed=0, inferences=3)
    row = meter.save("mine", model="m", dataset="d", seed=0)
    assert row["energy_per_sample_j"] is row["energy_per_token_j"] is None


@pytest.mark.parametrize(
    ("limit", "images"),
    [("train.epochs=2", 192), ("train.target_accuracy=0.01", 96), ("train.max_minutes=1e-9", 16)],
)
def test_the_trainer_counts_the_images_that_it_really_trained_on(limit, images):
    record = train(limit)
    (row,) = rows()
    assert int(row["trained_samples"]) == images
    assert float(row["energy_per_sample_j"]) == pytest.approx(record.totals.total_energy_j / images)


def test_a_small_cost_is_given_for_as_many_tokens_as_suit_the_unit():
    simulated.save([run(BASE, 0, 5, totals={"trained_tokens": 10**5})])
    report.main([])
    text = Path("results/report/report.md").read_text("utf-8")
    assert "Total per million tokens (J)" in text and "| 50.0 |" in text


def test_an_older_record_has_its_images_in_its_curve():
    record, curve = run(BASE, 0, 1000, epochs=2)
    runs = [Run(record, [curve[0] | {"images": 80}, curve[1] | {"images": 20}])]
    assert study.analyse_all(cohorts.gather(runs))[0].variants[0].energy_per_sample_j.mean == 10


@pytest.mark.parametrize("quality", ["loss", "perplexity"])
def test_the_energy_to_a_target_where_lower_is_better(quality, capsys):
    # The baseline's dip to 2 is not held, and one of its points has no validation.
    curves = {"baseline": [9, 2, 8, 2.9, None, 2.501], "quick": [2.8, 2.2, 2], "poor": [9, 8, 7]}
    runs = []
    for name, scores in curves.items():
        for seed in range(3):
            joules = [(100 + seed) * n for n in range(1, len(scores) + 1)]
            totals = {quality: scores[-1], "best_accuracy": None}
            record, _ = run(name, seed, joules[-1], engine=None, totals=totals)
            pairs = zip(scores, joules, strict=True)
            runs.append(
                Run(record, [{f"val_{quality}": s, "cumulative_energy_j": j} for s, j in pairs])
            )
    simulated.save(runs)
    with pytest.raises(UserError, match="not a percentage"):
        report.main(["--target", "75%"])
    (found,) = reported(capsys, "--target", "3")["sets"]
    reached = {v["name"]: (v["energy_to_target_j"] or {}).get("mean") for v in found["variants"]}
    assert reached == {"baseline": 404, "quick": 101, "poor": None}
    assert (found["target"], found["target_accuracy"]) == (3, None)
    assert (
        f"quick is the cheapest way to a validation {quality} of 3, for 101 J."
        in found["conclusion"]
    )
    assert reported(capsys)["sets"][0]["target"] == 2.51


def test_the_footprint_has_every_kind_of_run_once(capsys):
    cut = {"resumed_from_epoch": 1, "lost": usage(60), "restart": usage(4)}
    simulated.save(
        [
            run(BASE, 0, 1, config_key="a", interruptions=[cut], second_test=usage(128)),
            run(BASE, 0, 2, config_key="a", started_at="2026-01-02T00:00:00+00:00"),
            run(BASE, 0, 4, control=True),
            run(AMP, 0, 8, searches=[{"name": "s", "objective": "val_error"}]),
            run(AMP, 1, 16, status="diverged"),
            run("/home/someone/x", 2, 32, status="failed", error="no /home/someone/data"),
            run(AMP, 3, 256, status="interrupted"),
            run(AMP, 4, None, status="running"),
            run(CACHE, 0, 1000, inherited=usage(488)),
        ]
    )
    found = reported(capsys, "--price", "3.6")["footprint"]
    assert {name: part["energy_j"] for name, part in found["by_purpose"].items()} == {
        **{"completed": 513, "repeat": 2, "control": 4, "search_trial": 8, "diverged": 16},
        **{"failed": 32, "unfinished": 256, "lost_work": 64, "second_test": 128},
    }
    total = found["total"]
    assert (total["runs"], total["energy_j"], total["unread_runs"]) == (9, 1023, 1)
    assert total["money"] == {"electricity": pytest.approx(0.001023), "machine": None}
    card = ModelCard.load("results/report/footprint.md")
    block = card.data.to_dict()["co2_eq_emissions"]
    assert block["emissions"] == pytest.approx(1023 / 3.6e6 * 475, rel=1e-5)
    assert (block["hardware_used"], block["training_type"]) == ("Simulated GPU", "pre-training")
    assert "at least" in card.text and "someone" not in str(card)

    export.main(["results", "--out", "dataset"])
    found = reported(capsys, "dataset")["footprint"]
    assert found["total"]["energy_j"] == 1023 - 32 - 256
    assert any("dataset lacks" in text for text in found["not_counted"])


def test_the_footprints_rows_sum_to_its_total():
    random = np.random.default_rng(0)
    statuses = ["completed", "failed", "interrupted", "diverged"]
    joules, extras = random.uniform(1, 1e6, (2, 60))
    runs = [
        run(
            BASE, n % 5, j, status=random.choice(statuses), control=n % 7 == 0, second_test=usage(e)
        )
        for n, (j, e) in enumerate(zip(joules, extras, strict=True))
    ]
    found = footprint.add_up(runs)
    assert found.total.energy_j == pytest.approx(joules.sum() + extras.sum())
    for name in ("energy_j", "time_sec", "co2_kg"):
        parts = [getattr(part, name) for part in found.by_purpose.values()]
        assert sum(parts) == pytest.approx(getattr(found.total, name))


def test_nothing_measured_is_no_zero():
    found = footprint.add_up([run(BASE, 0, None)], Prices(per_kwh=1))
    assert found.total.energy_j is found.total.money.electricity is None
    assert words.co2_eq_emissions(found) is None


def test_the_footprint_of_codecarbons_file(capsys):
    lines = ["project_name,duration,emissions,energy_consumed", "a,1800,0.5,1", "b,5400,0.25,2"]
    Path("emissions.csv").write_text("\n".join(lines))
    found = reported(capsys, "emissions.csv", "--price=2", "--hourly=5", "--inferences=9")
    assert found["footprint"]["total"]["money"] == pytest.approx({"electricity": 6, "machine": 10})
    assert any("No cost of inference" in note for note in found["sets"][0]["notes"])
    card = ModelCard.load("emissions-report/footprint.md")
    assert card.data.co2_eq_emissions["emissions"] == 750
    assert "do not say which runs failed" in card.text


def test_a_break_even_beside_other_load_is_not_settled():
    runs = with_test(BASE, 7000, 200) + with_test(AMP, 9000, 100)
    for record, _ in runs:
        record.totals.other_load_cores = 8.0 if record.variant_name == AMP else 0.0
    (found,) = study.analyse_all(cohorts.gather(runs))
    study.add_costs(found, Prices(), 10)
    assert not found.variants[1].lifetime.break_even.is_clear


def test_a_model_card_says_that_some_runs_had_no_place():
    runs = [run(BASE, seed, 100, totals={"total_co2_kg": 1.0}) for seed in range(2)]
    runs[0].record.energy.country = "FRA"
    card = words.co2_eq_emissions(footprint.add_up(runs, Prices()))
    assert card["geographical_location"] == "FRA; unstated"


def test_a_windows_name_may_have_signs():
    with e2am.Meter("cpu") as meter, meter.window("fwd+bwd (cached)"), meter.window(3):
        sum(range(10**5))
    meter.save("v", model="m", dataset="d", seed=0)
    assert {"fwd+bwd (cached)", "3"} == set(share(load(["results"])[0])[0].record.phases)
