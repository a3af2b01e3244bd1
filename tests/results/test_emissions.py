import csv
from dataclasses import fields, replace
from pathlib import Path

import pandas as pd
import pytest
from codecarbon.output_methods.emissions_data import EmissionsData
from codecarbon.output_methods.file import FileOutput

from e2am.results import emissions
from e2am.results.store import Store
from tests.support import simulated
from tests.support.runs import train

THEIRS = EmissionsData(**{field.name: "" for field in fields(EmissionsData)})


def test_the_columns_are_codecarbons_and_the_figures_the_tables():
    train("energy.pue=1.5", "energy.country=fra")
    ours, table = (pd.read_csv(f"results/{name}.csv").iloc[0] for name in ("emissions", "results"))
    assert list(ours.index) == [field.name for field in fields(EmissionsData)]
    same = {"duration": "total_time_sec", "emissions": "total_co2_kg", "run_id": "run_id"}
    same |= {"energy_consumed": "total_energy_kwh", "project_name": "variant_name"}
    assert [ours[name] for name in same] == [table[name] for name in same.values()]
    assert ours.cpu_energy + ours.ram_energy == pytest.approx(ours.energy_consumed)
    assert ours.cpu_power * ours.duration == pytest.approx(1.5 * table.cpu_energy_j)
    assert pd.isna(ours.gpu_energy) and (ours.gpu_count, ours.country_iso_code) == (0, "FRA")
    assert (ours.country_name, ours.on_cloud) == ("France", "N")


def test_a_row_that_codecarbon_adds_is_kept_as_it_was():
    store = simulated.save([simulated.run("=x", 0)])
    FileOutput("emissions.csv", "results").out(replace(THEIRS, run_id="own", longitude=-95.8), None)
    simulated.save([simulated.run("y", 0)])
    store.rebuild_table()
    with Path("results/emissions.csv").open() as file:
        rows = [(row["project_name"], row["longitude"]) for row in csv.DictReader(file)]
    assert sorted(rows) == [("", "-95.8"), ("'=x", ""), ("y", "")]


HEADING = ",".join(emissions.COLUMNS).encode()


@pytest.mark.parametrize(
    "content",
    [b"timestamp,emissions\n1,2\n", b"\xff\xfe\x00"]
    + [HEADING + b"\n" + b"1," * cells + b"1\n" for cells in (30, 40)],
    ids=["other", "binary", "short row", "long row"],
)
def test_someone_elses_file_is_left_alone(content, caplog):
    Path("results").mkdir()
    Path("results", emissions.FILE).write_bytes(content)
    simulated.save([simulated.run("x", 0)])
    assert Path("results", emissions.FILE).read_bytes() == content
    assert "left as it is" in caplog.text


def test_a_table_that_a_spreadsheet_holds_open_fails_no_run(monkeypatch, caplog):
    simulated.save([simulated.run("x", 0)])

    def refuse(source, target):
        raise PermissionError(13, "in use", str(source), None, str(target))

    monkeypatch.setattr(Path, "replace", refuse)
    Store("results").rebuild_table()
    assert "results.csv. Close it" in caplog.text
