"""A dataset's files. All are rebuilt from `records.jsonl`, which is what gets merged."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from e2am.analysis import cohorts, study
from e2am.common import files
from e2am.common.errors import UserError
from e2am.publish import card, records
from e2am.report import plots, summary
from e2am.report.sections import describe
from e2am.results import table
from e2am.results.store import Run

RECORDS, CARD = records.FILE, "README.md"
_ARROW = {str: pa.string(), int: pa.int64(), float: pa.float64()}
# What the Hub and file managers put in a folder that is otherwise empty.
_HARMLESS = (".gitattributes", ".DS_Store", "Thumbs.db", "desktop.ini")


@dataclass
class Export:
    """The local runs, as they are stored, and what their owner has allowed."""

    runs: list[Run]
    overwrite: bool = False
    with_commands: bool = False
    dry_run: bool = False


@dataclass
class Change:
    """What it takes to bring a dataset up to date. No files means nothing to do."""

    files: dict[str, bytes]
    stale: list[str]
    new_runs: int
    total_runs: int


def _parquet(types: dict[str, type], rows: list[dict[str, Any]]) -> bytes:
    # With an explicit schema, a column that is empty so far keeps its type.
    schema = pa.schema({name: _ARROW[kind] for name, kind in types.items()})
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows, schema), sink)
    return sink.getvalue().to_pybytes()


def _curves(runs: list[Run]) -> tuple[dict[str, type], list[dict[str, Any]]]:
    types: dict[str, type] = {"run_id": str, "variant_name": str, "seed": int, "epoch": int}
    rows = []
    for record, epochs in runs:
        for number, epoch in enumerate(epochs, 1):
            types |= {name: float for name in epoch if name not in types}
            names = {key: getattr(record, key) for key in ("run_id", "variant_name", "seed")}
            rows.append({**epoch, **names, "epoch": number})
    return types, rows


def _build(runs: list[Run], old_card: str) -> dict[str, bytes]:
    completed = [run for run in runs if run.record.has_row]
    studies = study.analyse_all(cohorts.gather(runs))
    sections = describe(studies)
    configs = {
        "runs": (
            {name: kind for name, (kind, _) in table.COLUMNS.items()},
            [table.row(run.record) for run in completed],
        ),
        "ablation": summary.as_published(studies),
        "summary": summary.by_variant(sections),
        "epochs": _curves(completed),
    }
    # The client cannot load a config without rows.
    paths = {name: f"data/{name}.parquet" for name, (_, rows) in configs.items() if rows}
    built = {path: _parquet(*configs[name]) for name, path in paths.items()}
    with tempfile.TemporaryDirectory() as folder:
        plots.draw(sections, Path(folder), ["png"])
        built |= {f"plots/{p.path.name}": p.path.read_bytes() for s in sections for p in s.plots}
    built[CARD] = card.write([run.record for run in runs], sections, paths, old_card).encode()
    # Last, so that a folder export which is cut short is done again in full.
    built[RECORDS] = records.write(runs)
    return built


def _place(run: Run) -> tuple[str, str]:
    return run.record.started_at, run.record.run_id


def merge(
    export: Export, existing: Iterable[str], read: Callable[[str], bytes], where: str
) -> Change:
    """Add the runs to the dataset whose files are named in `existing`, and given by `read`."""
    existing = [name for name in existing if name not in _HARMLESS]
    ours = RECORDS in existing
    if existing and not ours and not export.overwrite:
        raise UserError(
            f"{where} holds files that e2am did not write, such as {existing[0]}. Choose another, "
            "or add --overwrite to replace any that have the names of e2am's."
        )
    held = records.read(read(RECORDS), where) if ours else []
    merged = sorted(records.join(held, export.runs, export.with_commands), key=_place)
    new = len(merged) - len(held)
    whole = {CARD, "data/runs.parquet", "data/ablation.parquet"} <= set(existing)
    if whole and merged == sorted(held, key=_place):
        return Change({}, [], 0, len(merged))
    old_card = read(CARD).decode("utf-8-sig", "replace") if ours and CARD in existing else ""
    built = _build(merged, old_card)
    dropped = [name for name in existing if ours and name not in built]
    stale = [n for n in dropped if n.startswith("plots/") and plots.is_plot(n.partition("/")[2])]
    return Change(built, stale, new, len(merged))


def export_folder(export: Export, folder: Path) -> Change:
    try:
        names = (
            path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()
        )
        existing = sorted(name for name in names if not name.startswith(".git/"))
        change = merge(export, existing, lambda name: (folder / name).read_bytes(), str(folder))
        if change.files and not export.dry_run:
            (folder / RECORDS).parent.mkdir(parents=True, exist_ok=True)
            (folder / RECORDS).touch()  # Marks the folder as e2am's, should the rest fail.
            for name, content in change.files.items():
                files.write_bytes(folder / name, content)
            for name in change.stale:
                (folder / name).unlink()
    except OSError as error:
        raise UserError(f"cannot write to {folder} ({error.strerror}).") from None
    return change
