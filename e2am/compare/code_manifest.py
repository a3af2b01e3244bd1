"""A manifest: the state of the files and environment variables that some commands may depend on."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from e2am.compare import file_kinds
from e2am.compare.code_scope import Scope

# Past either, a look would take too long to be worth the runs that it might save.
MAX_FILES, MAX_SKIPPED = 250_000, 3_000_000
# Files beyond it, the largest first, count as changed as soon as they are touched.
HASH_BUDGET_BYTES = 2**29
# In place of a file's name: the names of all the pictures and sounds of a named folder.
MEDIA = "*"
_IN_RESULTS = {"runs", "sweeps", "results.csv", "emissions.csv"}
# These differ from one shell or job to the next, or are secrets. PATH counts by what it finds.
_UNWATCHED_VARIABLES = re.compile(
    r"_|(OLD)?PWD|SHLVL|PATH|TERM.*|COLUMNS|LINES|DISPLAY|HOSTNAME|TMUX.*|STY|WINDOWID|TMPDIR"
    r"|(SSH|XDG|DBUS|VSCODE|GITHUB|RUNNER|CI|SLURM|PBS|PYTEST|E2AM)_.*"
    r"|.*(API_?KEY|ACCESS_KEY|SECRET|PASSW(OR)?D)|(HF|HUB|GH|API|AUTH|ACCESS)_TOKEN|.*_PASS"
)

# Size, time of the last write, time of the last change of any kind, and a hash or nothing.
Entry = tuple[int, int, int, str]


class Manifest(BaseModel):
    files: dict[str, Entry] = {}
    # Digests, too short to give a value away.
    variables: dict[str, str] = {}
    # Why it cannot vouch for its runs, if it cannot.
    doubt: str | None = None


class _TooManyFiles(Exception):
    pass


def digest(data: str | bytes) -> str:
    return hashlib.sha256(os.fsencode(data)).hexdigest()[:16]


def entry_for(path: str) -> Entry | None:
    """An empty file counts as none, since `e2am compare > out.json` finds one and leaves more."""
    with suppress(OSError, ValueError):
        status = os.stat(path)  # noqa: PTH116
        if stat.S_ISREG(status.st_mode) and (status.st_size or file_kinds.is_code(path)):
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns, ""
    return None


def _hash(path: str) -> str:
    with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        contents = hashlib.sha256()
        while block := file.read(2**18):
            contents.update(block)
        return contents.hexdigest()[:16]
    return ""


def is_same(path: str, then: Entry | None, now: Entry | None) -> bool:
    if then is None or now is None:
        return then == now
    if then[:3] == now[:3] and not path.endswith(MEDIA):
        return True
    return then[0] == now[0] and bool(then[3]) and then[3] == (now[3] or _hash(path))


def changed_files(then: Manifest, now: Manifest) -> list[str]:
    """One that `now` did not look at, as when fewer seeds name fewer files, is looked at here."""
    return sorted(
        path
        for path in then.files.keys() | now.files.keys()
        if not is_same(path, then.files.get(path), now.files.get(path) or entry_for(path))
    )


def add_hashes(manifest: Manifest, earlier: Iterable[Manifest]) -> None:
    """So that a `touch` or a checkout changes nothing. Earlier ones are kept where they hold."""
    files, budget = manifest.files, HASH_BUDGET_BYTES
    for known in earlier:
        for path, entry in known.files.items():
            if (now := files.get(path)) and not now[3] and now[:3] == entry[:3]:
                files[path] = entry
    for path in sorted(files, key=lambda path: files[path][0]):
        size, written, changed, known_hash = files[path]
        if (budget := budget - size) >= 0 and not known_hash:
            files[path] = size, written, changed, _hash(path)


class _Walk:
    def __init__(self, named_folders: set[str]) -> None:
        self.files: dict[str, Entry] = {}
        self._named_folders, self._skipped = named_folders, 0
        self._visited: set[str] = set()

    def add_file(self, path: str) -> None:
        if entry := entry_for(path):
            self.files[path] = entry
        if len(self.files) > MAX_FILES:
            raise _TooManyFiles

    def add_folder(self, root: str) -> None:
        # With each folder, those on the way to it: a link may lead back to one of them.
        pending: list[tuple[str, bool, tuple]] = [(root, False, ())]
        while pending:
            folder, is_named, parents = pending.pop()
            with suppress(OSError):
                status = os.stat(folder)  # noqa: PTH116
                identity = status.st_dev, status.st_ino
                if folder not in self._visited and identity not in parents:
                    self._visited.add(folder)
                    is_named |= folder in self._named_folders
                    inner = self._scan(folder, is_named)
                    pending += [(path, is_named, (*parents, identity)) for path in inner]

    def _scan(self, folder: str, is_named: bool) -> Iterator[str]:
        """Adds its files, and yields its folders."""
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing}
        if _is_generated(folder, entries):
            return
        is_results = "runs" in entries and _holds_runs(Path(folder, "runs"))
        prefix, media = "" if folder == "." else folder.rstrip(os.sep) + os.sep, []
        for name, entry in entries.items():
            self._skipped += 1
            if is_results and name in _IN_RESULTS:
                continue
            if file_kinds.MEDIA.search(name):
                media.append(name)
            elif entry.is_dir():
                if not name.startswith(".") and name != "__pycache__":
                    # From a folder above the current one, the way leads back to it.
                    is_above = prefix.startswith("..")
                    yield os.path.relpath(prefix + name) if is_above else prefix + name
            elif (is_named or not file_kinds.PROSE.search(name)) and not file_kinds.is_litter(name):
                self.add_file(prefix + name)
        if media and is_named:
            self.files[prefix + MEDIA] = len(media), 0, 0, digest("/".join(sorted(media)))
        if self._skipped > MAX_SKIPPED:
            raise _TooManyFiles


def _holds_runs(folder: Path) -> bool:
    """Whether it is e2am's. Other tools have a `runs` too."""
    return (folder.parent / ".locks").is_dir() or any(folder.glob("*-s*-*/run.json"))


def _is_generated(folder: str, entries: dict[str, os.DirEntry]) -> bool:
    """A virtual environment, or one of e2am's reports or exports."""
    if folder == ".":
        return False
    is_export = "e2am" in entries and Path(folder, "e2am", "records.jsonl").exists()
    is_report = {"report.html", "summary.csv", "ablation.csv"} <= entries.keys()
    return is_export or is_report or "pyvenv.cfg" in entries or "conda-meta" in entries


def take(scopes: Sequence[Scope]) -> Manifest:
    """Without hashes, which only `add_hashes` spends time on."""
    walk = _Walk({folder for scope in scopes for folder in scope.named_folders})
    try:
        for folder in sorted({folder for scope in scopes for folder in scope.folders}):
            walk.add_folder(folder)
        for path in {path for scope in scopes for path in scope.files | scope.package_files}:
            walk.add_file(path)
    except _TooManyFiles:
        return Manifest(doubt="its folders hold too many files to watch")
    text = "\n".join(scope.text for scope in scopes)
    variables = {
        name: digest(f"{name}={value}")[:6]
        for name, value in os.environ.items()
        if not _UNWATCHED_VARIABLES.fullmatch(name)
        or re.search(rf"\$\{{?{re.escape(name)}\b", text)
    }
    return Manifest.model_construct(files=walk.files, variables=variables)
