"""`--git`: one command in a temporary checkout of a commit, and in the working tree."""

import json
import logging
import os
import re
import shutil
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from e2am.common import files
from e2am.common.errors import UserError
from e2am.common.paths import expand
from e2am.compare import command_lines, file_kinds, git_local_files, named_files
from e2am.compare.code_manifest import digest
from e2am.compare.code_scope import Scope
from e2am.compare.code_store import CodeStore
from e2am.compare.command_lines import CommandVariant
from e2am.compare.command_run import Invocation
from e2am.compare.git_leaks import Leaks
from e2am.compare.git_local_files import is_cache, is_environment
from e2am.compare.git_repository import LOCATING_VARIABLES, Repository
from e2am.report.wording import listed

log = logging.getLogger(__name__)

_PREFIX, _LOCK, _CLAIMED = "e2am-git-", "lock", "claimed"
# What e2am writes into a results folder, which may hold the user's files too.
_RESULTS = ("runs", "report", ".locks", ".code", "results.csv", "emissions.csv", "gate.md")


class GitBaseline:
    """The checkout is made once a run needs it, and goes at the end of the `with` block."""

    def __init__(self, ref: str, shared: list[str], results: Path) -> None:
        self._repository = repository = Repository.around(Path.cwd())
        self._root, self.commit = repository.root, repository.commit(ref)
        self._subfolder = Path.cwd().resolve().relative_to(self._root)
        short = self.commit[:7]
        self._name = short if self.commit.startswith(ref) else f"{ref} at {short}"
        if Path(tempfile.gettempdir()).resolve().is_relative_to(self._root):
            raise UserError("--git needs a temporary folder outside the repository. Set TMPDIR.")
        self._results, self._results_are_new = results.resolve(), not os.path.lexists(results)
        self._outputs = {Path(os.path.abspath(p)) for p in CodeStore(results).outputs.files}  # noqa: PTH100
        self._tracked, self._ignored = repository.tracked(), repository.ignored()
        untracked = repository.untracked()
        folders = {name.parent for name in untracked if name.name == "pyvenv.cfg"}
        self._environments = sorted(
            name for name in {*self._ignored, *untracked, *folders} if self._is_environment(name)
        )
        self._shared = list(map(self._shared_name, shared))
        self._untracked = [name for name in untracked if self._may_be_input(name)]
        self._leaks = Leaks(self._root, self._tracked, self._shared, self._environments)
        for name in self._shared:
            self._leaks.check_shared(name)
        # Runs of another state are never reused, nor pooled with these.
        self._contents = self._read_working_tree()
        state = json.dumps([self._contents, sorted(map(str, self._shared))], sort_keys=True)
        self.state = f"{self.commit}+{digest(state)}"
        self._cleanup = ExitStack()
        self._temporary: Path | None = None
        self._left_out: list[Path] = []

    def __enter__(self) -> "GitBaseline":
        _clear_leftovers()
        if self._results_are_new and self._results.is_relative_to(self._root):
            files.write_text(self._results / ".gitignore", "*\n")  # `git status` stays as it was.
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def variants(
        self, templates: list[str], names: list[str], params: list[str]
    ) -> list[CommandVariant]:
        """The one command, as the baseline and in the working tree."""
        if len(command_lines.variants(templates, [], params)) > 1:
            raise UserError("--git takes one command, and one value for each --param.")
        if len(names) not in (0, 2):
            raise UserError("with --git, give --name twice: for the commit, then the working tree.")
        if names:
            return command_lines.variants(templates * 2, names, params)
        sides = command_lines.variants(templates * 2, [], params)
        labels = [self._name, "working tree"]
        return [replace(v, name=name, label=name) for v, name in zip(sides, labels, strict=True)]

    def _is_environment(self, name: Path) -> bool:
        return name != Path() and is_environment(self._root / name)

    def _shared_name(self, text: str) -> Path:
        whole = Path(os.path.abspath(expand(text)))  # noqa: PTH100
        path = whole.parent.resolve() / whole.name
        if not (os.path.exists(path) and path.is_relative_to(self._root)):  # noqa: PTH110
            raise UserError(f"--share takes a file or folder in the repository, not '{text}'.")
        name = path.relative_to(self._root)
        if name in self._tracked or any(
            path.is_relative_to(name) and file_kinds.is_source(path.name) for path in self._tracked
        ):
            raise UserError(f"--share is for data that git does not track, and it tracks {text}.")
        return name

    def _is_from_runs(self, path: Path) -> bool:
        if path.is_relative_to(self._results) and path != self._results:
            first = path.relative_to(self._results).parts[0]
            if first in (*_RESULTS, ".gitignore") or first.startswith("warmup-"):
                return True
        return path in self._outputs and not file_kinds.is_source(path.name)

    def _may_be_input(self, name: Path) -> bool:
        is_linked = any(map(name.is_relative_to, [*self._shared, *self._environments]))
        path = self._root / name
        return not (is_linked or is_cache(path) or self._is_from_runs(path))

    def _read_working_tree(self) -> dict[str, object]:
        """Of every file that a commit of all changes would hold. Links count by their targets."""
        names = [name for name in self._tracked if not self._is_from_runs(self._root / name)]
        names += [name for name in self._untracked if not file_kinds.is_litter(name.name)]
        return {
            str(name): (named_files.fingerprint(str(path)), os.access(path, os.X_OK))
            if not (path := self._root / name).is_symlink()
            else str(path.readlink())
            for name in names
        }

    def edited_files(self) -> list[Path]:
        """Tracked ones that changed since the start, unless the baseline wrote its copy too."""
        if not self._temporary:
            return []
        now = self._read_working_tree()
        changed = [n for n in self._tracked if now.get(str(n)) != self._contents.get(str(n))]
        return sorted(
            n for n in changed if _written_at(self._checkout / n) == self._checked_out_at[n]
        )

    def prepare(self, line: str) -> None:
        """Make the checkout, unless the baseline can be seen to reach the working tree's code."""
        self._temporary = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        self._cleanup.callback(shutil.rmtree, self._temporary, ignore_errors=True)
        self._cleanup.enter_context(FileLock(self._temporary / _LOCK))
        (self._temporary / _CLAIMED).touch()
        self._checkout = checkout = self._temporary / "checkout" / self._root.name
        self._scope = Scope([line])
        for path in filter(Path.is_symlink, self._repository.check_out(self.commit, checkout)):
            git_local_files.redirect_link(path, path.readlink(), self._root, checkout)
        if not (checkout / self._subfolder).is_dir():
            raise UserError(f"{self._name} has no folder {self._subfolder} to run in.")
        # uv would point the user's environment at the checkout. Without one, it makes its own.
        uses_uv = any(Path(name).stem == "uv" for name in self._scope.files)
        for name in [*self._shared, *([] if uses_uv else self._environments)]:
            self._link(name)
        ignored = [name for name in self._ignored if self._may_be_input(name)]
        self._left_out = git_local_files.copy_data(
            self._root, ignored, checkout, self._is_from_runs
        )
        if copied := [
            name
            for name in ignored
            if name not in self._left_out and self._root / name != self._results
        ]:
            log.info(
                "Both sides get these ignored files, as they are now: %s.", self._shown(copied)
            )
        if self._left_out:
            log.warning(
                "the baseline lacks %s, as code or too large to copy. Data there needs --share.",
                self._shown(self._left_out),
            )
        self._checked_out_at = {name: _written_at(checkout / name) for name in self._tracked}
        self._leaks.check_line(self.invocation(0, line))
        self._leaks.check_scripts(self._scope, checkout, self._spellings())

    def _shown(self, names: list[Path]) -> str:
        return listed([os.path.relpath(self._root / name) for name in names])

    def _link(self, name: Path) -> None:
        """Where the commit has the folder too, as with a `data/README`, what it lacks is linked."""
        path, twin = self._root / name, self._checkout / name
        if not twin.parent.resolve().is_relative_to(self._checkout):
            return  # It is within something that is linked already.
        if not os.path.lexists(twin):
            git_local_files.link(twin, path)
        elif path.is_dir():
            for inner in path.iterdir():
                self._link(name / inner.name)

    def _spellings(self) -> list[str]:
        """The root's path, also as the shell has it if that leads through a link."""
        logical = Path(os.environ.get("PWD", self._root))
        aliases = (str(path) for path in (logical, *logical.parents) if path.is_absolute())
        return [str(self._root), *(a for a in aliases if Path(a).resolve() == self._root)]

    def _moved(self, text: str) -> str:
        """With the checkout's paths for the working tree's, except those of environments."""
        roots = "|".join(map(re.escape, self._spellings()))
        start, end = r"(?:(?<![\w./~-])|(?<=-[IL]))", r"(?![\w.-])"
        kept = "".join(rf"(?!{re.escape(os.sep + str(name))}{end})" for name in self._environments)
        return re.sub(f"{start}(?:{roots}){end}{kept}", lambda _: str(self._checkout), text)

    def invocation(self, position: int, line: str) -> Invocation:
        """The baseline has position 0."""
        # Each side compiles afresh, so the working tree's __pycache__ is neither read nor written.
        variables: dict[str, str | None] = {
            **dict.fromkeys([*LOCATING_VARIABLES, "PYTHONDONTWRITEBYTECODE"]),
            "PYTHONPYCACHEPREFIX": str(self._bytecode(position)),
        }
        if position:
            return Invocation(line, None, variables)
        moved = {name: new for name, old in os.environ.items() if (new := self._moved(old)) != old}
        # PYTHONPATH comes before editable installs. `src` comes before the folder that holds it.
        folders = sorted((str(path.resolve()) for path in self._scope.import_folders), reverse=True)
        if editable := [new for old in folders if (new := self._moved(old)) != old]:
            given = self._moved(os.environ.get("PYTHONPATH", ""))
            moved["PYTHONPATH"] = os.pathsep.join(filter(None, [given, *editable]))
        folder = self._checkout / self._subfolder
        return Invocation(self._moved(line), folder, {**moved, **variables})

    def _bytecode(self, position: int) -> Path:
        assert self._temporary
        return self._temporary / f"bytecode-{position}"

    def check_imports(self) -> None:
        """Call it once the baseline has run."""
        self._leaks.check_imports(self._bytecode(0))

    def missing_files_advice(self, output: str) -> str:
        """For a baseline that failed. Files that its output mentions come first."""
        names = [*self._left_out, *self._untracked]
        names.sort(key=lambda name: name.name not in output)
        advice = "Add --share PATH for data, and let the command build any program."
        return f" Its checkout lacks {self._shown(names)}. {advice}" if names else ""


def _written_at(path: Path) -> int:
    return path.lstat().st_mtime_ns if os.path.lexists(path) else 0


def _clear_leftovers() -> None:
    """Those of comparisons that were killed. The system drops a lock when its process dies."""
    for claimed in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_CLAIMED}"):
        with suppress(OSError):
            with FileLock(claimed.with_name(_LOCK), timeout=0):
                pass
            shutil.rmtree(claimed.parent, ignore_errors=True)
