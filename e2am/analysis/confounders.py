"""What, beside the variant, could have made a change in cost. No verdict is given then."""

import statistics
from enum import Enum, auto
from statistics import fmean

from e2am.analysis import pairing
from e2am.analysis.arms import Arm
from e2am.analysis.gpu_effects import gpu_effect
from e2am.analysis.judged_energy import judged_energy, judged_parts, lacks_a_gpu
from e2am.analysis.pairing import Match, Seed, Timing
from e2am.energy.readers import ESTIMATED
from e2am.results.record import Record
from e2am.results.store import Run

# A cause's size is rough, so it is taken to explain a change of up to this many times it.
_ROUGHNESS = 2.0


class Confounder(Enum):
    UNMETERED_GPU = auto()
    UNLIKE_READINGS = auto()
    SHARED_COUNTER = auto()
    WAIT_POLICY = auto()
    OTHER_LOAD = auto()
    GPU_STATE = auto()
    STEADY_DRIFT = auto()


def in_readings(*arms: Arm) -> Confounder | None:
    records = [record for arm in arms for record in arm.records]
    if any(map(lacks_a_gpu, records)):
        return Confounder.UNMETERED_GPU
    return Confounder.UNLIKE_READINGS if len(set(map(_kind_of_reading, records))) > 1 else None


def _kind_of_reading(record: Record) -> tuple:
    """What its judged energy leaves out, and whether that energy is an estimate."""
    methods = record.energy.methods
    judged = judged_parts(record) or list(methods)
    return frozenset(methods.keys() - judged), any(methods.get(p) == ESTIMATED for p in judged)


def in_circumstances(matches: dict[Seed, Match], log_change: float) -> Confounder | None:
    runs = [run for m in matches.values() for step in m.steps for pair in step for run in pair]
    if any(run.record.overlapped for run in runs):
        return Confounder.SHARED_COUNTER
    is_threaded = any(run.record.hardware.get("threads") != 1 for run in runs)
    if is_threaded and any(match.difference(_waits_passively) for match in matches.values()):
        return Confounder.WAIT_POLICY
    by_gpu = gpu_effect(matches).toward(log_change) * _ROUGHNESS > abs(log_change)
    # Runs that took turns met the same load.
    without_turns = [m for m in matches.values() if m.timing in (Timing.ALTERNATED, Timing.APART)]
    if 2 * len(without_turns) <= len(matches):
        return Confounder.GPU_STATE if by_gpu else None
    direction = 1 if log_change > 0 else -1
    busy_cores = runs[0].record.busy_cores
    # Load makes a run dearer, but it also shrinks the run's share of a processor's counter.
    is_billed_by_share = any(s.billed_by_share for run in runs for s in run.record.energy.spans)
    for name, least in (("other_load_cores", busy_cores), ("other_gpu_processes", 0.5)):
        load = pairing.total(name)
        extra = statistics.median(match.difference(load) or 0 for match in without_turns)
        if (abs(extra) if is_billed_by_share else direction * extra) > least:
            return Confounder.OTHER_LOAD
    if by_gpu:
        return Confounder.GPU_STATE
    explained = direction * _trend_between_runs(without_turns) * _ROUGHNESS
    return Confounder.STEADY_DRIFT if explained >= abs(log_change) > 0 else None


def _waits_passively(run: Run) -> float:
    return float(run.record.passive_waits)


def _trend_between_runs(matches: list[Match]) -> float:
    """What a steady drift adds to each log-ratio, if the same arm always ran first.

    With either order among the seeds, such a drift shows in their scatter.
    """
    alternated = [m for m in matches if m.timing is Timing.ALTERNATED and len(m.steps) == 1]
    gaps = [match.difference(pairing.start_sec) or 0 for match in alternated]
    if len(gaps) < len(matches) or min(gaps) * max(gaps) <= 0:
        return 0.0
    references = [reference for match in alternated for _, reference in match.steps[0]]
    joules = [judged_energy(run) or 0 for run in references]
    try:
        slope, _ = statistics.linear_regression(list(map(pairing.start_sec, references)), joules)
    except statistics.StatisticsError:
        return 0.0
    return slope * fmean(gaps) / (fmean(joules) or 1)
