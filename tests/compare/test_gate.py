"""The answer of --fail-above, and whole gates in real repositories."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from e2am.analysis.comparison import Comparison, Reason, Verdict
from e2am.analysis.confounders import Confounder
from e2am.analysis.stats import Effect
from e2am.commands import compare
from e2am.common.errors import UserError
from e2am.compare.gate import Gate
from e2am.results.store import Store
from tests.support.processes import all_gone, e2am, wait_for
from tests.support.repositories import ALONE, commit, git, snapshot, write

needs_git = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("git"), reason="needs git and Linux's tools"
)
RUN = f"{sys.executable} -S work.py"


def work(seconds, more=""):
    """It spends a set amount of CPU time, whatever the machine's speed."""
    return f"import sys, time\n{more}\nwhile time.process_time() < {seconds}:\n    pass\n"


@pytest.fixture
def repository(own_folder, tmp_path, monkeypatch):
    for name, value in {**ALONE, "TMPDIR": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    commit({"work.py": work(0.2)}, "project")
    monkeypatch.chdir("project")


def gate(*arguments):
    result = e2am("compare", RUN, "--git=main", "--fail-above=50%", "--json", *arguments)
    answer = json.loads(result.stdout)["gate"]
    assert answer["exit_status"] == result.returncode, result.stderr
    return answer, result.stderr


@pytest.mark.parametrize(
    ("low", "high", "circumstances", "expected"),
    [
        (0.01, 0.04, {}, "within"),
        (-0.6, -0.3, {}, "within"),
        (0.06, 0.2, {}, "above"),
        (0.01, 0.06, {}, "undecided"),
        (0.04, 0.9, {}, "undecided"),
        (0.0, 0.01, {"reason": Reason.DIVERGED}, "undecided"),
        (0.0, 0.01, {"reason": Reason.BEFORE_FIRST_LOOK}, "undecided"),
        (0.0, 0.01, {"other_cause": Confounder.SHARED_COUNTER}, "undecided"),
        (0.06, 0.2, {"other_cause": Confounder.OTHER_LOAD}, "undecided"),
        (-0.1, -0.05, {"other_cause": Confounder.OTHER_LOAD}, "undecided"),
        (
            0,
            0.01,
            {"other_cause": Confounder.OTHER_LOAD, "verdict": Verdict.NO_DIFFERENCE},
            "within",
        ),
        (0.01, 0.04, {"other_cause": Confounder.STEADY_DRIFT}, "within"),
        (0.01, 0.04, {"gpu_state_effect": 0.02}, "undecided"),
        (0.06, 0.07, {"gpu_state_effect": 0.02}, "undecided"),
        (0.2, 0.3, {"gpu_state_effect": 0.02}, "above"),
    ],
)
def test_the_whole_interval_decides(low, high, circumstances, expected):
    energy = Effect((low + high) / 2, low, high)
    pair = Comparison("old", 3, energy, None, None, [], **circumstances)
    assert Gate.parse("5%").answer(pair) == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *((["a", "b", f"--fail-above={text}"], "percentage") for text in ("5", "-1%", "nan%", "")),
        (["a", "--fail-above=5%"], "needs a baseline"),
        (["a", "b", "--fail-above=5%", "--repeat"], "cannot --repeat"),
        (["a", "b", "--fail-above=5%", "--until-decided=0"], "3 or more"),
        (["a", "b", "--fail-above=5%", "--results-dir=."], "gate.md is not e2am's"),
        (["a", "b", "--share=data"], "--git"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    Path("gate.md").write_text("Mine.")
    with pytest.raises(UserError, match=cause):
        compare.main(arguments)
    assert not Path("results").exists() and Path("gate.md").read_text() == "Mine."


def test_help_is_shown(capsys):
    with pytest.raises(SystemExit):
        compare.main(["--help"])
    assert "5%" in capsys.readouterr().out


@needs_git
def test_more_work_fails_and_the_checkout_stays_as_it_was(repository):
    write({"work.py": work(0.6)})
    before = snapshot()
    answer, _ = gate()
    assert (answer["answer"], answer["exit_status"], answer["limit"]) == ("above", 3, 0.5)
    assert answer["variants"][0]["low"] > 0.5
    text = Path("results/gate.md").read_text("utf-8")
    assert text.startswith("### Energy gate: above the limit of +50%") and "work.py" not in text
    assert {path: file for path, file in snapshot().items() if path.parts[0] != "results"} == before
    assert git("status", "--short") == "M work.py" and not list(Path("..").glob("e2am-git-*"))


@needs_git
@pytest.mark.slow
def test_an_answer_is_reused_only_while_nothing_changes(repository):
    reads = "extra = float(open('extra.md').read()); open('out.txt', 'w').write(str(time.time()))"
    commit({"work.py": work("0.2 + extra", reads), "extra.md": "0"})
    first, _ = gate()
    again, said = gate()
    assert first["answer"] == "within" and again == first
    assert "Warming" not in said and "Seed" not in said
    write({"extra.md": "0.4"})
    assert gate()[0]["answer"] == "above"
    sha = commit({})
    assert gate()[0]["answer"] == "within"

    sets = json.loads(e2am("report", "--json").stdout)["sets"]
    assert [len(one["variants"]) for one in sets] == [2, 2, 2]
    assert e2am("export", "results", "--out", "../dataset").returncode == 0
    published = Path("../dataset/e2am/records.jsonl").read_text("utf-8")
    assert f"main at {sha[:7]}" in published and sha not in published and "work.py" not in published


@needs_git
@pytest.mark.slow
def test_a_run_that_fails_or_diverges_gives_no_answer(repository):
    write({"work.py": work(0.1, "print('{\"loss\": NaN}')")})
    assert gate()[0]["exit_status"] == 1
    write({"work.py": "exit(1)"})
    answer, said = gate()
    assert answer["answer"] == "failed" and "working tree (warm-up)" in said
    assert "finish: the working tree (warm-up)" in Path("results/gate.md").read_text("utf-8")
    commit({"work.py": work(0.2, "open('data.csv')")})
    write({"data.csv": "1"})
    answer, said = gate()
    assert answer["answer"] == "failed" and "lacks data.csv" in said
    assert gate("--share=data.csv")[0]["answer"] == "within"
    assert e2am("compare", RUN, "--git=main", "--fail-above=5").returncode == 2
    assert not Path("results/gate.md").exists()


@needs_git
@pytest.mark.slow
@pytest.mark.parametrize("name", ["work.py", "steps.txt"])
def test_an_edit_during_the_gate_leaves_it_undecided(repository, name):
    commit({"steps.txt": "1"})
    write({"only-here.md": ""})
    edits = f"[ {{seed}} != 1 ] || [ ! -f only-here.md ] || echo >> {name}"
    result = e2am("compare", f"{RUN}; {edits}", "--git=main", "--fail-above=50%")
    assert result.returncode == 4 and "A file was edited" in result.stdout


@needs_git
@pytest.mark.slow
def test_a_killed_gate_leaves_the_checkout_alone_and_is_cleared(repository, tmp_path):
    before, waits = snapshot(), f"touch {tmp_path}/began; sleep 100"
    command = [sys.executable, "-m", "e2am", "compare", waits, "--git=main", "--results-dir=../out"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_for((tmp_path / "began").exists)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGKILL)
    all_gone(family)
    assert snapshot() == before and list(tmp_path.glob("e2am-git-*"))
    assert e2am("compare", "true", "--git=main", "--seeds=1").returncode == 0
    assert not list(tmp_path.glob("e2am-git-*"))


@needs_git
@pytest.mark.slow
def test_an_earlier_failure_of_a_seed_that_is_not_needed_fails_no_gate(repository, tmp_path):
    line = f"{RUN}; [ {{seed}} != 3 ] || [ ! -f {tmp_path}/fault ]"
    (tmp_path / "fault").touch()
    assert e2am("compare", line, "--git=main", "--fail-above=50%", "--seeds=4").returncode == 1
    assert "working tree (seed 3)" in Path("results/gate.md").read_text("utf-8")
    assert e2am("compare", line, "--git=main", "--fail-above=900%").returncode == 0


@needs_git
@pytest.mark.slow
def test_seeds_are_added_up_to_the_most_and_names_stay_text():
    write({"work.py": work("0.1 * (1 + int(sys.argv[1]) % 2 * int(sys.argv[2]))")})
    commands = [f"{RUN} {{seed}} 0", f"{RUN} {{seed}} 2", "--name=old", "--name=<b>*new*"]
    result = e2am("compare", *commands, "--fail-above=50%", "--until-decided=5")
    assert result.returncode == 4 and len(Store("results").records()) == 10
    text = Path("results/gate.md").read_text("utf-8")
    assert r"&lt;b&gt;\*new\*" in text and "5 seeds. Undecided: a higher --until-decided" in text


@needs_git
@pytest.mark.slow
def test_a_warm_up_runs_once_and_is_not_billed():
    write({"work.py": work(0.5)})
    cached = "echo {n} >> calls.log; [ -e cache{n} ] || { " + RUN + "; touch cache{n}; }"
    for _ in range(2):
        result = e2am("compare", cached, "--param=n=1,2", "--seeds=2", "--warmup")
        assert result.returncode == 0, result.stderr
        calls = Path("calls.log").read_text().split()
        assert calls[:2] == ["1", "2"] and sorted(calls) == ["1"] * 3 + ["2"] * 3
    records = Store("results").records()
    assert len(records) == 4 and all(record.totals.cpu_time_sec < 0.4 for record in records)
