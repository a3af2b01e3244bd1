"""Which of a sweep's jobs take turns with which, and in what order the groups run."""

import logging
import math
import uuid
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from e2am.analysis import cohorts, references
from e2am.common.units import counted
from e2am.launch.compose import Request
from e2am.launch.scheduler import shuffle_for_seed
from e2am.results.record import Record
from e2am.results.store import Run

log = logging.getLogger(__name__)


class Memory(NamedTuple):
    ram_bytes: float = 0
    vram_bytes: float = 0


@dataclass(eq=False)
class Planned:
    """A job that has been checked."""

    name: str
    request: Request
    # Why it cannot run. If it can, the record that it would start with.
    error: str | None = None
    record: Record | None = None
    # The error is that its stored work cannot be used, and so it has a record already.
    cannot_resume: bool = False
    # The run that makes it needless.
    finished: Record | None = None
    # Whether it has a checkpoint to resume from, and the group that it was in then.
    resumes: bool = False
    resumes_group: str | None = None
    takes_turns: bool = False
    gpus: tuple[str | None, ...] = ()
    need: Memory = field(default_factory=Memory)
    control: bool = False

    def as_control(self) -> "Planned":
        return replace(self, name=f"{self.name} (control)", control=True, finished=None)


@dataclass
class Group:
    jobs: list[Planned]
    # None for a job that runs alone.
    name: str | None = None


def fair_order(jobs: Iterable[Planned]) -> list[Planned]:
    """Seed by seed, and shuffled within each, so that drift falls on no one variant."""
    by_seed = defaultdict(list)
    for job in jobs:
        by_seed[str(job.request.config.get("seed"))].append(job)
    for number, same_seed in enumerate(by_seed.values()):
        shuffle_for_seed(same_seed, number)
    return [job for same_seed in by_seed.values() for job in same_seed]


def plan(jobs: list[Planned], room: Memory) -> list[Group]:
    """`jobs` includes the finished ones, since a group may need one again as its control."""
    resuming, by_place = defaultdict(list), defaultdict(list)
    # A job whose check broke down shows the cause when it runs.
    alone, seen = {job for job in jobs if not job.record and not job.error}, set()
    for job in (job for job in jobs if job.record):
        config = job.request.config
        identity = config["results_dir"], job.record and job.record.config_key, job.control
        if identity in seen or not job.takes_turns or (job.resumes and not job.resumes_group):
            alone.add(job)
        elif job.resumes:
            resuming[job.resumes_group].append(job)
        if identity not in seen and job.takes_turns and not job.control:
            by_place[config["seed"], config["results_dir"], job.gpus].append(job)
        seen.add(identity)
    groups = [
        Group(part, name if number == 0 else None)
        for name, members in resuming.items()
        for number, part in enumerate([members] if _fits(members, room) else [[m] for m in members])
    ]
    for neighbours in by_place.values():
        groups += _new_groups(neighbours, room)
    return groups + [Group([job]) for job in fair_order(jobs) if job in alone and not job.finished]


def _new_groups(neighbours: list[Planned], room: Memory) -> list[Group]:
    """As few as fit. Each has the baselines of its jobs, as a control if need be."""
    baseline_of, first_baseline_of = _baselines(neighbours)
    fresh = [job for job in baseline_of if not job.finished and not job.resumes]

    def with_controls(part: list[Planned], *needs: dict[Planned, Planned]) -> list[Planned]:
        wanted = dict.fromkeys(need[job] for need in needs for job in part)
        sound = (job for job in wanted if not (job.finished and job.finished.status == "diverged"))
        return part + [job.as_control() for job in sound if job not in part]

    def linked(part: list[Planned]) -> list[Planned]:
        """With one baseline in common, so that the groups can be compared through it."""
        return with_controls(part, baseline_of, first_baseline_of)

    if _fits(whole := with_controls(fresh, baseline_of), room):
        parts = [whole] if whole else []
    else:
        small = [job for job in fresh if _fits(linked([job]), room)]
        if len(small) < len(fresh):
            log.warning(
                "memory is too short for turns in %s.", counted(len(fresh) - len(small), "job")
            )
        packed: list[list[Planned]] = []
        for job in small:
            if packed and _fits(linked([*packed[-1], job]), room):
                packed[-1].append(job)
            else:
                packed.append([job])
        size = math.ceil(len(small) / len(packed)) if packed else 1
        even = [small[start : start + size] for start in range(0, len(small), size)]
        chosen = even if all(_fits(linked(part), room) for part in even) else packed
        parts = [*map(linked, chosen), *([job] for job in fresh if job not in small)]
    return [Group(part, uuid.uuid4().hex[:10] if len(part) > 1 else None) for part in parts]


def _baselines(jobs: list[Planned]) -> tuple[dict[Planned, Planned], dict[Planned, Planned]]:
    """In the report's order: each job's baseline there, and the first baseline of its set."""
    by_key = {job.record.config_key: job for job in jobs if job.record}
    as_if_run = (
        job.record.model_copy(update={"status": "completed"}) for job in jobs if job.record
    )
    own, first = {}, {}
    for cohort in cohorts.gather(Run(record, []) for record in as_if_run):
        baselines = references.baselines(cohort.arms)
        nearest = references.Nearest(baselines)
        for arm in cohort.arms:
            for run in arm.runs:
                job, baseline = by_key[run.record.config_key], nearest.to(arm)
                own[job] = job
                if baseline and not any(arm is other for other in baselines):
                    own[job] = by_key[baseline.runs[0].record.config_key]
                first[job] = by_key[baselines[0].runs[0].record.config_key] if baselines else job
    return own, first


def _fits(jobs: list[Planned], room: Memory) -> bool:
    return all(sum(job.need[kind] for job in jobs) <= free for kind, free in enumerate(room))
