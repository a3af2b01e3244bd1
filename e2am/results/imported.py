"""Runs from the emissions.csv files that CodeCarbon writes. They are analysed, and never stored."""

import csv
import math
import os
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

from e2am.common import text_files
from e2am.common.errors import UserError
from e2am.common.units import counted
from e2am.energy import JOULES_PER_KWH
from e2am.results import codecarbon_rows, emissions
from e2am.results.builder import new_record
from e2am.results.record import IMPORTED, UNSTATED, Energy
from e2am.results.store import Run

MAX_BYTES, MAX_VARIANTS = 50 * 2**20, 200
_PARTS = ("cpu", "gpu", "ram")


@dataclass
class _Row(codecarbon_rows.Row):
    file: Path

    def number(self, column: str) -> float | None:
        """CodeCarbon groups no digits, so a comma is a spreadsheet's decimal mark."""
        text = self.text(column)
        try:
            value = float(text.replace(",", ".") or math.nan)
        except ValueError:
            value = -1
        if value < 0 or math.isinf(value):
            raise UserError(f"{self.file}, {self.place}: {column} is '{text}', not an amount.")
        return None if math.isnan(value) else value


def _read(file: Path) -> list[_Row]:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise UserError(f"{file} is larger than {MAX_BYTES // 2**20} MiB.")
        lines = text_files.delimited_rows(text_files.decode(file.read_bytes()))
    except (OSError, csv.Error) as error:
        raise UserError(f"cannot read {file} ({getattr(error, 'strerror', error)}).") from None
    if not any(codecarbon_rows.is_heading(cells) for _, cells in lines):
        raise UserError(
            f"{file} is neither a results folder nor a file of CodeCarbon's, which has the "
            f"headings {', '.join(codecarbon_rows.NEEDED)}. For other tables there is `e2am audit`."
        )
    try:
        rows = codecarbon_rows.read((f"line {line}", cells) for line, cells in lines)
    except UserError as error:
        raise UserError(f"{file}, {error}.") from None
    return [_Row(row.place, row.cells, file) for row in rows]


def _last_readings(rows: list[_Row]) -> list[_Row]:
    """A tracker's figures only add up, through `flush` and through being started again."""
    last: dict[Hashable, _Row] = {}
    for number, row in enumerate(rows):
        key = row.reading_of or number
        so_far = last.get(key, row).number("energy_consumed") or 0
        if (row.number("energy_consumed") or 0) >= so_far:
            last[key] = row
    return list(last.values())


def _names(rows: list[_Row]) -> list[str]:
    """The first of these in which the rows differ."""
    # Without the folders above, which may name their user and tell no variants apart.
    paths = {file: file.resolve() for file in {row.file for row in rows}}
    shared = os.path.commonpath([path.parent for path in paths.values()])
    ways = [
        codecarbon_rows.variant_names(rows),
        [str(paths[row.file].relative_to(shared)) for row in rows],
        [row.text("experiment_id") for row in rows],
    ]
    return next((names for names in ways if len(set(names)) > 1), ways[0])


def _start(row: _Row, seconds_before: float) -> str:
    """A row has the time of its end. Without one, it is taken to follow the rows above it."""
    try:
        ended = datetime.fromisoformat(row.text("timestamp")).replace(tzinfo=timezone.utc)
        return (ended - timedelta(seconds=row.number("duration") or 0)).isoformat()
    except (ValueError, OverflowError):
        return datetime.fromtimestamp(min(seconds_before, 2**31), timezone.utc).isoformat()


def _adds_up(row: _Row) -> bool:
    """Whether it has the parts of its energy, and more of them than the guess at RAM."""
    cpu, gpu, ram = (row.number(f"{part}_energy") or 0 for part in _PARTS)
    whole = row.number("energy_consumed") or 0
    return min(cpu + gpu, ram) > 0 and math.isclose(cpu + gpu + ram, whole, rel_tol=0.01)


def _as_run(row: _Row, variant: str, number: int, position: int, by_part: bool) -> Run:
    model, _, dataset = emissions.study_of(row.text("experiment_id")).partition(" on ")
    country = row.text("country_iso_code")
    record = new_record(
        variant,
        number,
        imported=True,
        status="completed",
        position=position,
        model_name=model or UNSTATED,
        dataset_name=dataset or UNSTATED,
        method_group=IMPORTED,
        versions={"codecarbon": version} if (version := row.text("codecarbon_version")) else {},
        hardware={
            "cpu": row.text("cpu_model") or "unstated hardware",
            "gpu": row.text("gpu_model") or None,
            "cpu_count": round(row.number("cpu_count") or 0),
        },
        energy=Energy(
            source=f"{row.text('tracking_mode') or 'machine'}:codecarbon",
            pue=row.number("pue") or 1.0,
            country=country if re.fullmatch("(?!WLD)[A-Z]{3}", country) else None,
        ),
    )
    kwh = row.number("energy_consumed")
    record.set_totals(
        total_energy_kwh=kwh,
        total_energy_j=kwh and kwh * JOULES_PER_KWH,
        total_time_sec=row.number("duration"),
        total_co2_kg=row.number("emissions"),
    )
    for part in _PARTS if by_part else ():  # CodeCarbon's include the PUE, and a record's do not.
        joules = (row.number(f"{part}_energy") or 0) * JOULES_PER_KWH / record.energy.pue
        record.set_totals(**{f"{part}_energy_j": joules})
    return Run(record, [])


def load(files: Sequence[Path]) -> tuple[list[Run], list[str]]:
    """A run for each tracker or task, and notes on the rows that are none."""
    read = [row for file in dict.fromkeys(files) for row in _read(file)]
    # A spreadsheet's totals, which no tracker wrote.
    named = [row for row in read if row.text("project_name") or row.text("run_id")] or read
    trackers = _last_readings(named)
    rows = [row for row in trackers if row.number("energy_consumed")]
    if not rows:
        raise UserError(f"no row of {', '.join(map(str, files))} has any energy.")
    names = [name or UNSTATED for name in _names(rows)]
    positions = {name: position for position, name in enumerate(dict.fromkeys(names))}
    if len(positions) > MAX_VARIANTS:
        raise UserError(
            f"the rows have {len(positions):,} different names, and at most {MAX_VARIANTS} can be "
            "compared. Repeats of one variant should share a project_name."
        )
    notes = []
    if unnamed := len(read) - len(named):
        notes.append(f"Left out: {counted(unnamed, 'row')} with no project_name or run_id.")
    if len({(name, row.file) for name, row in zip(names, rows, strict=True)}) > len(positions):
        notes.append(
            "Rows of one name in different files count as repeats. To compare the files, keep one "
            "name in each."
        )
    if earlier := len(named) - len(trackers):
        notes.append(
            f"Left out: {counted(earlier, 'row')} that a later row of the same run_id includes. "
            "A tracker adds up until it is thrown away, so make a new one for each run."
        )
    if empty := len(trackers) - len(rows):
        notes.append(f"Left out: {counted(empty, 'row')} without any energy.")
    numbered, by_part = enumerate(zip(rows, names, strict=True)), all(map(_adds_up, rows))
    runs = [_as_run(row, name, n, positions[name], by_part) for n, (row, name) in numbered]
    seconds_before = 0.0
    for row, (record, _) in zip(rows, runs, strict=True):
        record.started_at = _start(row, seconds_before)
        seconds_before += (record.totals.total_time_sec or 0) + 1
    return runs, notes
