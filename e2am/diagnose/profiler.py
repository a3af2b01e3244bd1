"""A profile from start to end: the step, each lever alone, and then the best of them together.

This process only imports torch, so that each trial can be a fork of it.
"""

import logging
import math
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import torch

from e2am.analysis.profile import Profile, Trial
from e2am.common import limits
from e2am.common.errors import UserError
from e2am.common.signals import StopRequest
from e2am.common.units import counted
from e2am.data.feeds import DecodingFeed
from e2am.diagnose import judging, levers, stages, trials
from e2am.diagnose.levers import Candidate
from e2am.diagnose.probe import MAX_LAPS, WARM_UP_STEPS, Probe
from e2am.diagnose.trials import Costs, Order
from e2am.energy import Usage
from e2am.processes import scheduler
from e2am.results import sharing
from e2am.results.store import Run
from e2am.runs import preflight
from e2am.runs.failures import explained
from e2am.runs.job import Job, JobBuilder
from e2am.training import device as devices

log = logging.getLogger(__name__)

# Shares of the profile's time: for the stages, for a slow start, and at most for one trial's laps.
STAGES_SHARE, SLOW_START_SHARE, TRIAL_SHARE = 0.125, 0.25, 0.08
# Of the time that is left for trials. The rest is for measuring the best levers together.
LEVERS_SHARE = 0.7
# Of a lever alone, and of those together, whose interval is the one that is promised.
MIN_LAPS, MIN_ADVICE_LAPS = 4, 6
# Steps that are quicker than this get time to settle, however little is left.
QUICK_LAP_SEC = 0.3
# A lap on a card spans ten ticks of its counter.
MIN_LAP_SEC = {"cpu": 0.0, "cuda": 1.0, "mps": 1.0}
# A lap also scores a batch, and most levers' steps are slower than the job's.
LAP_STEPS = 1.4
# A trial may take this many times as long as the job's, and some seconds more.
PATIENCE, SPARE_SEC = 3, 5.0
# The standard deviation of what laps cannot show: in a CPU's turns, a card's longer ones, or none.
DRIFT_IN_TURNS, DRIFT_ON_GPU, DRIFT_WITHOUT_TURNS = 0.01, 0.025, 0.05
# A trial's memory against the job's, and a CUDA context's.
MEMORY_FACTOR, CONTEXT_MB = 1.25, 700


@dataclass
class Survey:
    """What the job's own process finds."""

    profile: Profile
    candidates: list[Candidate]
    gpus: list[str | None]
    # To build the job and to warm it up; for one lap; to read the sample; for all of its steps.
    start_sec: float
    lap_sec: float
    loading_sec: float
    run_sec: float
    # How many trials fit in memory at once.
    room: int


def _survey(overrides: list[str], seconds: float, _progress_file: Path) -> Survey:
    began, config = time.perf_counter(), trials.configure(overrides)
    try:
        job = JobBuilder().build(config)
        preflight.check_settings(job)
        judging.joules(job, Usage())  # It refuses a device that cannot be metered.
        probe = Probe(job)
        with probe.started():
            probe.train(WARM_UP_STEPS[job.device.type])
            start_sec = time.perf_counter() - began
            step = stages.measure(probe, seconds)
    except Exception as error:
        raise explained(error, config) from None
    sample, job.dataset = job.dataset, probe.whole
    ((shared, _),) = sharing.share([Run(job.record, [])])
    names = [shared.model_name, shared.dataset_name, shared.variant_name]
    profile = Profile(names, job.device.type, job.meter.source, judging.is_estimated(job), step)
    has_loader = isinstance(probe.training.batches.feed, DecodingFeed)
    lap_steps = LAP_STEPS + probe.short_step_images() / probe.step_images
    return Survey(
        profile,
        levers.candidates(job, has_loader, data_share=step.stages[0].share),
        devices.metered(job.device)[0],
        start_sec,
        lap_sec=max(lap_steps * step.time_sec, MIN_LAP_SEC[job.device.type]),
        loading_sec=probe.check_sec * len(sample) / len(probe.whole),
        run_sec=probe.run_steps * step.time_sec,
        room=_room(job),
    )


def _room(job: Job) -> int:
    peak_mb = job.meter.peak_ram_mb
    room = (limits.available_bytes() / 2**20 + peak_mb) / (MEMORY_FACTOR * peak_mb)
    if vram_mb := devices.peak_vram_mb(job.device):
        free_mb = torch.cuda.mem_get_info(job.device)[0] / 2**20 + vram_mb
        # One place is kept for the larger batch's second half.
        room = min(room, free_mb / (MEMORY_FACTOR * vram_mb + CONTEXT_MB) - 1)
    return int(room)


class Profiler:
    def __init__(
        self, overrides: list[str], seconds: float, deadline: float, stop: StopRequest
    ) -> None:
        """It is planned to take `seconds`, which end at `deadline` on the monotonic clock."""
        self._overrides, self._seconds, self._stop = overrides, seconds, stop
        self._deadline = deadline

    def run(self) -> Profile | int:
        """Or the exit status, if the job itself fails. Its process has then said why."""
        log.info("Measuring a step's stages and layers.")
        task = partial(_survey, self._overrides, STAGES_SHARE * self._seconds)
        trials.run_members([member := trials.Member("stages", task)], self._stop)
        if member.answer is None:
            raise UserError(
                f"the job's process died (status {member.status}). If memory ran out, "
                "lower train.batch_size."
            )
        if not isinstance(member.answer, Survey):
            return member.status or 1
        self._survey, self._profile = member.answer, member.answer.profile
        self._profile.took_turns = scheduler.AVAILABLE and self._survey.room > 1
        self._combine(self._try_levers())
        return self._profile

    def _try_levers(self) -> list[tuple[Candidate, Trial]]:
        survey, waiting = self._survey, []
        for candidate in survey.candidates:
            trial = Trial([candidate.override], candidate.lever.changes_training)
            trial.reason = candidate.obstacle
            self._profile.levers.append(trial)
            waiting += [] if candidate.obstacle else [(candidate, trial)]
        seconds = LEVERS_SHARE * (self._deadline - time.monotonic())
        fitting = int(seconds / (survey.start_sec + MIN_LAPS * survey.lap_sec)) - 1
        # One lever is always tried, since a slow step is where a saving matters most.
        tried = waiting[: max(fitting, 1)]
        for _, trial in waiting[len(tried) :]:
            trial.reason, trial.lacked_time = "no time was left", True
        if tried:
            log.info("Trying %s.", counted(len(tried), "lever"))
            self._measure([([candidate], trial) for candidate, trial in tried], seconds, MIN_LAPS)
        return tried

    def _combine(self, tried: list[tuple[Candidate, Trial]]) -> None:
        """The advice rests on this alone, since the best of several trials was partly lucky."""
        # So a lever need only be promising: at least half of the way to a clear saving.
        promising = [
            (energy.change, number, candidate)
            for number, (candidate, trial) in enumerate(tried)
            if (energy := trial.energy) and energy.change + (energy.high or 0) < 0
        ]
        ranked = [candidate for *_, candidate in sorted(promising)]
        same = _one_for_each_purpose([c for c in ranked if not c.lever.changes_training])
        sets = [same] if same else []
        if (everything := _one_for_each_purpose(ranked)) != same:
            sets.append(everything)
        entries = [
            (each, Trial([c.override for c in each], any(c.lever.changes_training for c in each)))
            for each in sets
        ]
        if not entries:
            return
        log.info("Measuring the promising ones again, together.")
        self._measure(entries, self._deadline - time.monotonic(), MIN_ADVICE_LAPS)
        self._profile.combinations += [trial for _, trial in entries]
        if len(same) > 1 and not entries[0][1].saves:  # They may get in each other's way.
            self._measure(
                [(same[:1], alone := Trial([same[0].override], False))], 0, MIN_ADVICE_LAPS
            )
            self._profile.combinations.append(alone)

    def _measure(
        self, entries: list[tuple[list[Candidate], Trial]], seconds: float, min_laps: int
    ) -> None:
        """In groups that fit in memory, each with the job as it is."""
        survey, profile = self._survey, self._profile
        size = survey.room - 1 if profile.took_turns else len(entries)
        groups = [entries[first : first + size] for first in range(0, len(entries), size)]
        # Compiling for longer than the whole run takes can never pay.
        slow_sec = min(SLOW_START_SHARE * self._seconds, survey.run_sec)
        slow = [any(c.lever.starts_slowly for c in candidates) for candidates, _ in entries]
        each_sec = (seconds - slow_sec * sum(slow)) / (len(entries) + len(groups))
        laps_sec = min(each_sec - survey.start_sec, TRIAL_SHARE * self._seconds)
        laps = min(max(math.floor(laps_sec / survey.lap_sec), min_laps), MAX_LAPS)
        laps_sec = max(
            laps_sec, laps * min(survey.lap_sec, QUICK_LAP_SEC), laps * MIN_LAP_SEC[profile.device]
        )
        usual_sec = survey.start_sec + max(laps_sec, laps * survey.lap_sec)
        drift = DRIFT_ON_GPU if survey.gpus else DRIFT_IN_TURNS
        drift = drift if profile.took_turns else DRIFT_WITHOUT_TURNS
        for group in groups:
            orders = {"baseline": Order(self._overrides, laps_sec, laps)}
            for candidates, trial in group:
                limit_sec = PATIENCE * (usual_sec + survey.loading_sec) + SPARE_SEC
                if len(candidates) == 1 and candidates[0].lever.starts_slowly:
                    limit_sec = usual_sec + slow_sec
                elif any(candidate.lever.starts_slowly for candidate in candidates):
                    limit_sec += slow_sec
                names = [candidate.technique for candidate in candidates if candidate.technique]
                order = Order(
                    [*self._overrides, *trial.overrides], laps_sec, laps, limit_sec, names
                )
                orders[" ".join(trial.overrides)] = order
            baseline, *outcomes = trials.run(orders, profile.took_turns, self._stop, survey.gpus)
            for (_, trial), outcome in zip(group, outcomes, strict=True):
                trials.judge(trial, outcome, baseline, drift)
            if isinstance(baseline, Costs):
                share = baseline.share_in_budget
                profile.run_energy_j = fmean(baseline.joules(share))
                profile.run_time_sec, profile.ends_by_budget = baseline.seconds(share), share < 1


def _one_for_each_purpose(ranked: list[Candidate]) -> list[Candidate]:
    best: dict[str, Candidate] = {}
    for candidate in ranked:
        best.setdefault(candidate.lever.purpose or candidate.override, candidate)
    return list(best.values())
