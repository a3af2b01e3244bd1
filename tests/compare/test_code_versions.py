"""Which commands run again. A function stands in for each group of runs."""

import os
import shutil
import sys
import venv
from pathlib import Path

import pytest

from e2am.compare import code_manifest
from e2am.compare.code_versions import CodeVersions
from e2am.results.builder import new_record
from e2am.results.record import UNSTATED, Command, now

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="is about a POSIX shell")

BOTH = {"a", "b"}


def write(path, text="changed"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name in ("base/train.sh", "pr/fast.sh", "pr/model.py", "conf/x.yaml", "data/rows.csv"):
        write(f"project/{name}", "first")
    for name in ("README.md", "logo.png", "old.log", "results/runs/r/run.json", "results/.locks/x"):
        write(f"project/{name}", "first")
    monkeypatch.chdir(tmp_path / "project")


class Comparison:
    def __init__(self, a="sh base/train.sh", b="sh pr/fast.sh"):
        self.lines = {"a": [a], "b": [b]}
        self.stored = {"a": [], "b": []}

    def run(self, *groups):
        """Gives the variants that ran."""
        versions = CodeVersions(Path("results"), self.lines["a"][0], self.lines)
        versions.choose(self.stored)
        self.reasons = versions.reasons
        due = {name for name, runs in self.stored.items() if not runs or name in self.reasons}
        versions.hash_files()
        made = []
        for work in groups or [lambda: None] if due else []:
            work()
            made.append([self._record(name, versions.chosen[name]) for name in due])
            versions.after_group()
        versions.finish(made)
        return due

    def _record(self, name, version):
        command = Command(template="", baseline="", label="", version=version, has_manifest=True)
        names = dict.fromkeys(("model_name", "dataset_name", "method_group"), UNSTATED)
        self.stored[name].append(
            new_record(name, 0, command=command, status="completed", finished_at=now(), **names)
        )
        return self.stored[name][-1]


def after_a_run(*lines):
    comparison = Comparison(*lines)
    assert comparison.run() == BOTH
    assert comparison.run() == set()
    return comparison


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("pr/model.py", "pr/model.py changed"),
        ("conf/x.yaml", "conf/x.yaml changed"),
        ("data/rows.csv", "data/rows.csv changed"),
        ("src/kernel.cu", "src/kernel.cu is new"),
        (".env", ".env is new"),
    ],
)
def test_any_input_makes_a_rerun_and_is_named(path, reason):
    comparison = after_a_run()
    write(path)
    assert comparison.run() == BOTH and comparison.reasons["b"] == reason
    assert comparison.run() == set()


def test_an_edit_that_keeps_the_size_and_time_is_seen_and_so_is_its_undoing():
    comparison, before = after_a_run(), Path("pr/model.py").stat()
    write("pr/model.py", "other")
    os.utime("pr/model.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert comparison.run() == BOTH
    write("pr/model.py", "first")
    assert comparison.run() == set()
    Path("pr/model.py").unlink()
    assert comparison.run() == BOTH and comparison.reasons["a"] == "pr/model.py is gone"


def test_what_is_no_input_makes_none(monkeypatch):
    write("verdict.json", "")
    comparison = after_a_run()
    for path in (
        *("README.md", "logo.png", "old.log", "verdict.json", "scores.csv", ".idea/x.py"),
        *("env/pyvenv.cfg", "env/lib/x.py", "pr/__pycache__/model.pyc", "results/runs/r/run.json"),
    ):
        write(path)
    Path("pr/model.py").touch()
    Path("loop").symlink_to(".")
    shutil.copytree(".", "../clone", symlinks=True)
    monkeypatch.chdir("../clone")
    assert comparison.run() == set()


def test_another_commands_script_is_excused_unless_code_mentions_it():
    comparison = after_a_run()
    write("pr/fast.sh")
    assert comparison.run() == {"b"}
    write("pr/model.py", "import fast")
    comparison.run()
    write("pr/fast.sh", "again")
    assert comparison.run() == BOTH


@pytest.mark.parametrize(
    ("line", "script"),
    [
        ("sh ../far/go.sh", ""),
        ("cd ../far && make", ""),
        ("sh pr/fast.sh --code ../far", ""),
        ("LIB=x:../far sh pr/fast.sh", ""),
        ("cat ../far/*/*.lua", ""),
        ("sh pr/fast.sh", "# a comment's quote\nsh ../far/go.sh"),
        ("cat pr/model.py", ""),
    ],
)
def test_code_outside_the_folder_is_watched(line, script):
    write("../far/go.sh"), write("../far/lib/util.lua", "first"), write("pr/fast.sh", script)
    write("pr/model.py", "sys.path.insert(0, '../far')")
    comparison = after_a_run("true", line)
    write("../far/lib/util.lua")
    assert comparison.run() == {"b"}


def test_the_repository_above_and_linked_folders_are_watched(monkeypatch):
    write(".git/HEAD"), write("../library/x.py", "first")
    Path("linked").symlink_to("../library")
    shutil.move("results", "base")
    monkeypatch.chdir("base")
    comparison = after_a_run("sh train.sh", "sh train.sh 2")
    for path in ("../pr/model.py", "../../library/x.py"):
        write(path)
        assert comparison.run() == BOTH


def test_a_new_file_in_a_named_folder_is_an_input():
    comparison = after_a_run("true", "true --data data")
    for path in ("data/more.csv", "data/cat.png", "data/dog.png"):
        write(path)
        assert comparison.run() == {"b"}


def test_programs_and_variables_count_and_no_value_is_stored(monkeypatch):
    write("../tools/trainer", "#!/bin/sh\necho $EPOCHS")
    Path("../tools/trainer").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('../tools').resolve()}:{os.environ['PATH']}")
    comparison = after_a_run("true $WIDTH", "trainer")
    for name, due in [("WIDTH", {"a"}), ("EPOCHS", {"b"}), ("MKL_X", BOTH), ("UNRELATED", set())]:
        monkeypatch.setenv(name, "a-private-value")
        assert comparison.run() == due
    write("../tools/trainer", "#!/bin/sh\n")
    assert comparison.run() == {"b"}
    assert not [p for p in Path("results/.code").iterdir() if "a-private-value" in p.read_text()]


def test_installed_and_editable_packages_count():
    venv.create("../env", symlinks=True)
    (site,) = Path("../env").glob("lib/*/site-packages")
    write("../mine/mine.py", "first"), write(site / "mine.pth", str(Path("../mine").resolve()))
    comparison = after_a_run("true", "../env/bin/python -m mine")
    write("../mine/mine.py")
    assert comparison.run() == {"b"}
    write(site / "fast-2.0.dist-info/RECORD")
    assert comparison.run() == {"b"} and "fast-2.0" in comparison.reasons["b"]
    write("../mine/mine.py", "third")
    comparison.run()
    shutil.rmtree(site / "fast-2.0.dist-info")
    assert comparison.run() == {"b"}


@pytest.mark.parametrize("line", ["docker run image", "sh pr/fast.sh"])
def test_code_that_cannot_be_seen_always_runs_again(line):
    write("pr/fast.sh", "ssh host train")
    comparison = Comparison("true", line)
    comparison.run()
    assert comparison.run() == {"b"} and "cannot see" in comparison.reasons["b"]
    assert len({record.command.version for record in comparison.stored["b"]}) == 2


def test_too_many_files_or_a_lost_manifest_make_a_rerun(monkeypatch):
    comparison = after_a_run()
    for path in Path("results/.code").iterdir():
        path.write_text("{damaged")
    assert comparison.run() == BOTH and "manifest" in comparison.reasons["a"]
    monkeypatch.setattr(code_manifest, "MAX_FILES", 3)
    assert comparison.run() == comparison.run() == BOTH and "too many" in comparison.reasons["a"]


def test_what_runs_write_makes_no_rerun():
    def work():
        for path in ("model.pt", "out/args.yaml", "generated.py", "data/rows.csv", "conf/x.yaml"):
            write(path, os.urandom(8).hex())

    comparison = Comparison()
    comparison.run(work, work)
    assert comparison.run() == set()
    write("model.pt"), shutil.rmtree("out")
    assert comparison.run() == set()
    write("generated.py", "edited")
    assert comparison.run(work, work) == BOTH
    assert comparison.run() == set()
    assert not [record for record in comparison.stored["a"] if record.energy.warnings]


def test_runs_before_and_after_an_edit_are_not_pooled_or_kept():
    comparison = Comparison()
    comparison.run(lambda: None, lambda: write("pr/fast.sh"), lambda: None)
    before, during, after = comparison.stored["b"]
    assert before.command.version == during.command.version != after.command.version
    assert "pr/fast.sh" in during.energy.warnings[0]
    write("pr/fast.sh", "first")
    assert comparison.run() == {"b"}


@pytest.mark.parametrize(
    "climb", ["Path(__file__).resolve().parents[1]", "dirname(dirname(abspath(__file__)))"]
)
def test_code_that_a_script_finds_from_its_own_path_is_watched(climb):
    write("../other/exp/t.py", f"sys.path.insert(0, {climb})")
    write("../other/lib/model.py", "first")
    comparison = after_a_run("sh base/train.sh", "./../other/exp/t.py")
    write("../other/lib/model.py")
    assert comparison.run() == {"b"}


@pytest.mark.parametrize("path", ["prompt.md", "data/more.csv"])
def test_prose_and_new_files_count_if_the_code_reads_them(path):
    write("pr/read.py", 'open("prompt.md"); glob("data/*.csv")')
    write("prompt.md", "first")
    comparison = after_a_run("./pr/read.py", "./pr/read.py 2")
    write(path)
    assert comparison.run() == BOTH


def test_a_variable_that_only_resembles_a_password_is_watched(monkeypatch):
    write("pr/model.py", 'os.environ["NUM_PASSES"]')
    comparison = after_a_run()
    monkeypatch.setenv("NUM_PASSES", "5")
    assert comparison.run() == BOTH


def test_defaults_that_a_run_wrote_and_its_user_edited_count():
    write("pr/model.py", 'json.load(open("hp.json"))')
    comparison = Comparison()
    comparison.run(lambda: write("hp.json", "defaults"))
    assert comparison.run() == set()
    write("hp.json")
    assert comparison.run() == BOTH


def test_the_output_of_a_run_by_hand_is_no_edit_when_a_run_replaces_it():
    write("out/a-0/config.json", "by hand")
    comparison = Comparison()
    comparison.run(lambda: write("out/a-0/config.json"), lambda: write("out/a-1/config.json"))
    assert comparison.run() == set()
    assert len({record.command.version for record in comparison.stored["a"]}) == 1
