"""CodeCarbon's files as its versions wrote them, in the report and in the audit."""

import csv
import uuid
from dataclasses import fields, replace
from pathlib import Path

import pandas as pd
import pytest
from codecarbon.output_methods.emissions_data import EmissionsData
from codecarbon.output_methods.file import FileOutput

from e2am.audit import audit, grid, rows
from e2am.common.errors import UserError
from e2am.results import imported

FILE = Path("emissions.csv")
READING = replace(
    EmissionsData(**{field.name: 1.0 for field in fields(EmissionsData)}),
    **{"timestamp": "2026-01-01T10:00:00", "tracking_mode": "machine", "experiment_id": "e"},
    **{"longitude": None, "latitude": None},
)
READERS = [lambda: imported.load([FILE]), lambda: audit(str(FILE))]


def variants():
    """Each name with its number of runs, on which the report and the audit agree."""
    names = [run.record.variant_name for run in imported.load([FILE])[0]]
    (sheet,) = rows.sheets(*grid.read(str(FILE), {}))
    audited = {variant.name: len(variant.rows) for variant in sheet.variants}
    assert audited == {name: names.count(name) for name in names}
    return audited


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        (["p/base", "p/amp", *["p/base_{}", "p/amp_{}"] * 2], {"base": 3, "amp": 3}),
        (["p/lr_1e3", "p/lr_1e4"], {"lr_1e3": 1, "lr_1e4": 1}),
        (["old/{}", "old/{}", "new/{}"], {"old": 2, "new": 1}),
        (["old/fit", "old/fit_{}", "new/fit"], {"old": 2, "new": 1}),
    ],
)
def test_repeats_of_a_task_are_one_variant(tasks, expected):
    lines = []
    for project, task in (text.format(uuid.uuid4()).split("/") for text in tasks):
        reading = replace(READING, project_name=project, run_id=project)
        lines.append({"task_name": task, **reading.values})
    pd.DataFrame(lines).to_csv(FILE, index=False)
    assert variants() == expected


def append_without_empty_cells():
    """As CodeCarbon 3.2.9 does."""
    FileOutput(FILE.name, ".").out(replace(READING, project_name="a", run_id="a"), None)
    with FILE.open("a", newline="") as file:
        for name in "bc":
            cells = replace(READING, project_name=name, run_id=name).values.values()
            csv.writer(file).writerow(cell for cell in cells if cell is not None)


@pytest.mark.parametrize("read", READERS, ids=["report", "audit"])
def test_rows_that_do_not_fit_the_headings_are_named(read):
    append_without_empty_cells()
    with pytest.raises(UserError, match="lines 3, 4: short, with fewer"):
        read()
    pd.read_csv(FILE).to_csv(FILE, index=False)
    with pytest.raises(UserError, match="lines 3, 4: short, with cells under the wrong"):
        read()
    heading, first, *_ = FILE.read_text().splitlines()
    FILE.write_text("\n".join([heading, first, f"{first},1.0", first[:12]]))
    with pytest.raises(UserError, match=r"line 3: long.*line 4: short"):
        read()


def test_the_cure_that_the_error_gives_works():
    append_without_empty_cells()
    pd.read_csv(FILE).loc[:, :"energy_consumed"].to_csv(FILE, index=False)
    assert variants() == {"a": 1, "b": 1, "c": 1}


def test_joined_files_of_two_versions_keep_their_headings():
    frame = pd.DataFrame([replace(READING, project_name=n, run_id=n).values for n in "ab"])
    older = frame[1:].drop(columns=["experiment_id", "water_consumed"])
    FILE.write_text(f"{frame[:1].to_csv(index=False)}from the laptop\n{older.to_csv(index=False)}")
    assert variants() == {"a": 1, "b": 1}
