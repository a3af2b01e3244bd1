"""Who starts first in a comparison, what runs as a control, and whether they take turns."""

import json
import os
import sys
from pathlib import Path

import pytest

from e2am.commands import compare
from e2am.common.errors import Interrupted, JobsFailed
from e2am.compare import command_lines
from e2am.compare.command_plan import CompareSettings, Plan
from e2am.compare.command_sweep import CommandSweep
from e2am.energy.readers import nvml
from e2am.processes import turns
from e2am.results.store import Store

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's shell and tools")

SHARES_A_CACHE = """
import os, sys, time
try:
    os.mkdir(f"cache-{sys.argv[1]}")
    print(sys.argv[2], file=open("builders", "a"))
    work = 0.4
except FileExistsError:
    work = 0.2
while time.process_time() < work:
    pass
"""


def names(records):
    return " ".join(f"{r.variant_name}{'*' * r.control}{r.seed}" for r in records)


def next_runs(letters, seeds):
    """Without turns, and without running them."""
    variants = command_lines.variants([f"true {x}" for x in letters], list(letters), [])
    stored = stored_runs()
    plan = Plan(CompareSettings(variants, seeds, turns=False), Path("results"), stored)
    return [job for seed in range(seeds) for job in plan.group(seed, stored)]


def stored_runs():
    return Store("results").records()


def test_without_turns_a_comparison_that_is_cut_anywhere_keeps_its_order_and_its_controls():
    Path("results").mkdir()
    second = 0
    for letters, seeds, expected in [
        ("ab", 2, "a0 b0 b1 a1"),
        ("abc", 2, "a*0 c0 c1 a*1"),
        ("ac", 5, "a2 c2 c3 a3 a4 c4"),
    ]:
        left = expected.split()
        while jobs := next_runs(letters, seeds):
            assert names(jobs).split() == left
            record, second = jobs[0], second + 1
            record.status = "completed"
            record.started_at = record.finished_at = f"2030-01-01T00:00:{second:02}+00:00"
            Store("results").save(record)
            del left[0]
        assert not left


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--turns", "--no-turns"])
def test_a_shared_cache_passes_for_no_saving(flag, capsys):
    Path("work.py").write_text(SHARES_A_CACHE)
    commands = [f"{sys.executable} -S work.py {{seed}} {name}" for name in "ab"]
    for seeds in (3, 5):
        capsys.readouterr()
        compare.main([*commands, flag, f"--seeds={seeds}", "--json"])
    assert Path("builders").read_text().split() == list("ababa")
    (study,) = json.loads(capsys.readouterr().out)["sets"]
    assert study["variants"][1]["vs_baseline"]["verdict"] not in ("saves", "costs")


@pytest.fixture
def started(monkeypatch):
    """The records of a comparison in this process, in the order in which they start."""
    order, save = {}, Store.save

    def noting(store, record):
        order[record.run_id] = record
        save(store, record)

    monkeypatch.setattr(Store, "save", noting)
    return order


def test_commands_in_turns_rotate_and_wait_passively(started, monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    line = ['test "$OMP_WAIT_POLICY" = PASSIVE # {x}', "--param=x=a,b,c", "--name={x}", "--turns"]
    for _ in range(2):
        compare.main(line)
    assert names(started.values()) == "a0 b0 c0 b1 c1 a1 c2 a2 b2"
    assert all(record.passive_waits for record in stored_runs())
    assert "OMP_WAIT_POLICY" not in os.environ
    monkeypatch.setenv("OMP_WAIT_POLICY", "ACTIVE")
    with pytest.raises(JobsFailed):
        compare.main([*line, "--seeds=1"])


@pytest.mark.slow
def test_a_command_that_fails_first_gets_no_control(started):
    compare.main(["true", "--name=a", "--no-turns", "--seeds=2"])
    with pytest.raises(JobsFailed):
        compare.main(["true", "false", "--name=a", "--name=b", "--no-turns", "--seeds=2"])
    assert names(started.values()) == "a0 a1 a*0 b0 b1"


@pytest.mark.parametrize(
    ("visible", "flags", "expected"),
    [(None, [], False), (None, ["--turns"], True), ("", [], True), ("", ["--gpu=0"], False)],
)
def test_commands_that_may_use_a_gpu_take_no_turns(monkeypatch, visible, flags, expected):
    def stop(sweep):
        assert sweep._settings.turns is expected
        raise Interrupted("")

    monkeypatch.setattr(nvml, "cards", lambda: [nvml.Card("GPU-0", "A100")])
    monkeypatch.setattr(CommandSweep, "run", stop)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(Interrupted):
        compare.main(["true", "true 2", *flags])


@pytest.mark.slow
def test_on_a_gpu_a_comparison_goes_on_in_turns_until_its_code_changes(started, monkeypatch):
    Path("work.sh").write_text("true")
    line = ["sh work.sh {x}", "--param=x=a,b", "--name={x}", "--seeds=1"]
    compare.main([*line, "--turns"])
    monkeypatch.setattr(turns, "gpu_is_visible", lambda: True)
    compare.main(line)
    assert len(stored_runs()) == 2
    Path("work.sh").write_text("true; true")
    compare.main(line)
    assert [record.command.turns for record in started.values()] == [True, True, False, False]
