"""The committed results are records as a release wrote them. Every later one must read them."""

import csv

import pytest
from helpers import ROOT

from e2am.results import table
from e2am.results.store import Store

FOLDERS = [ROOT / "results" / name for name in ("green", "frontier", "quantization")]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_committed_records_open_whole_and_give_their_table(folder):
    store = Store(folder)
    records = {record.run_id: record for record in store.records()}
    with store.table_path.open(encoding="utf-8") as file:
        committed = list(csv.DictReader(file))
    assert committed and not store.skipped
    for expected in committed:
        record = records[expected["run_id"]]
        found = {
            key: "" if value is None else str(value) for key, value in table.row(record).items()
        }
        assert expected.items() <= found.items()
        assert len(store.epochs(record)) == record.totals.epochs_run
