"""What a whole study cost: every run as it was measured, whatever became of it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from e2am.analysis.prices import Money, Prices
from e2am.common.grouping import grouped
from e2am.energy import JOULES_PER_KWH
from e2am.results.record import Kind, Record
from e2am.results.store import Run


class Purpose(str, Enum):
    """What work went to. A run has one of the first seven, and the last two come on top."""

    COMPLETED = "completed"
    REPEAT = "repeat"
    CONTROL = "control"
    SEARCH_TRIAL = "search_trial"
    DIVERGED = "diverged"
    FAILED = "failed"
    UNFINISHED = "unfinished"
    LOST_WORK = "lost_work"
    SECOND_TEST = "second_test"


@dataclass
class Amount:
    """Each sum is of the readings that exist, and None if there are none."""

    runs: int
    energy_j: float | None
    time_sec: float | None
    co2_kg: float | None
    money: Money | None
    # Those of the runs that lack a reading of energy or CO2, in all or in part.
    unread_runs: int


@dataclass
class Footprint:
    total: Amount
    by_purpose: dict[Purpose, Amount]
    prices: Prices
    records: list[Record]
    # Whether any runs come from a dataset, which holds no failed or unfinished ones.
    has_dataset: bool = False


class _Work(NamedTuple):
    purpose: Purpose
    run_id: str
    energy_j: float | None
    time_sec: float | None
    co2_kg: float | None


def _purpose(record: Record, is_repeat: bool) -> Purpose:
    if record.status != "completed":
        ended = {"diverged": Purpose.DIVERGED, "failed": Purpose.FAILED}
        return ended.get(record.status, Purpose.UNFINISHED)
    if record.control:
        return Purpose.CONTROL
    if record.searches:
        return Purpose.SEARCH_TRIAL
    return Purpose.REPEAT if is_repeat else Purpose.COMPLETED


def _identity(record: Record) -> str:
    """The same for the repeats of a run. Where nothing tells them, it is the run's alone."""
    if record.kind is Kind.USER_CODE and record.seed is not None:
        names = record.variant_name, record.model_name, record.dataset_name
        return str((names, record.seed, record.config, record.hardware))
    version = record.command.version if record.command else record.code
    return str((record.config_key or record.run_id, version))


def _work_of(record: Record, purpose: Purpose) -> Iterator[_Work]:
    def extra(kind: Purpose, usage: Mapping[str, float | None], sign: int = 1) -> _Work:
        joules, seconds = (
            value and sign * value for value in map(usage.get, ("energy_j", "time_sec"))
        )
        intensity = record.energy.carbon_intensity_g_per_kwh
        is_known = joules is not None and intensity is not None
        co2_kg = (joules or 0) / JOULES_PER_KWH * (intensity or 0) / 1000 if is_known else None
        return _Work(kind, record.run_id, joules, seconds, co2_kg)

    totals = record.totals
    yield _Work(
        purpose, record.run_id, totals.total_energy_j, totals.total_time_sec, totals.total_co2_kg
    )
    if record.inherited and totals.total_energy_j is not None:  # The other run has it already.
        yield extra(purpose, record.inherited, sign=-1)
    for interruption in record.interruptions:
        yield extra(Purpose.LOST_WORK, interruption.lost)
        yield extra(Purpose.LOST_WORK, interruption.restart)
    if record.second_test:
        yield extra(Purpose.SECOND_TEST, record.second_test)


def _sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return math.fsum(known) if known else None


def _amount(work: list[_Work], prices: Prices) -> Amount:
    joules, seconds = _sum(w.energy_j for w in work), _sum(w.time_sec for w in work)
    return Amount(
        len({w.run_id for w in work}),
        joules,
        seconds,
        _sum(w.co2_kg for w in work),
        prices.charge(joules, seconds),
        len({w.run_id for w in work if w.energy_j is None or w.co2_kg is None}),
    )


def add_up(
    runs: Iterable[Run], prices: Prices | None = None, has_dataset: bool = False
) -> Footprint:
    prices, records = prices or Prices(), [run.record for run in runs]
    work: list[_Work] = []
    seen: set[str] = set()
    for record in records:
        work += _work_of(record, _purpose(record, _identity(record) in seen))
        if record.has_row:
            seen.add(_identity(record))
    groups = grouped(work, lambda part: part.purpose)
    by_purpose = {kind: _amount(groups[kind], prices) for kind in Purpose if kind in groups}
    return Footprint(_amount(work, prices), by_purpose, prices, records, has_dataset)
