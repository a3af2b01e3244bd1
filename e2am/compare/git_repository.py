"""A git repository that is only ever read, and checkouts of its commits in other folders."""

import logging
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from e2am.common.errors import UserError

log = logging.getLogger(__name__)

# A hook gets these, and they would lead every call to the user's own index or files.
LOCATING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# The first would start a daemon, and the second write into `.git`.
_SETTINGS = ("core.fsmonitor=false", "core.splitIndex=false", "core.sparseCheckout=false")
_LINK, _SUBMODULE = "120000", "160000"


class _GitFailed(UserError):
    pass


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    environment = {k: v for k, v in os.environ.items() if k not in LOCATING_VARIABLES}
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    result = subprocess.run(
        ["git", *settings, *arguments],
        cwd=folder,
        env=environment | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if result.returncode:
        said = result.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise _GitFailed(f"git cannot read the repository at {folder} ({said}).")
    return os.fsdecode(result.stdout).removesuffix("\n")


class Repository:
    def __init__(self, root: Path) -> None:
        self.root = root

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        if not shutil.which("git"):
            raise UserError("--git needs git, which is not on the PATH.")
        try:
            return cls(Path(_git(folder, "rev-parse", "--show-toplevel")).resolve())
        except _GitFailed as error:
            raise UserError(f"--git works inside a repository's working tree: {error}") from None

    def commit(self, ref: str) -> str:
        if commit := self._find(ref):
            return commit
        advice = "Fetch it, or name another."
        if self._find(f"origin/{ref}"):
            advice = f"Did you mean origin/{ref}?"
        elif self._git_path("shallow").exists():
            advice = "It is a shallow clone: fetch that commit, or all with git fetch --unshallow."
        raise UserError(f"the repository at {self.root} has no commit '{ref}'. {advice}")

    def _find(self, ref: str) -> str | None:
        verify = ("rev-parse", "--verify", "--end-of-options")
        try:  # In two steps, since `:/words` would take the suffix for part of its words.
            commit = _git(self.root, *verify, _git(self.root, *verify, ref) + "^{commit}")
        except _GitFailed:
            return None
        return commit if commit.isalnum() else None

    def _git_path(self, name: str) -> Path:
        return self.root / _git(self.root, "rev-parse", "--git-path", name)

    def _listed(self, *arguments: str) -> list[str]:
        return _git(self.root, *arguments).split("\0")[:-1]

    def tracked(self) -> list[Path]:
        """As the other lists: from the root, and with those of submodules."""
        return list(map(Path, self._listed("ls-files", "-z", "--recurse-submodules")))

    def untracked(self) -> list[Path]:
        """Files that git would offer to add."""
        return list(self._others())

    def ignored(self) -> list[Path]:
        """A folder stands for all that it holds."""
        found = set(self._others("--ignored", "--directory"))
        return sorted(path for path in found if found.isdisjoint(path.parents))

    def _others(self, *options: str) -> Iterator[Path]:
        yield from map(Path, self._listed("ls-files", "-zo", "--exclude-standard", *options))
        for entry in self._listed("ls-files", "-z", "--stage"):
            name = entry.partition("\t")[2]
            if entry.startswith(_SUBMODULE) and (self.root / name / ".git").exists():
                yield from (name / path for path in Repository(self.root / name)._others(*options))

    def check_out(self, commit: str, target: Path) -> list[Path]:
        """Make a repository at `target` that borrows this one's objects. Gives its symbolic links.

        `git worktree` would register it in `.git`, and `git archive` obeys export-ignore.
        """
        target.mkdir(parents=True, exist_ok=True)
        hash_name, git_folder = "sha1" if len(commit) == 40 else "sha256", target / ".git"
        _git(target, "init", "--quiet", "--template=", GIT_DEFAULT_HASH=hash_name)
        objects = os.fsencode(self._git_path("objects").resolve())
        (git_folder / "objects" / "info" / "alternates").write_bytes(objects + b"\n")
        (git_folder / "HEAD").write_text(commit)
        if (shallow := self._git_path("shallow")).exists():
            shutil.copyfile(shallow, git_folder / "shallow")
        # Under this repository's settings, for its filters. Git LFS installs hooks as it works.
        _git(
            target,
            *("-c", f"core.hooksPath={git_folder / 'unused-hooks'}"),
            *("read-tree", "--reset", "-u", "--no-recurse-submodules", commit),
            GIT_DIR=_git(self.root, "rev-parse", "--absolute-git-dir"),
            GIT_WORK_TREE=str(target),
            GIT_INDEX_FILE=str(git_folder / "index"),
        )
        links = []
        for entry in self._listed("ls-tree", "-rz", commit):
            details, _, name = entry.partition("\t")
            mode, _, content = details.split()
            if mode == _LINK:
                links.append(target / name)
            elif mode == _SUBMODULE and (self.root / name / ".git").exists():
                submodule = Repository(self.root / name)
                links += submodule.check_out(submodule.commit(content), target / name)
            elif mode == _SUBMODULE:
                log.warning("the submodule %s is not checked out, so the baseline lacks it.", name)
        return links
