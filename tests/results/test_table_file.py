import csv
import shutil
from pathlib import Path

import pandas as pd
import pytest

from e2am.results import store
from tests.support import simulated
from tests.support.runs import ROOT, rows

TABLE = Path("results/results.csv")
RELEASED = sorted((ROOT / "tests" / "fixtures").rglob("results.csv"))


@pytest.fixture
def results():
    return simulated.save([simulated.run("a", 0), simulated.run("a", 1)])


def copies():
    return list(TABLE.parent.glob("results.before-*.csv"))


@pytest.mark.parametrize(
    "saved_as", [{}, {"sep": ";", "encoding": "cp1252"}, {"sep": "\t", "encoding": "utf-16"}]
)
def test_an_added_column_follows_its_runs(results, saved_as):
    frame = pd.read_csv(TABLE, dtype=str)
    frame.insert(2, "remark", "café, seed " + frame.seed)
    frame[::-1].to_csv(TABLE, index=False, **saved_as)
    simulated.save([simulated.run("b", 2)])
    remarks = {row["seed"]: row["remark"] for row in rows()}
    assert remarks == {"0": "café, seed 0", "1": "café, seed 1", "2": ""}
    assert len(copies()) == 1


def test_an_added_column_stays_below_a_title(results):
    noted = pd.read_csv(TABLE, dtype=str).assign(note="fan off").to_csv(index=False)
    TABLE.write_text(f"My study\n{noted}")
    results.rebuild_table()
    assert [row["note"] for row in rows()] == ["fan off"] * 2


def test_the_notes_of_a_deleted_run_are_kept_aside(results):
    pd.read_csv(TABLE, dtype=str).assign(note="fan off").to_csv(TABLE, index=False)
    results.rebuild_table()
    copies()[0].unlink()
    shutil.rmtree(results.folder(results.records()[0]))
    results.rebuild_table()
    assert [copy.read_text().count("fan off") for copy in copies()] == [2]


def test_each_of_two_quick_edits_is_kept(results):
    for remark in ("first\n", "second\n"):
        TABLE.write_text(TABLE.read_text() + remark)
        results.rebuild_table()
    assert [copy.read_text().split()[-1] for copy in sorted(copies())] == ["first", "second"]


@pytest.mark.parametrize("table", RELEASED, ids=lambda table: table.parent.name)
@pytest.mark.parametrize("rescored", [False, True])
def test_the_table_of_an_earlier_release_is_no_edit(table, rescored, caplog):
    shutil.copytree(table.parent, "results")
    results = store.Store("results")
    if rescored:
        results.check_writable()
        for record in results.records():
            record.totals.best_accuracy = 0.123
            results.save(record)
    results.rebuild_table()
    assert not copies() and not caplog.text
    assert (rows()[0]["best_accuracy"] == "0.123") == rescored


def test_a_file_in_a_regional_encoding_is_kept_aside_once(results):
    pd.read_csv(TABLE, dtype=str).assign(who="张伟").to_csv(TABLE, index=False, encoding="gbk")
    results.rebuild_table()
    results.rebuild_table()
    assert ["张伟" in copy.read_text("gbk") for copy in copies()] == [True]


def test_columns_of_one_name_or_none_are_kept_aside(results):
    frame = pd.read_csv(TABLE, dtype=str)
    for name, text in (("note", "a"), ("note", "b"), ("seed", "c"), ("", "d"), ("", "e")):
        frame.insert(frame.shape[1], name, text, allow_duplicates=True)
    frame.to_csv(TABLE, index=False)
    results.rebuild_table()
    assert [copy.read_text().count("a,b,c,d,e") for copy in copies()] == [2]
    assert rows()[0]["seed"] == "0"


def test_a_remark_among_the_warnings_is_kept_aside_but_a_new_warning_is_no_edit(results):
    record = results.records()[0]
    for warning in ("one", "two"):
        record.data_warnings.append(warning)
        results.save(record)
        results.rebuild_table()
    assert not copies()
    TABLE.write_text(TABLE.read_text().replace("one; two", "one; two; the fan was off"))
    results.rebuild_table()
    assert ["the fan was off" in copy.read_text() for copy in copies()] == [True]


@pytest.mark.parametrize(
    "edit",
    [lambda t: t.replace(",0.8,", ",0.9,", 1), lambda t: t + "mine\n", lambda t: "Title\n" + t],
)
def test_what_the_runs_do_not_hold_is_kept_aside_and_said(results, edit, caplog):
    clean = TABLE.read_text()
    TABLE.write_text(edited := edit(clean))
    results.check_writable()
    results.rebuild_table()
    assert [copy.read_text() for copy in copies()] == [edited] and TABLE.read_text() == clean
    assert copies()[0].name in caplog.text


@pytest.mark.parametrize("length", [0, 1, 30, 260, 900])
def test_a_table_that_was_cut_is_rebuilt(results, length):
    whole = TABLE.read_text()
    TABLE.write_text(whole[:length])
    results.check_writable()
    results.rebuild_table()
    assert TABLE.read_text() == whole


def test_reading_a_folder_brings_its_table_up_to_its_runs(results):
    gone, kept = results.records()
    shutil.rmtree(results.folder(gone))
    store.load(["results"])
    assert [row["run_id"] for row in rows()] == [kept.run_id] and not copies()


def test_a_carriage_return_in_a_name_starts_no_row():
    simulated.save([simulated.run("cr\r=1+1", 0)]).rebuild_table()
    for name in ("results.csv", "emissions.csv"):
        with Path("results", name).open(newline="") as file:
            _, row = csv.reader(file)
        assert "cr\r=1+1" in row
    assert not copies()
