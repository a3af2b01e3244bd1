"""Runs the commands of a comparison, seed by seed, and stores each run."""

import logging
import os
import shutil
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from e2am.common import units
from e2am.common.errors import Interrupted, UserError
from e2am.common.notes import Note
from e2am.common.signals import StopRequest
from e2am.compare import command_output, command_run
from e2am.compare.command_plan import Plan, PlannedCommand, Wanted, keys_of
from e2am.compare.command_run import CommandJob
from e2am.energy.readers import nvml
from e2am.processes import scheduler, turns
from e2am.processes.dashboard import Dashboard
from e2am.processes.slot import JobProgress
from e2am.processes.worker import DISK_FULL, FORKS, Worker
from e2am.recording.recording import Recording, amend
from e2am.results.command_gpus import count_for_all
from e2am.results.record import Record, now
from e2am.results.store import Run, Store

log = logging.getLogger(__name__)

# For this long all go at one pace. Otherwise the one that filled a shared cache with the last seed
# would seem slower, get more turns, and be the first to reach the next seed's cache too.
START_UP_SEC = 10.0
# Start-ups vary by more than a turn. Without a clear lead, chance would decide who reaches such a
# cache first, and would pick the same command for all of three seeds in one comparison of four.
HEAD_START_SEC = 0.5


class _Member:
    """A command of the group that is running."""

    def __init__(
        self, planned: PlannedCommand, job: CommandJob, store: Store, variables: dict[str, str]
    ) -> None:
        self._variables = variables
        self.planned, self.job, self._store = planned, job, store
        self._note, self._seconds = Note(job.note), 0.0
        self.worker: Worker | None = None
        self.name = planned.record.variant_name + (" (control)" if planned.record.control else "")

    def start(self, environment: dict[str, str]) -> Worker:
        self.planned.record.started_at = now()
        Recording(self.planned.record, self._store).save()
        environment = environment | self._variables
        self.worker = Worker(
            command_run.run, self.job, fork=FORKS, environment=environment, own_group=True
        )
        return self.worker

    def seconds_left(self) -> float | None:
        left = self._expected_left()
        return None if self._seconds < START_UP_SEC else left

    def _expected_left(self) -> float | None:
        """A command tells no progress, but it will take about as long as with the last seed."""
        self._seconds = (self._note.read() or {}).get("seconds", self._seconds)
        expected = self.planned.expected_sec
        return expected and max(expected - self._seconds, 0)

    def progress(self) -> JobProgress:
        left, expected = self._expected_left(), self.planned.expected_sec
        share = min(self._seconds / expected, 1) if expected else 0
        return JobProgress(share, left, units.duration(self._seconds))


class Comparing:
    def __init__(self, wanted: Wanted, store: Store) -> None:
        self._wanted, self._store, self._stop = wanted, store, StopRequest()
        # What this comparison has stored, group by group.
        self._groups: list[list[Record]] = []

    def run(self) -> list[Run]:
        """Gives every run of these commands as they now are, the earlier ones too."""
        try:
            self._choose_plan()
            self._take_stock()
            self._run_seeds()
            amend(self._store, count_for_all(filter(self._plan.includes, self._store.records())))
        except OSError as error:
            raise UserError(
                f"cannot use {error.filename or self._store.root} ({error.strerror}). "
                "Finished runs are safe, and the same command goes on from them."
            ) from None
        if self._stop.number:
            advice = "the same command goes on from the runs that finished."
            raise Interrupted(advice, self._stop.number)
        new = {record.run_id for group in self._groups for record in group}
        records = self._store.records()
        return [Run(r, []) for r in records if r.run_id in new or self._plan.includes(r)]

    def _choose_plan(self) -> None:
        """Runs with and without turns are never pooled, so one that began in turns goes on so."""
        wanted, stored = self._wanted, self._store.records()
        if scheduler.AVAILABLE and not (wanted.turns or wanted.turns_given or wanted.repeat):
            in_turns = replace(wanted, turns=True)
            keys = {key for keys in keys_of(in_turns).values() for key in keys}
            if earlier := [r for r in stored if r.finished and r.config_key in keys]:
                self._set_plan(in_turns, stored)
                chosen = self._plan.versions.chosen.values()
                if any(r.command and r.command.version in chosen for r in earlier):
                    log.info("Its stored runs took turns. --no-turns starts it anew without.")
                    return
        self._set_plan(wanted, stored)

    def _set_plan(self, wanted: Wanted, stored: list[Record]) -> None:
        self._wanted, self._plan = wanted, Plan(wanted, self._store.root)
        self._plan.versions.choose(self._plan.by_variant(stored))

    def _take_stock(self) -> None:
        """Say which stored runs no longer count, and bring the others' figures up to date."""
        stored, versions = self._plan.by_variant(self._store.records()), self._plan.versions
        for reason in dict.fromkeys(versions.reasons.values()):
            names = [name for name in stored if versions.reasons.get(name) == reason]
            log.info("Running again, as %s: %s", reason, "; ".join(names))
        updated = []
        for name, records in stored.items():
            for record in records:
                before, record.variant_name = record.model_copy(deep=True), name
                if record.finished and self._plan.includes(record):
                    self._read_again(record)
                updated += [record] if record != before else []
        amend(self._store, updated)

    def _read_again(self, record: Record) -> None:
        """Another --quality needs no other run, since the log has all that was printed."""
        assert record.command
        quality, path = self._wanted.quality, self._store.folder(record) / "train.log"
        is_other_pattern = record.command.quality != quality
        if not path.is_file():
            if is_other_pattern:
                log.warning("%s is gone, so that run keeps the quality that it had.", path)
        elif is_other_pattern or not (quality or record.command.has_manifest):
            results = command_output.results_in(path)
            # Runs from before manifests were also read by narrower rules.
            if is_other_pattern or results.diverged or not command_output.has_quality(record):
                record.command.quality = quality
                words = [w for w in record.command.arguments if not w.startswith("--quality=")]
                record.command.arguments = words + ([f"--quality={quality}"] if quality else [])
                command_output.finish(Recording(record, self._store, writes=False), results, path)

    def _run_seeds(self) -> None:
        wanted, store, versions = self._wanted, self._store, self._plan.versions
        stored = store.records()
        jobs = [job for seed in range(wanted.seeds) for job in self._plan.group(seed, stored)]
        total = wanted.seeds * len(wanted.variants)
        if skipped := total - sum(not job.record.control for job in jobs):
            log.info("%d of %d runs are finished. --repeat runs them again.", skipped, total)
        if jobs:
            versions.hash_files()
        with self._stop, Dashboard(len(jobs)) as self._dashboard:
            for seed in range(wanted.seeds):
                if not self._stop.number and (group := self._plan.group(seed, store.records())):
                    self._groups.append([])
                    self._run_seed(seed, group)
                    versions.after_group()
            versions.finish(self._groups)
            amend(self._store, [record for group in self._groups for record in group])

    def _run_seed(self, seed: int, group: list[PlannedCommand]) -> None:
        with ExitStack() as stack:
            notes = tempfile.TemporaryDirectory(prefix="e2am-", ignore_cleanup_errors=True)
            folder, members = Path(stack.enter_context(notes)), []
            for number, planned in enumerate(group):
                stack.enter_context(self._store.claim(planned.record, wait=False))
                members.append(self._member(planned, folder / str(number)))
            if group[0].record.turn_group:
                log.info("Seed %d, taking turns: %s", seed, "; ".join(m.name for m in members))
                cards = [card.uuid for card in nvml.cards()]
                on_gpu = self._wanted.gpus or (cards and turns.gpu_is_visible())
                pace = scheduler.GPU_PACE if on_gpu else scheduler.CPU_PACE
                steps = scheduler.Scheduler(members, pace, cards).run(HEAD_START_SEC)
                self._watch(list(members), steps)
                return
            for member in members:
                if member.planned.record.control and self._all_failed(
                    member.planned.partners, group
                ):
                    self._dashboard.total -= 1
                elif not self._stop.number:
                    log.info("Seed %d: %s", seed, member.name)
                    self._watch([member], scheduler.alone_in_custody(member))

    def _all_failed(self, partners: list[str], group: list[PlannedCommand]) -> bool:
        """Whether those of this seed that a control would run for have left nothing to compare."""
        served = {job.record.variant_name for job in group if not job.record.control} & {*partners}
        failed = {record.variant_name for record in self._groups[-1] if not record.has_row}
        return bool(served) and served <= failed

    def _member(self, planned: PlannedCommand, note: Path) -> _Member:
        output, wanted = self._store.folder(planned.record) / "train.log", self._wanted
        recording = Recording(planned.record, self._store, writes=False)
        job = CommandJob(planned.line, recording, wanted.energy, wanted.gpus, output, note)
        return _Member(planned, job, self._store, self._plan.variables)

    def _watch(self, running: list[_Member], steps: Generator[_Member | None, None, None]) -> None:
        has_result = len(running) == 1  # A control that runs by itself has been found of use.
        with closing(steps):  # After an error, this ends the commands that are left.
            for ended in steps:
                if ended:
                    running.remove(ended)
                    record = self._conclude(ended)
                    has_result |= record.finished and not record.control
                controls_only = all(member.planned.record.control for member in running)
                if self._stop.number or (controls_only and not has_result):
                    for member in running:
                        if member.worker:
                            member.worker.terminate()
                if self._dashboard.due:
                    self._dashboard.show([(m.name, m.progress()) for m in running])

    def _conclude(self, member: _Member) -> Record:
        assert member.worker
        status, record = member.worker.poll(), member.worker.answer()
        if isinstance(record, OSError):
            raise record
        if status == DISK_FULL:
            raise OSError(DISK_FULL, os.strerror(DISK_FULL), tempfile.gettempdir())
        if not isinstance(record, Record):
            error = f"the process that metered it ended with status {status}."
            was_stopped = self._stop.number or member.planned.record.control
            member.job.recording.fail("interrupted" if was_stopped else "failed", error)
            record = member.planned.record
        self._dashboard.done += 1
        if record.control and record.status == "interrupted":
            shutil.rmtree(self._store.folder(record), ignore_errors=True)
            return record
        self._groups[-1].append(record)
        Recording(record, self._store).save()
        totals = record.totals
        if record.status == "completed":
            costs = units.joules(totals.total_energy_j), units.duration(totals.total_time_sec)
            log.info("%s: done, %s in %s", member.name, *costs)
            if self._wanted.quality and not command_output.has_quality(record):
                log.warning("--quality found no figure in %s.", member.job.log)
        elif record.error:
            log.info("%s: error: %s See %s", member.name, record.error, member.job.log)
        return record
