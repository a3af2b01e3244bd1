"""`e2am compare` on real commands. Each spends a set amount of CPU time, whatever the speed."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from e2am.results.store import Store
from tests.support.processes import all_gone, e2am, finish, python, wait_for
from tests.support.runs import rows

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's shell and tools")

WORK = """
import json, os, sys, time
open(f"{os.getpid()}.started", "w").close()
while time.process_time() < float(sys.argv[1]):
    sum(range(10000))
print("working", file=sys.stderr)
print(json.dumps({"accuracy": 0.1}))
print(json.dumps({"accuracy": 0.9, "num_parameters": 12, "arguments": sys.argv[2:]}))
print(json.dumps({"other": 1}))
"""
RUN = f"{sys.executable} -S work.py"


@pytest.fixture(autouse=True)
def script(own_folder):
    Path("work.py").write_text(WORK)


def by_name(folder="results"):
    return {record.variant_name: record for record in Store(folder).records()}


def names(*texts):
    return [f"--name={text}" for text in texts]


def test_a_comparison_is_an_ordinary_study():
    arguments = ["compare", RUN + " {sec} {seed}", "--param", "sec=0.2,0.6", "--json"]
    result = e2am(*arguments)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == json.loads(e2am("report", "--json").stdout)
    (study,) = json.loads(result.stdout)["sets"]
    first, second = study["variants"]
    assert (first["name"], first["is_baseline"]) == ("sec=0.2", True)
    assert second["vs_baseline"]["verdict"] == "costs"
    assert [(row["best_accuracy"], row["num_parameters"]) for row in rows()] == [("0.9", "12")] * 6
    records = Store("results").records()
    assert len({record.turn_group for record in records} - {None}) == 3
    for record in records:
        log = (Store("results").folder(record) / "train.log").read_text()
        assert "working" in log and f'["{record.seed}"]' in log

    again = python("-X", "importtime", "-m", "e2am", *arguments)
    assert "6 of 6 runs are finished" in again.stderr and again.stdout == result.stdout
    assert not [line for line in again.stderr.splitlines() if line.endswith(" torch")]
    shown = e2am("runs", Store("results").folder(records[0])).stdout
    assert "e2am compare" in shown and "unstated" not in shown


@pytest.mark.slow
def test_its_runs_are_exported():
    e2am("compare", f"{RUN} 0.1 --token=hf_secret123", f"{RUN} 0.2", "--seeds=2", *names("a", "b"))
    result = e2am("export", "results", "--out", "dataset")
    assert result.returncode == 0, result.stderr
    card = Path("dataset/README.md").read_text("utf-8")
    assert "--with-commands" in card and "work.py" not in card
    for path in Path("dataset").rglob("*.*"):
        assert b"hf_secret123" not in path.read_bytes(), path


@pytest.mark.slow
def test_every_descendant_is_billed():
    commands = {
        "child": f"{RUN} 0.5",
        "shells": f"""sh -c "sh -c '{RUN} 0.25; {RUN} 0.25'; true" | cat""",
        "orphan": f"({RUN} 0.5 &)",
        "own_session": f"setsid {RUN} 0.25 & timeout 200 {RUN} 0.25; wait",
        "leaves_a_sleeper": f"sleep 500 & echo $! > sleeper; {RUN} 0.5",
    }
    result = e2am("compare", *commands.values(), *names(*commands), "--seeds=1")
    assert result.returncode == 0, result.stderr
    seconds = {name: record.totals.cpu_time_sec for name, record in by_name().items()}
    assert seconds == pytest.approx(dict.fromkeys(commands, 0.52), abs=0.06)
    assert not psutil.pid_exists(int(Path("sleeper").read_text()))


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(getattr(signal, "SIGKILL", 9), marks=pytest.mark.slow)]
)
def test_no_process_outlives_it(number):
    stubborn = f"trap '' TERM INT; setsid {RUN} 500 & {RUN} 500"
    command = [sys.executable, "-m", "e2am", "compare", f"sh -c '{RUN} 500; true'", stubborn]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(command, text=True, start_new_session=True, **output)

    everyone = [psutil.Process(process.pid)]
    try:
        wait_for(lambda: len(list(Path().glob("*.started"))) == 3)
        everyone += everyone[0].children(recursive=True)
        os.killpg(process.pid, number)
        status, said = finish(process)
        all_gone(everyone, 20)
    finally:
        for left in psutil.wait_procs(everyone, 0)[1]:
            left.kill()
    if number == signal.SIGINT:
        assert status == 130 and "Traceback" not in said
    store = Store("results")
    assert [store.status_of(record) for record in store.records()] == ["interrupted"] * 2


@pytest.fixture
def without_turns():
    """A comparison whose first command is at work, and that command's processes."""
    line = f"setsid {RUN} 500 & {RUN} 500"
    command = [sys.executable, "-m", "e2am", "compare", line, "--no-turns", "--seeds=1"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(command, text=True, start_new_session=True, **output)
    family = []
    try:
        wait_for(lambda: len(list(Path().glob("*.started"))) == 2)
        family += [psutil.Process(int(path.stem)) for path in Path().glob("*.started")]
        yield process, family
    finally:
        process.kill()
        for left in psutil.wait_procs(family, 0)[1]:
            left.kill()


@pytest.mark.slow
def test_without_turns_ctrl_z_suspends_them_and_a_kill_ends_them(without_turns):
    process, family = without_turns

    def stopped():
        return {
            one.status() == psutil.STATUS_STOPPED for one in [*family, psutil.Process(process.pid)]
        }

    process.send_signal(signal.SIGTSTP)
    wait_for(lambda: stopped() == {True}, 20)
    process.send_signal(signal.SIGCONT)
    wait_for(lambda: stopped() == {False}, 20)
    process.send_signal(signal.SIGTSTP)
    wait_for(lambda: stopped() == {True}, 20)
    process.kill()
    all_gone(family, 20)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--no-turns"], ["true"]], ids=["alone", "in turns"])
def test_a_command_ends_with_the_process_that_meters_it(flags):
    line = "setsid sleep 60 & echo $! $$ > pids; kill -9 $PPID; sleep 60"
    result = e2am("compare", line, *flags, "--seeds=1")
    assert result.returncode == 1 and "metered it ended with status -9" in result.stderr
    pids = set(map(int, Path("pids").read_text().split()))
    all_gone([process for process in psutil.process_iter() if process.pid in pids], 20)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--no-turns"], ["sleep 60"]], ids=["alone", "in turns"])
def test_a_log_that_cannot_be_written_is_one_clear_line(flags):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    result = e2am("compare", "yes", *flags, "--seeds=1", preexec_fn=limit)
    _, error = result.stderr.splitlines()
    assert result.returncode == 2 and error.startswith("error: cannot use") and "train.log" in error


@pytest.mark.slow
def test_an_edit_of_an_imported_module_runs_again():
    for folder in ("base", "pr"):
        Path(folder).mkdir()
        Path(folder, "model.py").write_text("RIGHT = 170")
        Path(folder, "train.py").write_text(
            "import model, os; open('weights.pt', 'wb').write(os.urandom(9))\n"
            "print(f'Accuracy: {model.RIGHT}/200')"
        )
    commands = [f"{sys.executable} {folder}/train.py" for folder in ("base", "pr")]
    arguments = ["compare", *commands, *names("a", "b"), "--seeds=1", r"--quality=(\d+)/(\d+)"]
    e2am(*arguments)
    assert "2 of 2 runs are finished" in e2am(*arguments).stderr
    Path("pr/model.py").write_text("RIGHT = 90")
    result = e2am(*arguments, "--json")
    assert "as pr/model.py changed" in result.stderr
    variants = json.loads(result.stdout)["sets"][0]["variants"]
    assert [v["figures"]["best_accuracy"]["mean"] for v in variants] == [0.85, 0.45]


def test_a_failed_command_is_shown_and_not_ranked():
    fails = "yes | (echo 'no such layer' >&2; exit {seed}) | tee log"
    result = e2am("compare", f"{RUN} 0.1", fails, *names("good", "bad"), "--seeds=2", "--json")
    assert result.returncode == 1 and "1 of 4 runs failed" in result.stderr
    report = json.loads(result.stdout)
    assert "bad (seed 1): it ended with status 1 (no such layer)" in report["notes"][-1]
    bad = report["sets"][0]["variants"][1]
    assert (bad["failed"], bad["vs_baseline"]["verdict"]) == (1, "cannot tell")


@pytest.mark.slow
def test_only_an_edited_command_runs_again():
    Path("b.sh").write_text(f"{RUN} 0.1; date +%N > $1")
    Path("out.txt").write_text("from before")

    def compare():
        earlier = {record.run_id for record in Store("results").records()}
        result = e2am("compare", f"{RUN} 0.1", "sh b.sh out.txt", *names("a", "b"), "--seeds=1")
        assert result.returncode == 0, result.stderr
        new = [record for record in Store("results").records() if record.run_id not in earlier]
        return sorted((record.variant_name, record.control) for record in new)

    assert compare() == [("a", False), ("b", False)]
    Path("b.sh").touch()
    assert compare() == []
    Path("b.sh").write_text(f"{RUN} 0.2; date +%N > $1")
    assert compare() == [("a", True), ("b", False)]
    (study,) = json.loads(e2am("report", "--json").stdout)["sets"]
    assert [v["name"].partition("=")[0] for v in study["variants"]] == ["a", *["b (version"] * 2]


def test_without_turns_no_two_overlap():
    alone = "mkdir lock && sleep 0.3 && rmdir lock && echo '{\"loss\": 2.5}'"
    result = e2am("compare", alone, alone, "--seeds=1", "--no-turns")
    assert result.returncode == 0, result.stderr
    assert [(row["loss"], row["best_accuracy"]) for row in rows()] == [("2.5", "")] * 2


@pytest.mark.slow
def test_each_command_is_billed_for_the_cards_that_it_uses(fake_nvml):
    on_card = "echo $$ > gpu-{card}.pid; sleep 2.5; rm gpu-{card}.pid"
    arguments = [on_card, "--param=card=0,1", "--seeds=1", "--energy=scope=gpu", "--no-turns"]
    result = e2am("compare", *arguments, env=fake_nvml | {"FAKE_CARDS": "2"})
    assert result.returncode == 0, result.stderr
    totals = {name: record.totals for name, record in by_name().items()}
    watts = {name: own.total_energy_j / own.total_time_sec for name, own in totals.items()}
    assert watts == pytest.approx({"card=0": 300, "card=1": 100}, rel=0.1)
