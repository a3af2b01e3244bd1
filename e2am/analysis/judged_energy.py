"""The energy that verdicts and rankings rest on: what counters measured, or else CPU time.

The guess at RAM is little more than time, and would pull every change toward the change in time.
"""

from collections.abc import Mapping

from e2am.energy.readers import ESTIMATED, UNAVAILABLE
from e2am.results.record import Kind, Record
from e2am.results.store import Epoch, Run

CUMULATIVE = "cumulative_energy_j"


def measured_parts(record: Record) -> list[str]:
    """Those that a counter gave, if the total has other parts too."""
    methods = record.energy.methods
    measured = [part for part in methods if methods[part] not in (ESTIMATED, UNAVAILABLE)]
    return measured if len(measured) < len(methods) else []


def judged_parts(record: Record) -> list[str]:
    """Empty where the whole total is judged."""
    totals, methods = record.totals, record.energy.methods
    if record.kind is Kind.IMPORTED:  # CodeCarbon does not say how it got the CPU's energy.
        has_gpu = record.hardware.get("gpu") or totals.gpu_energy_j
        parts = ["gpu", "cpu"] if has_gpu else ["cpu"]
        return [] if totals.ram_energy_j is None else parts
    only_guesses = set(methods.values()) == {ESTIMATED} and totals.cpu_energy_j is not None
    return ["cpu"] if only_guesses and len(methods) > 1 else measured_parts(record)


def lacks_a_gpu(record: Record) -> bool:
    """Work that moved to a card which nothing metered would pass for a saving."""
    method = record.energy.methods.get("gpu")
    is_left_out = method is None and bool(record.hardware.get("gpu"))
    return method == UNAVAILABLE or (is_left_out and record.kind is not Kind.IMPORTED)


def judged_energy(run: Run) -> float | None:
    totals = run.record.totals
    return _judged(run.record, vars(totals), totals.total_energy_j)


def judged_phase(record: Record, name: str) -> float | None:
    """The same parts, of one phase or window."""
    usage = record.phases.get(name, {})
    return _judged(record, usage, usage.get("energy_j"))


def _judged(record: Record, usage: Mapping[str, float | None], whole: float | None) -> float | None:
    if lacks_a_gpu(record):
        return None
    joules = [usage.get(f"{part}_energy_j") for part in judged_parts(record)]
    if not joules:
        return whole
    return None if None in joules else record.energy.pue * sum(filter(None, joules))


def judged_curve(run: Run) -> list[Epoch]:
    """The run's curve, with the judged energy as its cumulative energy."""
    if not judged_parts(run.record) and not lacks_a_gpu(run.record):
        return run.epochs
    return [epoch | {CUMULATIVE: _judged_so_far(run, epoch)} for epoch in run.epochs]


def _judged_so_far(run: Run, epoch: Epoch) -> float | None:
    """A curve has only the total. Each estimate in it follows the time that it was made from."""
    record, totals = run.record, run.record.totals
    judged, so_far = judged_energy(run), epoch.get(CUMULATIVE)
    if judged is None or so_far is None or not totals.total_energy_j:
        return None

    def estimate_so_far(part: str, column: str, whole_sec: float | None) -> float:
        share = so_far / (totals.total_energy_j or so_far)
        if whole_sec and epoch.get(column) is not None:
            share = epoch[column] / whole_sec
        is_estimated = record.energy.methods.get(part) == ESTIMATED
        joules = getattr(totals, f"{part}_energy_j") if is_estimated else None
        return record.energy.pue * (joules or 0) * share

    cpu = estimate_so_far("cpu", "cumulative_cpu_time_sec", totals.cpu_time_sec)
    ram = estimate_so_far("ram", "cumulative_time_sec", totals.total_time_sec)
    return max(so_far - cpu - ram, 0) if measured_parts(record) else cpu
