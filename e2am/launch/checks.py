"""Checks all of a sweep's jobs in one process, and finds what it takes to group them."""

import copy
import logging
from contextlib import suppress
from dataclasses import replace

import torch

from e2am.common import limits
from e2am.common.errors import CannotResume, UserError
from e2am.launch import scheduler
from e2am.launch.compose import Request
from e2am.launch.groups import Memory, Planned
from e2am.models import stats
from e2am.results.identity import is_same_run
from e2am.results.record import Record
from e2am.results.store import Store
from e2am.runs import resume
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
    def __init__(self, forks: bool) -> None:
        self._preflight, self._forks = Preflight(), forks
        self._activation_bytes: dict[str, int] = {}
        self._free_vram: list[int] = []

    def check_all(
        self, named: list[tuple[str, Request]]
    ) -> tuple[list[Planned], list[Planned], Memory]:
        """The jobs; further ones that only their groups need; and the memory for groups."""
        logging.getLogger("e2am").setLevel(logging.ERROR)  # Each job gives its own warnings.
        # A damaged record is named even if no job is left to run.
        logging.getLogger("e2am.results").setLevel(logging.WARNING)
        ram_bytes = limits.available_bytes()
        jobs = [self._check(name, request) for name, request in named]
        baselines = self._stored_baselines(jobs)
        controls = [c for job in jobs + baselines for c in self._interrupted_controls(job)]
        room = Memory(SAFE_SHARE * ram_bytes, SAFE_SHARE * min(self._free_vram, default=0))
        return jobs, baselines + controls, room

    def _check(self, name: str, request: Request) -> Planned:
        try:
            job, finished = self._preflight.check(parse(request.config))
            vars(job.record).update(request.origin())
            planned = Planned(name, request, record=job.record, finished=finished)
            planned.takes_turns = _takes_turns(job)
            if planned.takes_turns:
                planned.gpus, planned.need = tuple(devices.metered(job.device)[0]), self._need(job)
            interrupted = None if finished else self._interrupted_run(planned, job.record)
        except UserError as error:
            refused = isinstance(error, CannotResume)
            return Planned(name, request, error=str(error), cannot_resume=refused)
        except Exception:  # Such as a bug in the user's technique, which must not hold up the rest.
            return Planned(name, request)
        if interrupted and self._has_checkpoint(planned, interrupted):
            planned.resumes, planned.resumes_group = True, interrupted.turn_group
        return planned

    def _interrupted_run(self, job: Planned, wanted: Record) -> Record | None:
        """The run that it carries on. A refusal shows now, and no control is run for its sake."""
        store = Store(job.request.config["results_dir"])
        interrupted = resume.unfinished_run(self._unfinished(job, control=False), wanted, store)
        with suppress(checkpoint.Damaged):  # The job sets it aside, once it holds its claim.
            resume.read_checkpoint(interrupted, wanted, store)
        return interrupted

    def _stored(self, job: Planned) -> list[Record]:
        return self._preflight.stored(str(job.request.config["results_dir"]))

    def _unfinished(self, job: Planned, control: bool) -> list[Record]:
        earlier = (r for r in self._stored(job) if job.record and is_same_run(r, job.record))
        return [record for record in earlier if record.control == control and not record.finished]

    def _has_checkpoint(self, job: Planned, record: Record) -> bool:
        return checkpoint.exists(Store(job.request.config["results_dir"]).folder(record))

    def _interrupted_controls(self, job: Planned) -> list[Planned]:
        return [
            replace(job.as_control(), resumes=True, resumes_group=record.turn_group)
            for record in (self._unfinished(job, control=True) if job.takes_turns else [])
            if self._has_checkpoint(job, record)
        ]

    def _stored_baselines(self, jobs: list[Planned]) -> list[Planned]:
        """Finished runs that the command does not name: its jobs, less their techniques.

        Each is rebuilt from the job's own config: a record is data, and never says what to run.
        """
        known = {job.record.config_key for job in jobs if job.record}
        baselines, tried = [], set()
        for job in (job for job in jobs if job.record and job.takes_turns and not job.finished):
            for stored in self._stored(job):
                if stored.seed != job.request.config["seed"] or stored.techniques:
                    continue
                request = _without_techniques(job.request, stored)
                if not stored.has_row or stored.config_key in known or str(request) in tried:
                    continue
                tried.add(str(request))
                baseline = self._check(f"{stored.variant_name} seed={stored.seed}", request)
                if baseline.record and is_same_run(stored, baseline.record):
                    baselines.append(baseline)
                    known.add(stored.config_key)
        return baselines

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
        if "cache" in job.techniques:
            working += len(job.dataset) * 3 * size**2
        ram = OVERHEAD_BYTES + working + (0 if self._forks else IMPORTS_BYTES)
        if job.device.type != "cuda":
            return Memory(ram)
        self._free_vram.append(torch.cuda.mem_get_info(job.device)[0])
        return Memory(ram + CONTEXT_BYTES, working + CONTEXT_BYTES)


def _takes_turns(job: Job) -> bool:
    if job.config.turns == "auto":
        return scheduler.AVAILABLE and job.device.type == "cpu"
    if job.config.turns and not scheduler.AVAILABLE:
        raise UserError("turns=true needs a system that can suspend a process: Linux or macOS.")
    return bool(job.config.turns)


def _without_techniques(request: Request, stored: Record) -> Request:
    config = copy.deepcopy(request.config)
    config["repeat"] = False
    config["variant"] = {"name": stored.variant_name, "group": stored.method_group}
    for entry in config["techniques"].values():
        entry["enabled"] = False
    return Request(config, stored.overrides, stored.position or 0)
