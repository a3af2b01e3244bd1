"""Runs the commands of a comparison, seed by seed, and stores each run."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from e2am.analysis import cohorts, rounds, study
from e2am.analysis.findings import Study
from e2am.analysis.looks import LOOKS
from e2am.common import units
from e2am.common.errors import Interrupted, UserError
from e2am.common.signals import StopRequest
from e2am.compare import command_output
from e2am.compare.command_plan import CompareSettings, Plan, are_compared, config_keys
from e2am.compare.command_run import CommandJob
from e2am.compare.command_warmup import Warmup
from e2am.energy.readers import nvml
from e2am.processes import scheduler, turns
from e2am.processes.dashboard import Dashboard, JobProgress
from e2am.processes.runner import Member, run_group
from e2am.processes.worker import DISK_FULL, FORKS
from e2am.recording.recording import Recording, amend
from e2am.report import settling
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


class _CommandMember(Member):
    runs_a_command = True

    def __init__(self, record: Record, plan: Plan, store: Store, earlier: Record | None) -> None:
        name = record.variant_name + (" (control)" if record.control else "")
        super().__init__(name, FORKS, plan.variables)
        self.record, self._settings, self._store = record, plan.settings, store
        self.log = store.folder(record) / "train.log"
        self._expected_sec = earlier.totals.total_time_sec if earlier else None

    def task(self, progress_file: Path) -> Callable[[], Record | OSError]:
        record, settings = self.record, self._settings
        record.started_at = now()
        Recording(record, self._store).save()
        call = settings.invocation(record)
        recording = Recording(record, self._store, writes=False)
        return CommandJob(call, recording, settings.energy, settings.gpus, self.log, progress_file)

    def progress(self) -> JobProgress:
        """A command tells no progress, but it will take about as long as with the last seed."""
        seconds, expected = self.reported().get("seconds", 0.0), self._expected_sec
        share = min(seconds / expected, 1) if expected else 0
        return JobProgress(share, expected and max(expected - seconds, 0), units.duration(seconds))

    def seconds_left(self) -> float | None:
        is_starting = self.reported().get("seconds", 0.0) < START_UP_SEC
        return None if is_starting else super().seconds_left()


class CommandSweep:
    def __init__(self, settings: CompareSettings, store: Store) -> None:
        self._settings, self._store, self._stop = settings, store, StopRequest()
        # What this comparison has stored, group by group.
        self._groups: list[list[Record]] = []
        # The finished ones too, but no controls.
        self.runs_asked = 0

    def run(self) -> list[Run]:
        """Gives every run of these commands as they now are, the earlier ones too."""
        try:
            self._plan = self._choose_plan()
            self._settings = self._plan.settings
            self._warmup = Warmup(self._plan, self._store, self._stop)
            self._take_stock()
            self._tell_of_other_splits()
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
        return [Run(record, []) for record in self._store.records() if self._counts(record)]

    def _counts(self, record: Record) -> bool:
        """An earlier command's failure decides nothing: it is tried again where it is needed."""
        is_new = any(record.run_id == new.run_id for group in self._groups for new in group)
        return is_new or (record.finished and self._plan.includes(record))

    def _choose_plan(self) -> Plan:
        """Runs with and without turns are never pooled, so one that began in turns goes on so."""
        settings, stored = self._settings, self._store.records()
        if scheduler.AVAILABLE and not (settings.turns or settings.turns_given or settings.repeat):
            in_turns = replace(settings, turns=True)
            keys = {key for keys in config_keys(in_turns).values() for key in keys}
            if earlier := [r for r in stored if r.finished and r.config_key in keys]:
                plan = Plan(in_turns, self._store.root, stored)
                chosen = plan.versions.chosen.values()
                if any(r.command and r.command.version in chosen for r in earlier):
                    log.info("Its stored runs took turns. --no-turns starts it anew without.")
                    return plan
        return Plan(settings, self._store.root, stored)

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
                    if self._settings.until_decided:
                        record.looks = record.looks or LOOKS
                updated += [record] if record != before else []
        amend(self._store, updated)

    def _tell_of_other_splits(self) -> None:
        settings = self._settings
        templates = {variant.template for variant in settings.variants}
        commands = (r.command for r in self._store.records() if r.command and r.has_row)
        if others := sum(c.template in templates and c.start != settings.start for c in commands):
            log.info(
                "With another --start, or none: %s of these commands. "
                "They do not count here, and `e2am report` shows them as a separate set.",
                units.counted(others, "finished run"),
            )

    def _read_again(self, record: Record) -> None:
        """Another --quality needs no other run, since the log has all that was printed."""
        assert record.command
        quality, path = self._settings.quality, self._store.folder(record) / "train.log"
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
        settings, versions = self._settings, self._plan.versions
        names = [variant.name for variant in settings.variants]
        with self._stop:
            if settings.until_decided:
                self._run_until_decided(settings.until_decided, names)
            else:
                self._run_round(range(settings.seeds), names)
            versions.finish(self._groups)
            records = [record for group in self._groups for record in group]
            if edited := settings.git and settings.git.edited_files():
                log.warning("%s was edited while the commands ran.", edited[0])
                for command in filter(None, (record.command for record in records)):
                    command.edited = True
            amend(self._store, records)

    def _run_until_decided(self, limit: int, names: list[str]) -> None:
        settings = self._settings
        done = max(settings.seeds, rounds.FEWEST_SEEDS)
        log.info("%s", settling.announcement(limit))
        self._run_round(range(done), names)
        for step in rounds.rounds(limit, range(done), self._analyse, settings.question):
            if self._stop.number:
                return
            if step.arms and step.seeds[done:]:
                log.info("%s", settling.next_round(step))
                self._run_round(step.seeds[done:], [arm.variant for arm in step.arms])
                done = len(step.seeds)

    def _analyse(self) -> list[Study]:
        settings = self._settings
        amend(self._store, count_for_all(filter(self._plan.includes, self._store.records())))
        sets = cohorts.gather(Run(r, []) for r in self._store.records() if self._counts(r))
        return study.analyse_all(
            sets, baseline=settings.variants[0].name, question=settings.question
        )

    def _run_round(self, seeds: Sequence[int], names: list[str]) -> None:
        plan, store = self._plan, self._store
        stored = store.records()
        jobs = [job for seed in seeds for job in plan.group(seed, stored, names)]
        total = len(seeds) * len(names)
        self.runs_asked += total
        if skipped := total - sum(not job.control for job in jobs):
            again = "" if self._settings.until_decided else " --repeat runs them again."
            log.info("%d of %d runs are finished.%s", skipped, total, again)
        if jobs:
            plan.versions.hash_files()
        with Dashboard(len(jobs)) as self._dashboard:
            for seed in seeds:
                if not self._stop.number and (group := plan.group(seed, store.records(), names)):
                    self._groups.append([])
                    self._run_seed(seed, group)
                    plan.versions.after_group()

    def _run_seed(self, seed: int, group: list[Record]) -> None:
        plan, store = self._plan, self._store
        self._warmup.before(group, self._dashboard)
        if self._stop.number:
            return
        earlier = {r.variant_name: r for r in store.records() if r.finished and plan.includes(r)}
        self._members = [_CommandMember(r, plan, store, earlier.get(r.variant_name)) for r in group]
        with ExitStack() as claims:
            for record in group:
                claims.enter_context(store.claim(record, wait=False))
            if group[0].turn_group:
                self._run_in_turns(seed)
                return
            for member in self._members:
                if member.cancelled:
                    self._dashboard.total -= 1
                elif not self._stop.number:
                    log.info("Seed %d: %s", seed, member.name)
                    run_group([member], self._conclude, self._stop, self._dashboard)

    def _run_in_turns(self, seed: int) -> None:
        members, cards = self._members, [card.uuid for card in nvml.cards()]
        log.info("Seed %d, taking turns: %s", seed, "; ".join(member.name for member in members))
        on_gpu = bool(self._settings.gpus or (cards and turns.gpu_is_visible()))
        run_group(
            members, self._conclude, self._stop, self._dashboard, cards, on_gpu, HEAD_START_SEC
        )

    def _cancel_useless_controls(self) -> None:
        """Those whose partners of this seed have all ended with nothing to compare."""
        compared = [member.record for member in self._members if not member.record.control]
        failed = {record.variant_name for record in self._groups[-1] if not record.has_row}
        for member in self._members:
            served = {r.variant_name for r in compared if are_compared(member.record, r)}
            if member.record.control and served and served <= failed:
                member.cancelled = True

    def _conclude(self, member: _CommandMember, status: int, record: Any) -> None:
        if isinstance(record, OSError):
            raise record
        if status == DISK_FULL:
            raise OSError(DISK_FULL, os.strerror(DISK_FULL), tempfile.gettempdir())
        if not isinstance(record, Record):
            error = f"the process that metered it ended with status {status}."
            was_stopped = self._stop.number or member.record.control
            record = member.record
            recording = Recording(record, self._store, writes=False)
            recording.fail("interrupted" if was_stopped else "failed", error)
        if record.control and record.status == "interrupted":
            shutil.rmtree(self._store.folder(record), ignore_errors=True)
            return
        self._groups[-1].append(record)
        Recording(record, self._store).save()
        self._cancel_useless_controls()
        totals = record.totals
        if record.status == "completed":
            costs = units.joules(totals.total_energy_j), units.duration(totals.total_time_sec)
            log.info("%s: done, %s in %s", member.name, *costs)
            if self._settings.quality and not command_output.has_quality(record):
                log.warning("--quality found no figure in %s.", member.log)
            if self._settings.start and not record.phases:
                log.warning("--start matched no line before the end of %s.", member.log)
        elif record.error:
            log.info("%s: error: %s See %s", member.name, record.error, member.log)
