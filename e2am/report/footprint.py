"""What a whole study cost, in words, as tables, and as the metadata of a model card."""

from collections.abc import Iterable
from statistics import median
from typing import Any

from e2am.analysis.footprint import Amount, Footprint, Purpose
from e2am.analysis.judged_energy import lacks_a_gpu
from e2am.common import units
from e2am.common.grouping import grouped
from e2am.common.text_table import Table
from e2am.energy import JOULES_PER_KWH
from e2am.report import costs, methods
from e2am.results.record import UNSTATED, Kind, Record
from e2am.results.table import hardware_name

_PURPOSES = {
    Purpose.COMPLETED: "Completed runs",
    Purpose.REPEAT: "Repeats of them",
    Purpose.CONTROL: "Controls",
    Purpose.SEARCH_TRIAL: "Search trials",
    Purpose.DIVERGED: "Diverged runs",
    Purpose.FAILED: "Failed runs",
    Purpose.UNFINISHED: "Interrupted or still running",
    Purpose.LOST_WORK: "Work lost to interruptions, and restarts",
    Purpose.SECOND_TEST: "Second tests, of the best weights",
}
_BOUNDARIES = {
    Kind.TRAINER: "A run of e2am's trainer covers preparing the data, training, validation, "
    "checkpoints and the test.",
    Kind.COMMAND: "A compared command is covered from its start to its end, with all the "
    "processes that it started.",
    Kind.USER_CODE: "A run of the authors' own code covers the block or the fit that was metered.",
    Kind.IMPORTED: "A row of CodeCarbon's covers whatever ran while its tracker did.",
}
_OUTSIDE = {
    Kind.TRAINER: "Imports, downloads, reading the data files, building the model, warming a GPU "
    "before a sweep, and the trials of e2am plan and e2am profile.",
    Kind.COMMAND: "Work that a daemon did for a command, and controls that were stopped early.",
    Kind.USER_CODE: "The authors' code outside the metered block or fit.",
    Kind.IMPORTED: "CodeCarbon's files do not say which runs failed or were repeated, or which "
    "parts are estimates, and lack any run that was killed before it wrote a row.",
}


def _each(values: Iterable[str | None]) -> str:
    return "; ".join(dict.fromkeys(filter(None, values)))


def _hardware(record: Record) -> str:
    return hardware_name(record.hardware) or UNSTATED


def sentence(footprint: Footprint, joules: units.Quantity | None = None) -> str:
    """In a report's one unit, or else also in the kWh that checklists ask for."""
    total = footprint.total
    amounts = [f"{units.duration(total.time_sec)} of compute"] if total.time_sec else []
    if total.energy_j is not None:
        kwh = costs.significant(total.energy_j / JOULES_PER_KWH)
        energy = total.energy_j
        amounts.append(joules(energy) if joules else f"{units.joules(energy)} ({kwh} kWh)")
    amounts += [f"{units.mass(total.co2_kg)} of CO2"] if total.co2_kg is not None else []
    for name, amount in vars(total.money).items() if total.money else ():
        amounts += [f"{costs.significant(amount)} for the {name}"] if amount is not None else []
    least = "at least " if total.unread_runs and amounts else ""
    took = ", ".join(amounts) or "an amount that could not be read"
    return f"The whole study, of {units.counted(total.runs, 'run')}, took {least}{took}."


def by_purpose(footprint: Footprint, joules: units.Quantity = units.joules) -> Table:
    amounts: dict[str, Amount] = {_PURPOSES[p]: a for p, a in footprint.by_purpose.items()}
    amounts["Total"] = footprint.total
    rows = amounts.values()
    columns = {
        "Work": list(amounts),
        "Runs": [str(amount.runs) for amount in rows],
        "Time": [units.duration(amount.time_sec) for amount in rows],
        "Energy": [joules(amount.energy_j) for amount in rows],
        "CO2": [units.mass(amount.co2_kg) for amount in rows],
        **costs.money_columns(footprint.prices, [amount.money for amount in rows]),
    }
    return costs.as_table("What the whole study cost", "footprint", columns)


def by_hardware(footprint: Footprint, joules: units.Quantity = units.joules) -> Table:
    def typical(records: list[Record], name: str, write: units.Quantity) -> str:
        figures = [getattr(record.totals, name) for record in records if record.has_row]
        if not (known := [figure for figure in figures if figure is not None]):
            return units.MISSING
        spread = f" ({write(min(known))} to {write(max(known))})" if known[1:] else ""
        return write(median(known)) + spread

    rows = [
        [
            name,
            str(len(records)),
            typical(records, "total_time_sec", units.duration),
            typical(records, "total_energy_j", joules),
        ]
        for name, records in grouped(footprint.records, _hardware).items()
    ]
    title = "The hardware, and one completed run on it: median (range)"
    return Table(title, ["Hardware", "Runs", "Time", "Energy"], rows, name="footprint-hardware")


def method(footprint: Footprint) -> list[str]:
    kinds = {record.kind for record in footprint.records}
    texts = [_BOUNDARIES[kind] for kind in Kind if kind in kinds]
    if metered := [r for r in footprint.records if r.energy.source and not r.imported]:
        texts.append(methods.metering(metered))
    if Kind.IMPORTED in kinds:
        texts.append("The energy, time and CO2 of CodeCarbon's rows are as it wrote them.")
    texts.append(
        "The figures are sums of what was measured, with no adjustment for drift. A run's time "
        "leaves out other runs' turns. CO2 is energy times an average intensity: an estimate."
    )
    return texts


def not_counted(footprint: Footprint) -> list[str]:
    records, texts = footprint.records, []
    if unread := footprint.total.unread_runs:
        texts.append(
            f"The energy or CO2 of {units.counted(unread, 'run')}, in all or in part: a meter "
            "failed, or the run was killed before it stored a reading. The total is a lower bound."
        )
    if unmetered := sum(map(lacks_a_gpu, records)):
        texts.append(f"The GPU of {units.counted(unmetered, 'run')}, which was not metered.")
    if unmetered := sum(set(record.energy.methods) == {"gpu"} for record in records):
        texts.append(f"The CPU and RAM of {units.counted(unmetered, 'run')}, by energy.scope.")
    if any(record.interruptions or not record.finished for record in records):
        texts.append("What a killed run did after it last stored its record.")
    if footprint.has_dataset:
        texts.append(
            "A dataset lacks interrupted runs and most failed ones. "
            "A report of the results folder has them."
        )
    kinds = {record.kind for record in records}
    texts += [_OUTSIDE[kind] for kind in Kind if kind in kinds]
    texts.append(
        "Runs that were deleted, cannot be read or are stored elsewhere; idle time between runs; "
        "disks, networks and the making of the hardware; cooling, beyond the PUE."
    )
    if overlapped := sum(record.overlapped for record in records):
        runs = units.counted(overlapped, "run")
        texts.append(f"On the other hand, {runs} shared a counter, and may count twice.")
    return texts


def _training_type(records: list[Record]) -> str | None:
    if any(record.kind is not Kind.TRAINER for record in records):
        return None
    starts = {bool(record.config.get("model", {}).get("pretrained")) for record in records}
    return None if len(starts) > 1 else "fine-tuning" if True in starts else "pre-training"


def _place(record: Record) -> str:
    energy = record.energy
    return ", ".join(filter(None, [energy.region, energy.country and energy.country.upper()]))


def co2_eq_emissions(footprint: Footprint) -> dict[str, Any] | None:
    """As the Hub's model cards have it, in grams. What is not known is left out."""
    total, records = footprint.total, footprint.records
    if total.co2_kg is None:
        return None
    sources = ("CodeCarbon" if r.imported else r.energy.source for r in records)
    places = list(map(_place, records))
    least = "; a lower bound" if total.unread_runs else ""
    values = {
        "emissions": float(f"{1000 * total.co2_kg:.6g}"),
        "source": f"e2am, for a study of {units.counted(total.runs, 'run')} "
        f"({_each(sources)}){least}",
        "training_type": _training_type(records),
        "geographical_location": _each(place or UNSTATED for place in places)
        if any(places)
        else "",
        "hardware_used": _each(hardware_name(record.hardware) for record in records),
    }
    return {key: value for key, value in values.items() if value not in (None, "")}
