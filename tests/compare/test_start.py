"""`e2am compare --start` on real commands, which spend set amounts of CPU time."""

import json
import sys
from pathlib import Path

import pytest

from e2am.commands import compare
from e2am.common.errors import UserError
from e2am.compare.printed_figures import ResultLines
from e2am.results.command_gpus import count_for_all
from e2am.results.store import Store
from tests.support.processes import e2am
from tests.support.simulated import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's shell and tools")

# It never flushes, and prints the line a second time.
WORK = """
import sys, time
def spend(until):
    while time.process_time() < until:
        sum(range(10000))
spend(0.6)
print("\\x1b[1mready\\x1b[0m", file=getattr(sys, sys.argv[2]))
spend(0.6 + float(sys.argv[1]))
print("ready")
print('{"trained_tokens": 500}')
"""
RUN = f"{sys.executable} -S work.py"


@pytest.fixture(autouse=True)
def script(own_folder, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    Path("work.py").write_text(WORK)


def compared(*arguments):
    result = e2am("compare", *arguments, "--seeds=1", "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["sets"], result.stderr


@pytest.mark.slow
def test_start_up_is_split_from_the_work_in_turns_and_earlier_runs_stay_apart():
    commands = [f"{RUN} 0.4 stdout", f"{RUN} 0.2 stderr", "--name=old", "--name=new", "--turns"]
    compared(*commands)
    (study,), said = compared(*commands, "--start=^ready$")
    assert "2 finished runs" in said and "Start-up dominates" in " ".join(study["conclusion"])
    for record in (record for record in Store("results").records() if record.command.start):
        seconds = [record.phases[name]["cpu_time_sec"] for name in ("start-up", "work")]
        assert seconds == pytest.approx(
            [0.6, {"old": 0.4, "new": 0.2}[record.variant_name]], abs=0.09
        )
        assert record.totals.trained_tokens == 500
    new = study["variants"][1]
    assert new["breakdown"]["work_change"]["change"] < new["vs_baseline"]["energy"]["change"] < 0
    assert "2 of 2 runs are finished" in compared(*commands, "--start=^ready$")[1]
    assert "2 of 2 runs are finished" in compared(*commands)[1]
    printed = e2am("report", "--json").stdout
    assert [[v["runs"] for v in s["variants"]] for s in json.loads(printed)["sets"]] == [[1, 1]] * 2
    assert "ready" not in printed


@pytest.mark.slow
def test_a_line_that_never_comes_or_is_held_back_splits_nothing():
    held_back = """awk 'BEGIN { print "ready"; for (i = 0; i < 3000000; i++) x += i }'"""
    (study,), said = compared("sleep 0.2", held_back, "--start=ready", "--no-turns")
    assert said.count("--start matched no line") == 2
    assert [(v["runs"], v["breakdown"]) for v in study["variants"]] == [(1, None)] * 2
    assert "flush the output" in " ".join(study["notes"])


@pytest.mark.parametrize("pattern", ["(", ""])
def test_a_bad_pattern_is_refused_before_any_work(pattern):
    with pytest.raises(UserError, match="--start is"):
        compare.main(["touch ran", f"--start={pattern}"])
    assert not Path("ran").exists() and not Path("results").exists()


def test_counts_are_read_from_any_line():
    lines = ResultLines()
    for line in ('{"trained_samples": 1}', '{"accuracy": 0.5}', "{'trained_samples': 64}"):
        lines.read(line)
    assert lines.figures == {"accuracy": 0.5, "trained_samples": 64}


def test_a_card_that_is_counted_later_joins_both_phases():
    def record(name, counted):
        card = {"counter": "c", "name": "A", "method": "nvml_counter", "counted": counted}
        gpus = [card | {"energy_j": 100, "start_up_energy_j": 30}]
        energy = {"source": "cpu:rapl+ram:estimated", "pue": 2, "gpus": gpus}
        host = {"cpu_energy_j": 4, "ram_energy_j": 1}
        totals, phases = {"cpu_energy_j": 8, "ram_energy_j": 2}, {"start-up": host, "work": host}
        return run(name, 0, energy=energy, totals=totals, phases=phases).record

    (changed,) = count_for_all([record("on_gpu", True), record("on_cpu", False)])
    assert [phase["energy_j"] for phase in changed.phases.values()] == [70, 150]
    assert changed.totals.total_energy_j == 220
