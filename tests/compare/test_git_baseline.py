"""What the baseline of --git runs and sees, in real repositories."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest

from e2am.common.errors import UserError
from e2am.compare import git_local_files
from e2am.compare.git_baseline import GitBaseline
from tests.support.repositories import ALONE, commit, git, snapshot, write

pytestmark = pytest.mark.skipif(
    sys.platform == "win32" or not shutil.which("git"), reason="needs git and a POSIX shell"
)
PYTHON = ".venv/bin/python"


@pytest.fixture(autouse=True)
def repository(own_folder, tmp_path, monkeypatch):
    for name, value in ALONE.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    root = tmp_path / "project"
    files = {"run.sh": "echo old", "src/lib/__init__.py": "print('old')", ".gitignore": "local*\n"}
    commit(files, root)
    write({"run.sh": "echo new", "src/lib/__init__.py": "print('new')"}, root)
    monkeypatch.chdir(root)
    return root


def baseline(ref="main", share=()):
    return GitBaseline(ref, list(share), Path(tempfile.gettempdir()).with_name("results"))


def outputs(line, ref="main", share=()):
    """What the baseline and the working tree print."""
    with baseline(ref, share) as sides:
        sides.prepare(line)
        printed = []
        for call in (sides.invocation(0, line), sides.invocation(1, line)):
            options = {"cwd": call.folder, "env": call.environment(), "text": True}
            result = subprocess.run(call.line, shell=True, capture_output=True, **options)
            printed.append(" ".join(result.stdout.split()))
        sides.check_imports()
    return printed


def site_packages():
    venv.create(".venv", symlinks=True)
    return next(Path(".venv").glob("lib/*/site-packages"))


def test_nothing_of_the_users_is_touched(tmp_path, monkeypatch):
    git("config", "core.splitIndex", "true")
    git("stash")
    write({"run.sh": "echo staged"})
    git("add", "run.sh")
    write({"run.sh": "echo new", "notes.txt": "mine"})
    for hook in ("post-checkout", "post-index-change", "reference-transaction"):
        write({f".git/hooks/{hook}": f"#!/bin/sh\ntouch {tmp_path}/hooked"})
        Path(".git/hooks", hook).chmod(0o755)
    monkeypatch.setenv("GIT_INDEX_FILE", str(Path(".git/index").resolve()))  # As in a hook.
    before = snapshot()
    assert outputs("sh run.sh; ls notes.txt") == ["old", "new notes.txt"]
    assert snapshot() == before
    assert not (tmp_path / "hooked").exists() and not list((tmp_path / "tmp").iterdir())


def test_the_checkout_is_whole_and_knows_its_commit(monkeypatch):
    first = commit({".gitattributes": "src export-ignore", "other/file": "here"})
    commit({})
    git("sparse-checkout", "set", "other")
    monkeypatch.chdir("other")
    line = "cat ../src/lib/__init__.py; echo; git rev-parse HEAD; git status --short"
    assert outputs(line, "HEAD~1")[0] == f"print('new') {first}"


def test_a_shallow_clone_and_a_linked_worktree(repository, monkeypatch):
    commit({"run.sh": "echo second"})
    git("clone", "--depth=1", repository.as_uri(), "../clone")
    git("worktree", "add", "../linked")
    for folder, ref in (("../clone", "origin/main"), ("../linked", "main")):
        monkeypatch.chdir(folder)
        write({"run.sh": "echo third"})
        assert outputs("git log > /dev/null && sh run.sh", ref) == ["second", "third"]
    monkeypatch.chdir("../clone")
    with pytest.raises(UserError, match="It is a shallow clone"):
        baseline("HEAD~1")
    git("checkout", "--detach")
    git("branch", "--delete", "main")
    with pytest.raises(UserError, match="Did you mean origin/main"):
        baseline()


def test_a_submodule_is_at_the_commits_own_version(tmp_path):
    commit({"part.sh": "echo old"}, tmp_path / "part")
    git("submodule", "add", tmp_path / "part", "part")
    commit({})
    commit({"part.sh": "echo new"}, "part")
    state, before = baseline().state, snapshot()
    assert outputs("sh part/part.sh") == ["old", "new"]
    assert snapshot() == before
    write({"part/added.txt": "1"})
    assert baseline().state != state


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs Git LFS")
def test_large_files_have_their_contents():
    git("lfs", "install", "--local")
    git("lfs", "track", "*.dat")
    commit({"big.dat": "old"})
    write({"big.dat": "new"})
    shutil.rmtree(".git/hooks")
    assert outputs("cat big.dat") == ["old", "new"]
    assert not Path(".git/hooks").exists()


@pytest.mark.parametrize("ref", ["nowhere", "", "--all", "main:run.sh", "^main", "main..main"])
def test_what_is_no_commit_is_refused(ref):
    with pytest.raises(UserError, match="has no commit"):
        baseline(ref)


def test_bad_places_are_refused(tmp_path, monkeypatch):
    Path("fresh").mkdir()
    monkeypatch.chdir("fresh")
    with pytest.raises(UserError, match="has no folder fresh"):
        outputs("true")
    monkeypatch.chdir(tmp_path / "tmp")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    with pytest.raises(UserError, match="inside a repository"):
        baseline()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="needs git"):
        baseline()


def test_it_takes_one_command():
    sides = baseline()
    first, second = sides.variants(["echo {n}"], [], ["n=1"])
    assert (first.name[:8], second.name, second.line(0)) == ("main at ", "working tree", "echo 1")
    for arguments in ((["a", "b"], [], []), (["a {n}"], [], ["n=1,2"]), (["a"], ["one"], [])):
        with pytest.raises(UserError, match="--git"):
            sides.variants(*arguments)


def test_ignored_data_is_copied_and_builds_are_not(tmp_path):
    write({"local/a.csv": "data", "local-build/app.o": "", "local-build/paths.txt": "built"})
    write({"outside.txt": " outside"}, tmp_path)
    Path("local-link").symlink_to("../outside.txt")
    line = "cat local/a.csv local-link local-build/paths.txt"
    assert outputs(line) == ["data outside", "data outsidebuilt"]
    outputs("grep -q old run.sh && echo overwritten > local/a.csv")
    assert Path("local/a.csv").read_text() == "data"


def test_what_is_copied_and_what_is_left_out_are_named(caplog):
    write({"local/a.csv": "data", "local/download.sh": "", "local-cache/data.bin": "made"})
    with caplog.at_level("INFO", "e2am"):
        assert outputs("cat local/a.csv local-cache/data.bin") == ["made", "datamade"]
    assert "as they are now: local-cache." in caplog.text and "lacks local," in caplog.text


def test_a_shared_program_is_refused():
    write({"local/train": "#!/bin/sh\necho built", "local/a.csv": "data"})
    Path("local/train").chmod(0o755)
    assert outputs("cat local/a.csv", share=["local"]) == ["data", "data"]
    with pytest.raises(UserError, match="train is a program"):
        outputs("local/train", share=["local"])


def test_an_edit_is_told_from_what_both_sides_write():
    commit({"steps.txt": "1", "metrics.csv": "0"})
    with baseline() as sides:
        sides.prepare("true")
        for position in (0, 1):
            Path(sides.invocation(position, "true").folder or ".", "metrics.csv").write_text("new")
        assert sides.edited_files() == []
        write({"steps.txt": "2"})
        assert sides.edited_files() == [Path("steps.txt")]


def test_large_or_untracked_data_is_shared_on_request(monkeypatch, caplog):
    monkeypatch.setattr(git_local_files, "MAX_COPIED_BYTES", 3)
    commit({"data/README": ""})
    write({"local.csv": "large ", "data/b.csv": "untracked"})
    line = "cat local.csv data/b.csv"
    assert outputs(line)[0] == "" and "the baseline lacks local.csv" in caplog.text
    assert outputs(line, share=["local.csv", "data"])[0] == "large untracked"
    for path in ("src", ".", "run.sh", "missing", ".."):
        with pytest.raises(UserError, match="--share"):
            baseline(share=[path])
    Path("local_modules").mkdir()
    Path("local_modules/lib").symlink_to("../src/lib")
    with pytest.raises(UserError, match="is a link to it"):
        baseline(share=["local_modules"])


def test_paths_into_the_working_tree_lead_to_the_checkout(repository, monkeypatch):
    write({"run.sh": "echo old", "bin/tool": "#!/bin/sh\necho old"})
    Path("bin/tool").chmod(0o755)
    Path("linked.sh").symlink_to(repository / "run.sh")
    commit({})
    write({"run.sh": "echo new", "bin/tool": "#!/bin/sh\necho new"})
    monkeypatch.setenv("PROJECT", str(repository))
    monkeypatch.setenv("PATH", f"{repository}/bin:{os.environ['PATH']}")
    line = f"sh {repository}/run.sh; sh $PROJECT/run.sh; tool; sh linked.sh; sh ../project/run.sh"
    assert outputs(line) == [" ".join([word] * 5) for word in ("old", "new")]


@pytest.mark.parametrize("way", ["PYTHONPATH", "editable"])
def test_the_baseline_imports_its_own_package(way, repository, monkeypatch):
    site = site_packages()
    if way == "editable":
        write({".venv/.gitignore": "*"})  # As uv and Python 3.13 do.
        (site / "lib.pth").write_text(str(repository / "src"))
    else:
        monkeypatch.setenv("PYTHONPATH", str(repository / "src"))
    assert outputs(f"{PYTHON} -c 'import lib'") == ["old", "new"]
    assert not list(Path("src").rglob("__pycache__"))
    with pytest.raises(UserError, match="Python ignores the PYTHONPATH"):
        outputs(f"{PYTHON} -u -I -c 'import lib'")


def test_an_installed_copy_is_refused(repository):
    site = site_packages()
    origin = json.dumps({"url": repository.as_uri(), "dir_info": {}})
    files = {"lib-1.dist-info/direct_url.json": origin, "lib-1.dist-info/RECORD": "lib.py,,"}
    write(files | {"lib.py": "print('new')"}, site)
    assert outputs(f"{PYTHON} -c 'print(1)'") == ["1", "1"]
    with pytest.raises(UserError, match="imported lib-1, which was installed from it"):
        outputs(f"{PYTHON} -c 'import lib'")


def test_other_ways_to_the_working_tree_are_refused(repository, tmp_path, monkeypatch):
    site_packages()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (tmp_path / "alias").symlink_to(repository)
    paths = f"import sys; sys.path.append('{repository}/src')"
    commit({"fixed.sh": f"cd {repository} && sh run.sh", "paths.py": paths})
    for line, cause in {
        "sh ~/project/run.sh": "run.sh leads there",
        "cd $HOME/project && true": "leads there",
        f"sh {tmp_path}/alias/run.sh": "run.sh leads there",
        "sh fixed.sh": "fixed.sh has the path",
        f"{PYTHON} -c 'import paths, lib'": "the baseline imported .*__init__.py",
        "pip install . && true": "pip would install",
    }.items():
        with pytest.raises(UserError, match=f"both sides would run .*{cause}"):
            outputs(line)


def test_every_change_makes_another_state():
    states = [baseline().state]
    for change in ({"prompt.md": "a"}, {"prompt.md": "b"}, {".hidden/x": ""}, {"run.sh": ""}):
        write(change)
        states.append(baseline().state)
    commit({})
    states.append(baseline().state)
    assert len(set(states)) == len(states)
    write({"run.sh": "", "train.log": "", "src/__pycache__/a.pyc": ""})
    assert baseline().state == states[-1]


def test_a_checkout_in_use_is_not_cleared():
    with baseline() as first:
        first.prepare("true")
        with baseline():
            assert (first.invocation(0, "true").folder / "run.sh").exists()
