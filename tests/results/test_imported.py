"""Reports from CodeCarbon's own files."""

import csv
import json
import math
import random
from itertools import chain, zip_longest
from pathlib import Path

import pytest
from scipy import stats

from e2am.commands.report import main
from e2am.common.errors import UserError
from e2am.results import imported
from tests.support.processes import python

TRACKED = """
from codecarbon import OfflineEmissionsTracker
from codecarbon.output import OutputMethod
for name in ("before", "after"):
    tracker = OfflineEmissionsTracker(
        project_name=name, country_iso_code="FRA", output_methods=[OutputMethod.CSV],
        emissions_endpoint=None, electricitymaps_api_token="", use_national_grid_eso_api=False,
        allow_multiple_runs=True, force_cpu_power=50, log_level="error",
    )
    tracker.start()
    tracker.flush()
    sum(range(10**7))
    tracker.stop()
    print(tracker.final_emissions_data.energy_consumed, tracker.final_emissions_data.emissions)
"""


def write(kwh_by_name, path="emissions.csv", alternating=False):
    by_name = [[f"{name},10,{kwh!r}" for kwh in values] for name, values in kwh_by_name.items()]
    lines = list(filter(None, chain(*(zip_longest(*by_name) if alternating else by_name))))
    Path(path).write_text("\n".join(["project_name,duration,energy_consumed", *lines]))
    return Path(path)


@pytest.mark.slow
def test_the_real_trackers_file_gives_its_last_readings():
    result = python("-c", TRACKED)
    assert result.returncode == 0, result.stderr
    with Path("emissions.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 4
    runs, (note,) = imported.load([Path("emissions.csv")])
    assert [run.record.variant_name for run in runs] == ["before", "after"]
    read = [(r.totals.total_energy_j / 3.6e6, r.totals.total_co2_kg) for r, _ in runs]
    assert [*read[0], *read[1]] == pytest.approx(list(map(float, result.stdout.split())))
    assert "2 rows" in note


def test_intervals_are_welchs_and_the_report_says_that_they_are_unpaired(capsys):
    draw = random.Random(0)
    plans = {"first": (1, 0.01, 4), "cheap": (0.7, 0.05, 3), "unclear": (1.01, 0.1, 4)}
    kwh = {
        name: [mean * math.exp(draw.gauss(0, sd)) for _ in range(count)]
        for name, (mean, sd, count) in plans.items()
    }
    main([str(write(kwh, alternating=True)), "--json"])
    (study,) = json.loads(capsys.readouterr().out)["sets"]
    assert study["paired"] is False and "unpaired" in study["notes"][0]
    compared = {variant["name"]: variant["vs_baseline"] for variant in study["variants"][1:]}
    assert [pair["verdict"] for pair in compared.values()] == ["saves", "cannot tell"]
    for name, pair in compared.items():
        logs = ([math.log(value) for value in kwh[key]] for key in (name, "first"))
        interval = stats.ttest_ind(*logs, equal_var=False).confidence_interval()
        assert [pair["energy"]["low"], pair["energy"]["high"]] == pytest.approx(
            [math.expm1(edge) for edge in interval]
        )


@pytest.mark.parametrize(("minutes", "verdict"), [("012345", "cannot tell"), ("024135", "saves")])
def test_times_tell_whether_rows_alternated_and_the_guess_at_ram_is_not_judged(
    minutes, verdict, capsys
):
    lines = ["timestamp,project_name,duration,cpu_energy,gpu_energy,ram_energy,energy_consumed"]
    for number, minute in enumerate(minutes):
        name, cpu = ("old", 1 + number / 1e4) if number < 3 else ("new", 0.91)
        lines.append(f"2026-01-01T00:0{minute}:00,{name},50,{cpu},0,2,{cpu + 2}")
    Path("emissions.csv").write_text("\n".join(lines))
    main(["emissions.csv", "--json"])
    compared = json.loads(capsys.readouterr().out)["sets"][0]["variants"][1]["vs_baseline"]
    assert compared["verdict"] == verdict
    assert compared["energy"]["change"] == pytest.approx(-0.09, abs=0.001)


def test_rows_added_to_one_variant_alone_get_an_allowance(capsys):
    kwh = {"old": [1, 1.001, 0.999], "new": [1, 0.999, 1.001, *[0.91] * 5]}
    main([str(write(kwh, alternating=True)), "--json"])
    compared = json.loads(capsys.readouterr().out)["sets"][0]["variants"][1]["vs_baseline"]
    assert (compared["verdict"], compared["drift_allowance"]) == ("cannot tell", 0.1)


def test_a_spreadsheets_copy_reads_alike():
    clean = write({"café": [0.5, 0.25], "b": [1.5]})
    saved = clean.read_text().replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    Path("saved.csv").write_bytes(saved.encode("utf-16"))
    for path in (clean, Path("saved.csv")):
        read = [(r.variant_name, r.totals.total_energy_kwh) for r, _ in imported.load([path])[0]]
        assert read == [("café", 0.5), ("café", 0.25), ("b", 1.5)]


def test_a_row_of_totals_is_no_run():
    runs, (note,) = imported.load([write({"a": [1, 2], "": [3]})])
    assert len(runs) == 2 and "1 row with no project_name" in note


def test_files_name_the_variants_where_projects_do_not():
    files = [write({"codecarbon": [1, 2]}, name) for name in ("a.csv", "b.csv")]
    assert [r.variant_name for r, _ in imported.load(files)[0]] == ["a.csv"] * 2 + ["b.csv"] * 2


@pytest.mark.parametrize(
    ("kwh", "message"),
    [
        ({"a": ["lots"]}, "line 2: energy_consumed"),
        ({"a": [-1]}, "not an amount"),
        ({"a": [0]}, "no row .* has any energy"),
        ({f"run {n}": [1] for n in range(201)}, "201 different names"),
    ],
)
def test_faults_are_named(kwh, message):
    with pytest.raises(UserError, match=message):
        imported.load([write(kwh)])
