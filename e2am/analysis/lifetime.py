"""Training plus a number of inferences, and the number at which two variants cost the same."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial

from e2am.analysis.arms import Arm
from e2am.analysis.judged_energy import judged_energy, judged_phase
from e2am.analysis.means import Means
from e2am.analysis.noise import Noise
from e2am.analysis.pairing import Measure, total
from e2am.analysis.prices import Money, Prices
from e2am.analysis.stats import Spread
from e2am.analysis.targets import unconfounded_change
from e2am.results.record import INFERENCE, Kind, Record
from e2am.results.store import Run


class Cheaper(str, Enum):
    """For which numbers of inferences a variant takes less energy than its baseline."""

    ALWAYS = "always"
    NEVER = "never"
    BELOW = "below"
    ABOVE = "above"


@dataclass
class BreakEven:
    cheaper: Cheaper
    # None if the two never break even.
    inferences: float | None
    # Whether the intervals of both changes, in training and in an inference, exclude zero.
    is_clear: bool


@dataclass
class Lifetime:
    """Energies are the judged ones. Money is for the total energy, or for the time."""

    # The phase or window in which inference was measured. Training is the run without it.
    measured_in: str
    training_j: float
    inference_j: float
    energy_j: float
    money: Money | None
    break_even: BreakEven | None = None


@dataclass(frozen=True)
class _Cost:
    """One kind of cost: of a whole run, and of one of its phases."""

    whole: Measure
    phase: Callable[[Record, str], float | None]


_JUDGED = _Cost(judged_energy, judged_phase)
_TOTAL = _Cost(total("total_energy_j"), lambda record, name: record.phases[name].get("energy_j"))
_TIME = _Cost(total("total_time_sec"), lambda record, name: record.phases[name].get("time_sec"))


def _measured(record: Record) -> tuple[str, int] | None:
    """The phase that did inference, and on how many samples."""
    name, count = INFERENCE, record.totals.inferences
    if record.kind is Kind.TRAINER:
        passes = 2 if record.billed_two_tests else 1
        name, count = "test", passes * record.data.get("test_images", 0)
    return (name, count) if count and name in record.phases else None


def _inference(cost: _Cost, run: Run) -> float | None:
    measured = _measured(run.record)
    # A phase that is too short for the meter reads zero, which is no measurement.
    spent = measured and cost.phase(run.record, measured[0])
    return spent / measured[1] if measured and spent else None


def _training(cost: _Cost, run: Run) -> float | None:
    measured, whole = _measured(run.record), cost.whole(run)
    spent = measured and cost.phase(run.record, measured[0])
    return whole - spent if whole and spent else None


def project(arm: Arm, inferences: int, prices: Prices, means: Means) -> Lifetime | None:
    def mean(part: Callable[[_Cost, Run], float | None], cost: _Cost) -> Spread | None:
        return means.cost(arm, partial(part, cost), cost.whole)

    def with_inferences(cost: _Cost) -> float | None:
        training, inference = mean(_training, cost), mean(_inference, cost)
        return training.mean + inferences * inference.mean if training and inference else None

    training, inference = mean(_training, _JUDGED), mean(_inference, _JUDGED)
    if not (training and inference):
        return None
    phase, _ = next(filter(None, map(_measured, arm.records)))
    money = prices.charge(with_inferences(_TOTAL), with_inferences(_TIME))
    whole = training.mean + inferences * inference.mean
    return Lifetime(phase, training.mean, inference.mean, whole, money)


def differs_clearly(arm: Arm, reference: Arm, noise: Noise) -> bool:
    measures = (partial(part, _JUDGED) for part in (_training, _inference))
    changes = (unconfounded_change(arm, reference, noise, measure) for measure in measures)
    return all(change and change.excludes_zero for change in changes)


def break_even(ours: Lifetime, theirs: Lifetime, is_clear: bool) -> BreakEven:
    training, inference = ours.training_j - theirs.training_j, ours.inference_j - theirs.inference_j
    if training * inference < 0:
        cheaper = Cheaper.BELOW if training < 0 else Cheaper.ABOVE
        return BreakEven(cheaper, -training / inference, is_clear)
    return BreakEven(Cheaper.ALWAYS if training + inference < 0 else Cheaper.NEVER, None, is_clear)
