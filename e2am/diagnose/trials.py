"""Short trials of a job under other overrides, in turns with the job as it is."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from e2am.analysis import stats
from e2am.analysis.profile import Trial
from e2am.common.errors import Interrupted, OutOfMemory, first_line
from e2am.common.shared_dict import SharedDict
from e2am.common.signals import StopRequest
from e2am.diagnose import judging
from e2am.diagnose.probe import Probe
from e2am.energy.clock import RunClock
from e2am.models.torch_adapter import is_out_of_memory
from e2am.overrides import compose
from e2am.processes import runner, worker
from e2am.processes.dashboard import Dashboard
from e2am.runs.config import Config, parse
from e2am.runs.job import JobBuilder

# A one-time cost is seen only once, so it is given this standard deviation, as a share of it.
ONCE_SD = 0.15
# The exit status of a trial that has used up its time, as that of `timeout`.
OUT_OF_TIME = 124
_BEHIND_SEC, _WATCH_SEC = 1000.0, 0.2


@dataclass
class Costs:
    """A forecast of the whole run, in the judged energy."""

    once_j: float
    laps_j: list[float]
    once_sec: float
    laps_sec: float
    share_in_budget: float

    def joules(self, share: float) -> list[float]:
        """By each lap, of a run that makes this share of its steps."""
        return [self.once_j + share * lap for lap in self.laps_j]

    def seconds(self, share: float) -> float:
        return self.once_sec + share * self.laps_sec


class Failure(NamedTuple):
    reason: str
    detail: str | None = None
    lacked_time: bool = False


class Order(NamedTuple):
    """What one trial is to do."""

    overrides: list[str]
    seconds: float
    laps: int
    limit_sec: float = math.inf
    # The techniques that it switches on, which must act.
    techniques: Sequence[str] = ()


def configure(overrides: list[str]) -> Config:
    """Of two overrides of one key, the later counts. One that adds the key stays."""
    by_key = {text.partition("=")[0]: text for text in overrides}
    return parse(compose.requests([list(by_key.values())])[0].config)


def _end_after(seconds: float) -> None:
    """Of this process's turns. A compiler heeds no request to stop."""
    clock = RunClock(lambda _: {})
    began = clock.now()
    while clock.now() - began < seconds:
        time.sleep(_WATCH_SEC)
    os._exit(OUT_OF_TIME)


def _run(order: Order, progress_file: Path) -> Costs | Failure:
    logging.getLogger("e2am").setLevel(logging.ERROR)  # The job itself has given its warnings.
    if math.isfinite(order.limit_sec):
        threading.Thread(target=_end_after, args=(order.limit_sec,), daemon=True).start()
    progress = SharedDict(progress_file)

    def report(laps: int) -> None:
        progress.write({"share_done": (laps + 1) / (order.laps + 1), "text": "measuring"})

    try:
        probe = Probe(job := JobBuilder().build(configure(order.overrides)))
        forecast = probe.forecast(order.seconds, order.laps, report)
        for name in order.techniques:
            if not (evidence := job.techniques[name].evidence(probe.training)).get("acted"):
                return Failure("it did not act", evidence.get("reason"))
        return Costs(
            judging.joules(job, forecast.once),
            [judging.joules(job, lap) for lap in forecast.laps],
            forecast.once.time_sec,
            fmean(lap.time_sec for lap in forecast.laps),
            forecast.share_in_budget,
        )
    except Exception as error:  # A lever may break a model in any way, and the others go on.
        if isinstance(error, OutOfMemory) or is_out_of_memory(error):
            return Failure("it ran out of memory")
        return Failure("it failed", first_line(error))


class Member(runner.Member):
    """A task in a fresh process, which keeps pace with the others of its group."""

    saves_when_stopped = False

    def __init__(self, name: str, task: Callable[[Path], Any]) -> None:
        super().__init__(name, worker.FORKS, {})
        self._task = task
        self.group: list[Member] = [self]
        self.status: int | None = None
        self.answer: Any = None

    def task(self, progress_file: Path) -> Callable[[], Any]:
        return partial(self._task, progress_file)

    def seconds_left(self) -> float:
        """One that is a lap ahead sits the rounds out, so that equal laps meet equal drift."""
        running = (member for member in self.group if member.status is None)
        slowest = min(member.progress().share_done for member in running)
        return _BEHIND_SEC if self.cancelled or self.progress().share_done <= slowest else 0.0


def run_members(members: list[Member], stop: StopRequest, gpus: Sequence[str | None] = ()) -> None:
    def conclude(member: Member, status: int, answer: Any) -> None:
        member.status, member.answer = status, answer

    for member in members:
        member.group = members
    with Dashboard(len(members)) as dashboard:
        runner.run_group(members, conclude, stop, dashboard, gpus, on_gpu=bool(gpus))
    if stop.number:
        raise Interrupted("the profile was not finished, and nothing was written.", stop.number)


def run(
    orders: dict[str, Order], in_turns: bool, stop: StopRequest, gpus: Sequence[str | None]
) -> list[Costs | Failure]:
    members = [Member(name, partial(_run, order)) for name, order in orders.items()]
    for group in [members] if in_turns else [[member] for member in members]:
        run_members(group, stop, gpus)
    return [_outcome(*pair) for pair in zip(members, orders.values(), strict=True)]


def _outcome(member: Member, order: Order) -> Costs | Failure:
    if isinstance(member.answer, Costs | Failure):
        return member.answer
    if member.status == OUT_OF_TIME:
        return Failure(f"it had not finished after {order.limit_sec:.0f} s", lacked_time=True)
    return Failure("its process died, as when memory runs out", f"status {member.status}")


def judge(trial: Trial, costs: Costs | Failure, baseline: Costs | Failure, drift: float) -> None:
    """Gives the trial its figures. `drift` is the SD of an error that all of its laps share."""
    if isinstance(baseline, Failure):
        trial.reason, trial.detail = (
            f"of the baseline beside it, {baseline.reason}",
            baseline.detail,
        )
    elif isinstance(costs, Failure):
        trial.reason, trial.detail, trial.lacked_time = costs
    else:
        share = baseline.share_in_budget  # Both make the steps that the baseline's budget allows.
        ours, theirs = costs.joules(share), baseline.joules(share)
        # Laps may stand for unlike parts of the run, so this is the ratio of their sums, and each
        # lap gives its first-order deviation from that.
        ratio = fmean(ours) / fmean(theirs)
        deviations = [(a - ratio * b) / fmean(ours) for a, b in zip(ours, theirs, strict=True)]
        once_sd = ONCE_SD * math.hypot(costs.once_j / fmean(ours), baseline.once_j / fmean(theirs))
        log_ratios = [math.log(ratio) + deviation for deviation in deviations]
        trial.energy = stats.ratio(log_ratios, drift=math.hypot(drift, once_sd))
        trial.time_change = costs.seconds(share) / baseline.seconds(share) - 1
