"""Checks all of a sweep's jobs in one process, and finds what it takes to group them."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache

import torch

from e2am.common import limits
from e2am.common.errors import CannotResume, UserError
from e2am.launch import baselines
from e2am.launch.groups import Memory, PlannedJob
from e2am.models import stats
from e2am.overrides.compose import Request
from e2am.processes import turns
from e2am.report.labels import run_name
from e2am.results.identity import is_same_run, key_without_seed
from e2am.results.record import Kind, Record
from e2am.results.store import Store
from e2am.runs import notices, resume
from e2am.runs.config import parse
from e2am.runs.job import Job
from e2am.runs.preflight import Preflight
from e2am.training import checkpoint
from e2am.training import device as devices

# Of the free memory, the share that a group may plan to take.
SAFE_SHARE = 0.85
# The weights, their gradients, Adam's two moments, the best weights, and two more while saving.
COPIES_OF_WEIGHTS = 7
# Beside what the backward pass keeps, the allocator holds about as much again.
COPIES_OF_ACTIVATIONS = 2
_MIB = 2**20
# For each job: its data source and working memory; torch, unless shared by a fork; a CUDA context.
OVERHEAD_BYTES, IMPORTS_BYTES, CONTEXT_BYTES = 512 * _MIB, 700 * _MIB, 700 * _MIB


class Checker:
    def __init__(self, forks: bool, preflight: Preflight | None = None) -> None:
        self._preflight, self._forks = preflight or Preflight(), forks
        self._by_configuration = cache(self._group_stored)
        self._activation_bytes: dict[str, int] = {}
        self._free_vram: list[int] = []

    def check_all(
        self, named: list[tuple[str, Request]]
    ) -> tuple[list[PlannedJob], list[PlannedJob], Memory]:
        """The jobs; further ones that only their groups need; and the memory for groups."""
        ram_bytes = limits.available_bytes()
        jobs = [self._check(name, request) for name, request in named]
        added = self._stored_baselines(jobs)
        self._number_seeds(jobs + added)
        controls = [c for job in jobs + added for c in self._interrupted_controls(job)]
        room = Memory(SAFE_SHARE * ram_bytes, SAFE_SHARE * min(self._free_vram, default=0))
        return jobs, added + controls, room

    def _check(self, name: str, request: Request) -> PlannedJob:
        planned = PlannedJob(name, request)
        store = Store(planned.results_dir)
        try:
            job, found = self._preflight.check(parse(request.config))
            planned.record = job.record
            vars(job.record).update(request.origin())
            stored = self._preflight.stored(planned.results_dir)
            planned.earlier = [run for run in stored if is_same_run(run, job.record)]
            planned.notices = [] if planned.earlier else notices.before_start(job.record, stored)
            asked = None if job.config.turns == "auto" else job.config.turns
            planned.takes_turns = turns.takes_turns(asked, job.device.type != "cpu")
            if planned.takes_turns:
                planned.gpus, planned.need = tuple(devices.metered(job.device)[0]), self._need(job)
            if found and found.finished:
                planned.finished = found
            else:  # A refusal shows now, and no control is run for its sake.
                with suppress(checkpoint.Damaged):  # The job sets it aside, under its claim.
                    resume.read_checkpoint(found, job.record, store)
        except UserError as error:
            refused = isinstance(error, CannotResume)
            return PlannedJob(name, request, error=str(error), cannot_resume=refused)
        except Exception:  # Such as a bug in the user's technique, which must not hold up the rest.
            return PlannedJob(name, request)
        if found and not found.finished and checkpoint.exists(store.folder(found)):
            planned.resumes, planned.resumes_group = True, found.turn_group
        return planned

    def _interrupted_controls(self, job: PlannedJob) -> list[PlannedJob]:
        cut = (run for run in job.earlier if run.control and run.turn_group and not run.finished)
        return [
            replace(job.as_control(), resumes=True, resumes_group=run.turn_group)
            for run in cut
            if job.takes_turns and checkpoint.exists(Store(job.results_dir).folder(run))
        ]

    def _group_stored(self, root: str) -> dict[str, list[Record]]:
        by_key = defaultdict(list)
        for record in self._preflight.stored(root):
            if record.kind is Kind.TRAINER and {"torch", "timm"} <= record.versions.keys():
                by_key[key_without_seed(record)].append(record)
        return by_key

    def _runs_of_any_seed(self, job: PlannedJob) -> list[Record]:
        assert job.record
        by_key = self._by_configuration(job.results_dir)
        return by_key.get(key_without_seed(job.record), [])

    def _number_seeds(self, jobs: list[PlannedJob]) -> None:
        """By when each came, since the seeds themselves may all be even."""
        numbers: dict[tuple, dict[int | None, int]] = defaultdict(dict)
        for job in jobs:
            if job.record:
                stored = self._runs_of_any_seed(job)
                known = numbers[job.results_dir, key_without_seed(job.record)]
                for record in [*stored, job.record]:
                    known.setdefault(record.seed, len(known))
                job.seed_number = known[job.record.seed]
                if stored:  # Of equal candidates, the oldest is the baseline.
                    job.record.started_at = stored[0].started_at

    def _stored_baselines(self, jobs: list[PlannedJob]) -> list[PlannedJob]:
        """For each job's seed, the baselines that its folder has with that seed or another."""
        known = {(job.results_dir, job.key) for job in jobs}
        found, tried = [], set()
        candidates: dict[tuple, list[Record]] = {}
        for job in jobs:
            done = job.finished
            may_go_on = job.request.config.get("until_decided")
            if not job.record or (done and not (done.turn_group or done.followed_by or may_go_on)):
                continue  # Nothing that was to run beside it can be left.
            configuration = job.results_dir, key_without_seed(job.record)
            if configuration not in candidates:
                records = self._preflight.stored(job.results_dir)
                candidates[configuration] = baselines.candidates(job.request, records)
            for stored in candidates[configuration]:
                request = baselines.rebuilt(job.request, stored)
                if str(request.config) in tried:
                    continue
                tried.add(str(request.config))
                baseline = self._check(f"{run_name(stored)} seed={job.record.seed}", request)
                identity = job.results_dir, baseline.key
                if baseline.record and identity not in known and (row := self._row(baseline)):
                    baseline.added, baseline.request = True, baselines.as_typed(request, row)
                    vars(baseline.record).update(baseline.request.origin())
                    found.append(baseline)
                    known.add(identity)
        return found

    def _row(self, job: PlannedJob) -> Record | None:
        """A completed run of any seed, made with the user's code as it is today."""
        assert job.record
        for run in self._runs_of_any_seed(job):
            with_its_seed = job.record.model_copy(update={"config_key": run.config_key})
            if run.has_row and is_same_run(run, with_its_seed):
                return run
        return None

    def _need(self, job: Job) -> Memory:
        """A generous estimate of the job's peak."""
        config, size = job.config, job.config.data.image_size
        model = str((config.model, size, job.record.engine))
        if model not in self._activation_bytes:
            self._activation_bytes[model] = stats.activation_bytes(job.model, size)
        batch = min(config.train.batch_size, len(job.dataset.train))
        weights = sum(tensor.nbytes for tensor in job.model.state_dict().values())
        working = COPIES_OF_WEIGHTS * weights
        working += COPIES_OF_ACTIVATIONS * batch * self._activation_bytes[model]
        working += sum(each.memory_bytes(job.dataset) for each in job.techniques.values())
        ram = OVERHEAD_BYTES + working + (0 if self._forks else IMPORTS_BYTES)
        if job.device.type != "cuda":
            return Memory(ram)
        self._free_vram.append(torch.cuda.mem_get_info(job.device)[0])
        return Memory(ram + CONTEXT_BYTES, working + CONTEXT_BYTES)
