"""A results folder: runs/RUN_ID/ is the truth, and results.csv is rebuilt from it."""

import csv
import logging
import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from e2am.common import environment, files
from e2am.common.errors import UserError
from e2am.common.paths import expand
from e2am.results import emissions, overlap, table
from e2am.results.identity import is_bytecode_hash, is_same_run
from e2am.results.record import Record, Status, parse
from e2am.results.table_file import TableFile

log = logging.getLogger(__name__)

Epoch = dict[str, Any]


class Busy(UserError):
    """Another process has claimed the job."""


class Run(NamedTuple):
    record: Record
    epochs: list[Epoch]


class Store:
    def __init__(self, root: str | Path) -> None:
        self.root = expand(root)
        self.table_path = self.root / "results.csv"
        self.skipped: dict[Path, str] = {}

    def folder(self, record: Record) -> Path:
        return self.root / "runs" / record.run_id

    def check_writable(self, setting: str = "results_dir=") -> None:
        """`setting` is how its user would choose another."""
        try:
            for folder in (self.root, self.root / "runs", self.root / ".locks"):
                folder.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
                    probe.write(b"e2am")
        except OSError as error:
            raise UserError(
                f"cannot write to the results folder {self.root} ({error.strerror}). "
                f"Choose another with {setting}."
            ) from None
        existing = TableFile(self.table_path)
        if not existing.is_ours:
            raise UserError(
                f"{self.table_path} is not e2am's table, and would be overwritten. "
                f"Move it, or choose another {setting}."
            )
        if self.table_path.exists() and not existing.is_stamped:
            # Once a run's figures have changed, its old row would look like an edit.
            existing.stamp_if_unedited(_rows(self.records(quiet=True)))

    def records(self, quiet: bool = False) -> list[Record]:
        """Every readable record, oldest first. Unless `quiet`, each other one is named once."""
        records = []
        for path in sorted(self.root.glob("runs/*/run.json")):
            try:
                record = parse(path.read_bytes())
                if record.run_id != path.parent.name:
                    raise ValueError(
                        f"its folder should have the name of its run_id ({record.run_id})"
                    )
                record.code = {part: self._translated(old) for part, old in record.code.items()}
                records.append(record)
            except (OSError, ValueError) as error:
                if not quiet:
                    self._skip(path, error)
        overlap.mark(records)
        return sorted(records, key=lambda record: record.started_at)

    def translate(self, bytecode_hash: str, code_hash: str) -> None:
        """From now on, records that hold the first are read as if they held the second."""
        with suppress(OSError):  # In a folder that is read-only, it is worked out each time.
            files.write_text(self.root / ".hashes" / bytecode_hash, code_hash)

    def _translated(self, code_hash: str) -> str:
        path = self.root / ".hashes" / code_hash
        return path.read_text() if is_bytecode_hash(code_hash) and path.is_file() else code_hash

    def _skip(self, path: Path, error: Exception) -> None:
        if path not in self.skipped:
            self.skipped[path] = str(getattr(error, "strerror", None) or error)
            log.warning("skipped %s: %s.", path, self.skipped[path])

    def save(self, record: Record) -> None:
        if environment.variables_in(record.config):
            said = record.model_dump(include={"error", "techniques"})
            hidden = environment.hidden_in(said, record.config)
            record = Record.model_validate(record.model_dump() | hidden)
        files.write_text(self.folder(record) / "run.json", record.model_dump_json(indent=1) + "\n")

    def save_epochs(self, record: Record, epochs: Sequence[Mapping[str, Any]]) -> None:
        columns = dict.fromkeys(column for epoch in epochs for column in epoch)
        files.write_csv(self.folder(record) / "epochs.csv", columns, epochs)

    def epochs(self, record: Record) -> list[Epoch]:
        """The run's curve, as numbers. Empty if it has none, or if the file is damaged."""
        path = self.folder(record) / "epochs.csv"
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                rows = list(csv.DictReader(file))
            return [{key: _number(value) for key, value in row.items()} for row in rows]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, TypeError, csv.Error):
            self._skip(path, ValueError("it is damaged"))
            return []

    def rebuild_table(self, latest: Record | None = None) -> None:
        """`latest` is the caller's copy of a stored record, and learns if it overlapped."""
        with FileLock(self.root / ".locks" / "table.lock"):
            records = self.records()
            with _unless_held_open():
                TableFile(self.table_path).write(_rows(records))
            with _unless_held_open():
                emissions.write(self.root / emissions.FILE, [r for r in records if r.has_row])
        if latest:
            latest.overlapped = any(r.overlapped for r in records if r.run_id == latest.run_id)

    def follow_runs(self, records: list[Record]) -> None:
        """Rebuild the table if run folders were copied in or deleted, unless it is read-only."""
        with suppress(OSError):
            existing = TableFile(self.table_path)
            stale = existing.run_ids != {record.run_id for record in records if record.has_row}
            if stale and self.table_path.exists() and existing.is_ours and not self.skipped:
                (self.root / ".locks").mkdir(exist_ok=True)
                self.rebuild_table()

    @contextmanager
    def claim(self, wanted: Record, wait: bool = True) -> Iterator[list[Record]]:
        """Yields the earlier runs of the same job, and keeps other processes off it meanwhile."""
        lock = FileLock(self._lock_path(wanted))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if not wait:
                raise Busy("another process is running this configuration.") from None
            log.info("Another process is running this configuration. Waiting for it.")
            lock.acquire()
        try:
            earlier = (record for record in self.records() if is_same_run(record, wanted))
            yield [record for record in earlier if record.control == wanted.control]
        finally:
            lock.release()

    def status_of(self, record: Record) -> Status:
        """A run that was killed still says that it is running."""
        is_dead = record.status == "running" and not self.is_claimed(record)
        return "interrupted" if is_dead else record.status

    def is_claimed(self, record: Record) -> bool:
        """The system drops a lock when its process dies, however that happens."""
        if not (record.config_key.isalnum() and self._lock_path(record).exists()):
            return False
        try:
            with FileLock(self._lock_path(record), timeout=0):
                return False
        except OSError:  # Held, or in a folder where this user cannot tell.
            return True

    def _lock_path(self, record: Record) -> Path:
        name = f"{record.config_key}-control" if record.control else record.config_key
        return self.root / ".locks" / f"{name}.lock"


def _rows(records: list[Record]) -> list[dict[str, Any]]:
    return [table.row(record) for record in records if record.has_row]


@contextmanager
def _unless_held_open() -> Iterator[None]:
    """On Windows, a file that a spreadsheet has open cannot be replaced."""
    try:
        yield
    except PermissionError as error:
        name = error.filename2 or error.filename
        log.warning("cannot update %s. Close it, and the next run will bring it up to date.", name)


def load(roots: Sequence[str | Path]) -> tuple[list[Run], dict[Path, str]]:
    """The runs of several folders, each once, and the files that had to be skipped, with why."""
    runs: dict[str, Run] = {}
    skipped: dict[Path, str] = {}
    for store in map(Store, roots):
        if not store.root.is_dir():
            raise UserError(f"{store.root} is not a results folder. `e2am train` makes one.")
        records = store.records()
        if records:
            store.follow_runs(records)
        for record in records:
            record.status = store.status_of(record)
            if record.finished or record.run_id not in runs:
                runs[record.run_id] = Run(record, store.epochs(record))
        skipped |= store.skipped
    if not any(run.record.finished for run in runs.values()):
        inside = [str(path.parent) for root in roots for path in sorted(Path(root).glob("*/runs"))]
        hint = f" These folders inside it have runs: {', '.join(inside)}." if inside else ""
        if runs:
            hint += f" It has: {count_unfinished(runs.values())}."
        raise UserError(f"no finished run in {', '.join(map(str, roots))}.{hint}")
    overlap.mark(run.record for run in runs.values())
    return list(runs.values()), skipped


def count_unfinished(runs: Iterable[Run]) -> str:
    statuses = Counter(run.record.status for run in runs if not run.record.finished)
    return ", ".join(f"{count} {status}" for status, count in statuses.items())


def _number(text: str) -> float | None:
    value = math.nan if text == "" else float(text)
    return value if math.isfinite(value) else None
