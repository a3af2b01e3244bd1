"""Real git repositories, for the tests of `e2am compare --git`."""

import os
import subprocess
from pathlib import Path

ALONE = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_SETTINGS = ["user.name=Tester", "user.email=tester@example.org", "protocol.file.allow=always"]


def git(*arguments, folder="."):
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    command = ["git", "-C", str(folder), *settings, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **ALONE})
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def write(files, folder="."):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def commit(files, folder="."):
    write(files, folder)
    if not Path(folder, ".git").exists():
        git("init", "--initial-branch=main", folder=folder)
    git("add", "--all", folder=folder)
    git("commit", "--allow-empty", "--message=Change", folder=folder)
    return git("rev-parse", "HEAD", folder=folder)


def snapshot(folder="."):
    """Every file, also in `.git`, with its contents and the time of its last write."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    # Git renews the time of a split index's shared part whenever it reads it.
    return {
        path: (path.read_bytes(), path.stem == "sharedindex" or path.stat().st_mtime_ns)
        for path in files
    }
