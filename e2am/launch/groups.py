"""Which of a sweep's jobs run beside which, in turns or one by one, and in what order."""

import logging
import math
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from e2am.analysis import cohorts, references
from e2am.analysis.arms import Arm
from e2am.common.units import counted
from e2am.overrides.compose import Request
from e2am.processes import order
from e2am.results.record import Record
from e2am.results.store import Run

log = logging.getLogger(__name__)


class Memory(NamedTuple):
    ram_bytes: float = 0
    vram_bytes: float = 0


@dataclass(eq=False)
class PlannedJob:
    """A job that has been checked."""

    name: str
    request: Request
    # Why it cannot run. If it can, the record that it would start with, but dated from when
    # its configuration first ran here.
    error: str | None = None
    record: Record | None = None
    # The error is that its stored work cannot be used, and so it has a record already.
    cannot_resume: bool = False
    # What its user should hear before it starts.
    notices: list[str] = field(default_factory=list)
    # An identical finished run, for which it is skipped.
    finished: Record | None = None
    # Whether it has a checkpoint to resume from, and the group that it was in then.
    resumes: bool = False
    resumes_group: str | None = None
    takes_turns: bool = False
    gpus: tuple[str | None, ...] = ()
    need: Memory = field(default_factory=Memory)
    control: bool = False
    # A baseline that the command does not name. It runs only where another job needs it.
    added: bool = False
    # Its stored runs, with their controls.
    earlier: list[Record] = field(default_factory=list)
    # Its seed's place among those of its configuration, the stored ones first.
    seed_number: int = 0
    # What it is compared with, if it is no baseline itself. `plan` fills it in.
    baseline: "PlannedJob | None" = field(default=None, repr=False)
    # The first baseline of its set, through which groups that run apart can be compared.
    first_baseline: "PlannedJob | None" = field(default=None, repr=False)

    @property
    def key(self) -> str:
        return self.record.config_key if self.record else ""

    @property
    def results_dir(self) -> str:
        return self.request.config["results_dir"]

    @property
    def may_be_control(self) -> bool:
        diverged = self.finished and self.finished.status == "diverged"
        return not diverged and self.request.config.get("controls") is not False

    def as_control(self) -> "PlannedJob":
        return replace(self, name=f"{self.name} (control)", control=True, finished=None)


@dataclass
class Group:
    jobs: list[PlannedJob]
    # None for a job that runs alone.
    name: str | None = None
    # For such a job: the keys of those that come later, and are compared with it.
    followed_by: list[str] = field(default_factory=list)
    # For a baseline that the command did not ask to run: the jobs that it runs for.
    serves: list[PlannedJob] = field(default_factory=list)


def plan(jobs: list[PlannedJob], room: Memory) -> list[Group]:
    """`jobs` includes the finished ones, since a group may need one again as its control."""
    by_place, unplaced, seen = defaultdict(list), defaultdict(list), set()
    for job in jobs:
        config = job.request.config
        identity = config.get("results_dir"), job.key, job.control
        if job.record and identity not in seen:
            seen.add(identity)
            by_place[config["seed"], config["results_dir"], job.gpus].append(job)
        elif not (job.error or job.finished):
            # It is given twice, or its check broke down and it will show the cause when it runs.
            unplaced[str(config.get("seed"))].append(job)
    seeds = [_plan_seed(neighbours, room) for neighbours in by_place.values()]
    seeds.sort(key=lambda groups: not any(job.resumes for group in groups for job in group.jobs))
    seeds += [one_by_one(same, number) for number, same in enumerate(unplaced.values())]
    return [group for groups in seeds for group in groups]


def _plan_seed(neighbours: list[PlannedJob], room: Memory) -> list[Group]:
    jobs = _link_baselines([job for job in neighbours if not job.control])
    named = [job for job in jobs if not job.added]
    left = [job for job in named if not job.finished]
    if not named:
        return []
    number = next((job for job in left if job.baseline), (left or named)[0]).seed_number
    groups = _resumed_groups(neighbours, room)
    placed = {job for group in groups for job in group.jobs}
    wanted = {*left, *(job.baseline for job in left if job.baseline and not job.baseline.finished)}
    waiting = [job for job in jobs if job in wanted and job not in placed]
    fresh = [job for job in waiting if job.takes_turns and not job.resumes]
    rank = {job.key: place for place, job in enumerate(jobs)}
    for part in _parts_that_fit(fresh, room):
        if len(part) > 1:
            part.sort(key=lambda job: rank[job.key])
            groups.append(Group(order.in_turns(part, number), uuid.uuid4().hex[:10]))
            placed.update(part)
    alone = [job for job in waiting if job not in placed]
    cut = [job for job in named if job.finished and _was_cut_between(job, job.baseline)]
    return groups + one_by_one(alone, number, cut)


def _resumed_groups(neighbours: list[PlannedJob], room: Memory) -> list[Group]:
    named = (job for job in neighbours if not (job.added or job.control))
    ours = {record.turn_group for job in named for record in job.earlier}
    resuming = defaultdict(list)
    for job in neighbours:
        is_wanted = job.resumes_group in ours or not (job.added or job.control)
        if job.takes_turns and job.resumes and job.resumes_group and is_wanted:
            resuming[job.resumes_group].append(job)
    return [
        Group(part, name if number == 0 else None)
        for name, members in resuming.items()
        for number, part in enumerate([members] if _fits(members, room) else [[m] for m in members])
    ]


def _was_cut_between(first: PlannedJob | None, second: PlannedJob | None) -> bool:
    return bool(
        first and second and order.was_cut_between(first.earlier, second.key, second.earlier)
    )


def one_by_one(
    jobs: list[PlannedJob], seed_number: int, cut: Sequence[PlannedJob] = ()
) -> list[Group]:
    """Jobs of one seed, each with a run of its baseline before or after it.

    `cut` are finished jobs whose baseline was still to follow when their sweep stopped.
    """
    served = defaultdict(list)
    for job in [*jobs, *cut]:
        if job.baseline and not _was_cut_between(job.baseline, job):
            served[job.baseline].append(job)
    members = {job: job for job in jobs}
    for baseline, theirs in served.items():
        if baseline.added and not baseline.finished and any(job in cut for job in theirs):
            members[baseline] = baseline
        elif baseline not in members and baseline.may_be_control:
            members[baseline] = baseline.as_control()
    ordered = order.one_by_one(sorted(members, key=lambda job: job not in served), seed_number)
    ordered.sort(key=lambda job: not members[job].resumes)
    groups, places = [], {job: place for place, job in enumerate(ordered)}
    for job, place in places.items():
        partners = served.get(job) or filter(None, [job.baseline])
        later = [other.key for other in partners if places.get(other, 0) > place]
        is_extra = job.added or members[job].control
        groups.append(Group([members[job]], None, later, served.get(job, []) if is_extra else []))
    return groups


def _with_controls(part: list[PlannedJob], linked: bool) -> list[PlannedJob]:
    """`linked` parts have one baseline in common too."""
    wanted = [job.baseline for job in part] + [job.first_baseline for job in part if linked]
    missing = [job for job in dict.fromkeys(wanted) if job and job not in part]
    return part + [job.as_control() for job in missing if job.may_be_control]


def _parts_that_fit(fresh: list[PlannedJob], room: Memory) -> list[list[PlannedJob]]:
    """As few as fit. Each has the baselines of its jobs, as a control if need be."""
    linked = partial(_with_controls, linked=True)
    if _fits(whole := _with_controls(fresh, linked=False), room) or len(whole) < 2:
        return [whole]
    small = [job for job in fresh if _fits(linked([job]), room)]
    if len(small) < len(fresh):
        log.warning("memory is too short for turns in %s.", counted(len(fresh) - len(small), "job"))
    packed: list[list[PlannedJob]] = []
    for job in small:
        if packed and _fits(linked([*packed[-1], job]), room):
            packed[-1].append(job)
        else:
            packed.append([job])
    size = math.ceil(len(small) / len(packed)) if packed else 1
    even = [small[start : start + size] for start in range(0, len(small), size)]
    return list(map(linked, even if all(_fits(linked(part), room) for part in even) else packed))


def _link_baselines(jobs: list[PlannedJob]) -> list[PlannedJob]:
    """Give each the baselines that a report would. They come back in the report's order."""
    by_key = {job.record.config_key: job for job in jobs if job.record}
    planned_runs = (Run(job.record, []) for job in jobs if job.record)
    ordered = []

    def first_job(arm: Arm) -> PlannedJob:
        return by_key[arm.runs[0].record.config_key]

    for cohort in cohorts.gather(planned_runs, with_unfinished=True):
        baselines = references.baselines(cohort.arms)
        nearest = references.Nearest(baselines)
        for arm in cohort.arms:
            baseline = None if any(arm is other for other in baselines) else nearest.to(arm)
            for job in (by_key[run.record.config_key] for run in arm.runs):
                job.baseline = first_job(baseline) if baseline else None
                job.first_baseline = first_job(baselines[0]) if baselines else None
                ordered.append(job)
    return ordered


def _fits(jobs: list[PlannedJob], room: Memory) -> bool:
    return all(sum(job.need[kind] for job in jobs) <= free for kind, free in enumerate(room))
