"""An arm's judged energy by phase or window, and what each adds to its change."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from e2am.analysis.arms import Arm
from e2am.analysis.judged_energy import judged_energy, judged_phase
from e2am.analysis.means import Means
from e2am.analysis.noise import Noise
from e2am.analysis.pairing import Match, Seed
from e2am.analysis.stats import Effect
from e2am.results.record import WORK, Kind
from e2am.results.store import Run

# By name, the parts that do not overlap. None stands for what lies outside all of them.
_Parts = dict[str | None, float]


@dataclass
class Part:
    """None names the rest of the run."""

    name: str | None
    energy_j: float
    # Its share of the variant's change in energy: −0.1 is ten points of a saving.
    contribution: float | None = None


@dataclass
class Breakdown:
    # They add up to the judged energy, and their contributions to its change.
    parts: list[Part]
    # The mean joules of windows that may lie inside or across others, and add up to nothing.
    nested_energy_j: dict[str, float] = field(default_factory=dict)
    # Of a command under --start, the change in its work alone.
    work_change: Effect | None = None


def nested_windows(arms: list[Arm]) -> set[str]:
    """Those that are not known to be outermost in every run. No two of the others overlap."""
    records = [run.record for arm in arms for run in arm.runs_and_controls]
    return {
        name
        for record in records
        if record.has_windows
        for name in record.phases
        if record.nested_windows.get(name, len(record.phases) > 1)
    }


def _split(run: Run, nested: set[str]) -> _Parts | None:
    record, whole = run.record, judged_energy(run)
    if not (record.phases and whole):
        return None
    parts: _Parts = {}
    for name in (name for name in record.phases if name not in nested):
        if (joules := judged_phase(record, name)) is None:
            return None
        parts[name] = joules
    rest = whole - math.fsum(parts.values())
    return parts if abs(rest) <= 1e-9 * whole else parts | {None: rest}


def _shares_of_log_ratio(ours: _Parts, theirs: _Parts) -> _Parts:
    """Each part's difference over the logarithmic mean of the wholes: they sum to the log-ratio."""
    a, b = math.fsum(ours.values()), math.fsum(theirs.values())
    mean = a if math.isclose(a, b) else (a - b) / math.log(a / b)
    return {name: (ours.get(name, 0) - theirs.get(name, 0)) / mean for name in ours | theirs}


def _contributions(matches: dict[Seed, Match], nested: set[str]) -> _Parts | None:
    """Over the very pairs that the change is of, with the same weights."""
    used = [match for match in matches.values() if match.log_ratio(judged_energy) is not None]
    logs: _Parts = defaultdict(float)
    for step in (step for match in used for step in match.steps):
        pairs = [pair for pair in step if all(map(judged_energy, pair))]
        for pair in pairs:
            ours, theirs = (_split(run, nested) for run in pair)
            if ours is None or theirs is None:
                return None
            for name, share in _shares_of_log_ratio(ours, theirs).items():
                logs[name] += share / len(pairs) / len(used)
    log_ratio = math.fsum(logs.values())
    to_change = math.expm1(log_ratio) / log_ratio if log_ratio else 1
    return {name: share * to_change for name, share in logs.items()}


def _work(run: Run) -> float | None:
    return judged_phase(run.record, WORK)


def break_down(
    arm: Arm, reference: Arm | None, nested: set[str], means: Means, noise: Noise
) -> Breakdown | None:
    """None unless each run has its parts, which could otherwise not add up to the mean."""
    found = {run.record.run_id: _split(run, nested) for run in arm.runs if judged_energy(run)}
    splits = {run_id: parts for run_id, parts in found.items() if parts is not None}
    if not splits or len(splits) < len(found):
        return None

    def part(name: str | None, run: Run) -> float | None:
        parts = splits.get(run.record.run_id)
        return None if parts is None else parts.get(name, 0.0)

    def window(name: str, run: Run) -> float | None:
        return judged_phase(run.record, name) if name in run.record.phases else 0.0

    matches = noise.match(arm, reference) if reference else {}
    contributions = _contributions(matches, nested) or {}
    # A part that only the reference has is saved whole.
    names = dict.fromkeys(name for parts in (*splits.values(), contributions) for name in parts)
    result = Breakdown([])
    for name in sorted(names, key=lambda name: name is None):
        if joules := means.cost(arm, partial(part, name), judged_energy):
            added = contributions.get(name, 0.0) if contributions else None
            result.parts.append(Part(name, joules.mean, added))
    for window_name in dict.fromkeys(n for r in arm.records for n in r.phases if n in nested):
        if joules := means.cost(arm, partial(window, window_name), judged_energy):
            result.nested_energy_j[window_name] = joules.mean
    if reference and contributions and arm.kind is Kind.COMMAND:
        result.work_change = noise.change(arm, reference, matches, _work)
    return result
