"""What a search minimises, and what it cost. An objective sees only the validation curve."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from e2am.analysis.judged_energy import judged_curve
from e2am.results.commands import repeating
from e2am.results.store import Epoch, Run

# More than any trial costs. One that misses the target gets this, and more the further it was.
MISSED = 1e15
_COSTS = {"energy_to_target": "cumulative_energy_j", "time_to_target": "cumulative_time_sec"}


def objective(name: str, epochs: list[Epoch], target: float | None) -> float:
    """Lower is better. Without epochs, as after a divergence, it is the worst there is."""
    epochs = [epoch for epoch in epochs if not epoch.get("provisional")]
    if not epochs:
        return 3 * MISSED
    best = max(epoch.get("val_accuracy") or 0 for epoch in epochs)
    if name == "val_error":
        return 1 - best
    if name == "val_loss":
        return min(epoch.get("val_loss") or math.inf for epoch in epochs)
    reached = (e.get(_COSTS[name]) for e in epochs if (e.get("val_accuracy") or 0) >= (target or 1))
    return next(reached, None) or MISSED * (2 - best)


@dataclass
class Outcome:
    name: str
    objective: str
    trials: int
    # Of all its trials, the failed ones and any lost work too.
    energy_j: float | None
    time_sec: float
    best_run_id: str | None = None
    best_value: float | None = None
    best_energy_j: float | None = None
    best_command: str | None = None


def summarise(runs: Iterable[Run]) -> list[Outcome]:
    by_search = defaultdict(list)
    for run in runs:
        for search in run.record.searches:
            by_search[search.name, search.objective].append(run)
    return [_outcome(*search, trials) for search, trials in by_search.items()]


def _outcome(name: str, kind: str, trials: list[Run]) -> Outcome:
    def value(run: Run) -> float:
        target = run.record.config.get("train", {}).get("target_accuracy")
        return objective(
            kind, judged_curve(run) if run.record.status == "completed" else [], target
        )

    records = [run.record for run in trials]
    lost = [part for r in records for i in r.interruptions for part in (i.lost, i.restart)]
    spent = [phase for record in records for phase in record.phases.values()] + lost
    spent += [record.second_test for record in records if record.second_test]
    joules = [part.get("energy_j") for part in spent]
    energy = None if None in joules else sum(filter(None, joules))
    seconds = sum(part.get("time_sec") or 0 for part in spent)
    outcome = Outcome(name, kind, len(trials), energy, seconds)
    if value(best := min(trials, key=value)) < MISSED:
        outcome.best_run_id, outcome.best_value = best.record.run_id, value(best)
        outcome.best_energy_j = best.record.totals.total_energy_j
        outcome.best_command = repeating([best.record])[0]
    return outcome
