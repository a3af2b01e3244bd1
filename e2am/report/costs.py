"""What a variant costs: for a sample or a token, in money, and with the inferences that follow."""

import math
from collections.abc import Sequence

import numpy as np

from e2am.analysis.findings import Study, VariantResult
from e2am.analysis.lifetime import BreakEven, Cheaper
from e2am.analysis.prices import Money, Prices
from e2am.common import units
from e2am.common.text_table import Table
from e2am.report import wording
from e2am.report.wording import judged_energy, listed
from e2am.results.record import INFERENCE, Kind

Columns = dict[str, list[str]]

_COUNTS = {1.0: "", 1e3: "1,000", 1e6: "million"}
_SIDES = {
    Cheaper.ALWAYS: "for any N",
    Cheaper.NEVER: "for no N",
    Cheaper.BELOW: "below that N",
    Cheaper.ABOVE: "above that N",
}


def significant(value: float | None) -> str:
    """Three digits, and never an exponent."""
    if value is None:
        return units.MISSING
    if value >= 1:
        return f"{value:,.2f}"
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def money_columns(prices: Prices, amounts: Sequence[Money | None]) -> Columns:
    """In the currency of the prices, which nobody has named."""
    columns = {}
    if prices.per_kwh is not None:
        heading = f"Electricity (at {prices.per_kwh:g} a kWh)"
        columns[heading] = [significant(m.electricity if m else None) for m in amounts]
    if prices.hourly is not None:
        heading = f"Machine (at {prices.hourly:g} an hour)"
        columns[heading] = [significant(m.machine if m else None) for m in amounts]
    return columns


def _joules(study: Study, name: str, values: Sequence[float | None]) -> Columns:
    if not (known := [value for value in values if value is not None]):
        return {}
    scale = wording.joules(study).common_scale(known)
    cells = [units.MISSING if value is None else scale.number(value) for value in values]
    return {f"{name} ({scale.unit})": cells}


def _for_many(study: Study, name: str, noun: str, values: Sequence[float | None]) -> Columns:
    """The energy of as many as make a readable figure in the report's unit."""
    least = min(filter(None, values), default=math.inf) / wording.joules(study).scale(0).size
    count, words = next(
        (pair for pair in _COUNTS.items() if least * pair[0] >= 0.1), (1e9, "billion")
    )
    heading = f"{name} per {words} {noun}s" if words else f"{name} per {noun}"
    return _joules(study, heading, [value and value * count for value in values])


def add_per_unit_columns(table: Table, study: Study, variants: Sequence[VariantResult]) -> None:
    """The table has a row for each of the variants."""
    sample = "image" if all(arm.kind is Kind.TRAINER for arm in study.arms) else "sample"
    samples = [v.energy_per_sample_j.mean if v.energy_per_sample_j else None for v in variants]
    tokens = [v.energy_per_token_j.mean if v.energy_per_token_j else None for v in variants]
    columns = _for_many(study, "Total", sample, samples) | _for_many(
        study, "Total", "token", tokens
    )
    for heading, cells in columns.items():
        table.columns.append(heading)
        for row, cell in zip(table.rows, cells, strict=True):
            row.append(cell)


def as_table(title: str, name: str, columns: Columns) -> Table:
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table(title, list(columns), rows, ("Cheaper",), name=name)


def _break_even(found: BreakEven | None) -> str:
    if found is None:
        return ""
    return "never" if found.inferences is None else f"{found.inferences:,.0f}"


def _lifetimes(study: Study, name: str, title: str, variants: list[VariantResult]) -> Table:
    lifetimes = [variant.lifetime for variant in variants]
    columns = {"Variant": [variant.label for variant in variants]}
    columns |= _joules(study, "Training", [one.training_j if one else None for one in lifetimes])
    columns |= _for_many(
        study, "Energy", "inference", [one.inference_j if one else None for one in lifetimes]
    )
    columns |= _joules(study, "In all", [one.energy_j if one else None for one in lifetimes])
    columns |= money_columns(study.prices, [one.money if one else None for one in lifetimes])
    break_evens = [one.break_even if one else None for one in lifetimes]
    if any(break_evens):
        columns["Breaks even at N"] = list(map(_break_even, break_evens))
        columns["Cheaper"] = [_SIDES[one.cheaper] if one else "" for one in break_evens]
    heading = f"{title}: {judged_energy(study)} of training and N = {study.inferences:,} inferences"
    table = as_table(heading, f"{name}-inferences", columns)
    unsettled = "not settled, since the change in training or in inference may be noise"
    table.remarks = {n: unsettled for n, one in enumerate(break_evens) if one and not one.is_clear}
    return table


def cost_tables(study: Study, name: str, title: str, variants: list[VariantResult]) -> list[Table]:
    """Those that were asked for."""
    tables = []
    if money := money_columns(study.prices, [variant.money for variant in variants]):
        columns = {"Variant": [variant.label for variant in variants]} | money
        tables.append(as_table(f"{title}: money for one run", f"{name}-money", columns))
    if any(variant.lifetime for variant in variants):
        tables.append(_lifetimes(study, name, title, variants))
    return tables


def notes(study: Study) -> list[str]:
    texts = []
    if study.prices.per_kwh is not None:
        estimated = ", estimates included" if study.estimated else ""
        texts.append(f"Electricity is priced on the total energy{estimated}.")
    measured = {v.lifetime.measured_in for v in study.variants if v.lifetime}
    if measured - {INFERENCE}:
        texts.append(
            "An inference is the test phase's energy for one image, and training is the rest of "
            "the run. The test is batched: serving single requests costs more."
        )
    if INFERENCE in measured:
        texts.append(
            f"An inference is the energy of the window `{INFERENCE}` over its count, batched as it "
            "was there, and training is the rest of the run."
        )
    if study.inferences and (lacking := [v.label for v in study.variants if not v.lifetime]):
        texts.append(
            f"No cost of inference was measured for {listed(lacking)}. It takes the test phase of "
            f"e2am's trainer, or a Meter's window `{INFERENCE}` with save(inferences=COUNT)."
        )
    return texts
