"""A sweep that adds seeds for its open comparisons, and the commands that cannot be one."""

import logging
from collections import Counter
from dataclasses import replace

from e2am.analysis import cohorts, rounds, study
from e2am.analysis.arms import RECIPES
from e2am.analysis.findings import Study
from e2am.analysis.looks import LOOKS
from e2am.common import torchrun
from e2am.common.errors import UserError
from e2am.common.overrides import key_of
from e2am.launch import messages
from e2am.launch.groups import PlannedJob
from e2am.launch.sweep import Sweep
from e2am.overrides.compose import Request
from e2am.recording.recording import amend
from e2am.report import settling
from e2am.results.identity import is_same_run, key_without_seed
from e2am.results.record import Kind, Record
from e2am.results.store import Run

log = logging.getLogger(__name__)


def is_asked(requests: list[Request]) -> bool:
    return any(request.config.get("until_decided") is not None for request in requests)


def refuse(requests: list[Request], place: str) -> None:
    if is_asked(requests):
        raise UserError(f"until_decided needs a sweep on this machine, so it cannot run {place}.")


def checked_limit(requests: list[Request]) -> int:
    """Refuses what can be told from the configs alone."""
    configs = [request.config for request in requests]
    if torchrun.size() > 1:
        refuse(requests, "under torchrun")
    for key in ("until_decided", "results_dir"):
        if len({str(config.get(key)) for config in configs}) > 1:
            raise UserError(f"a study that runs until it is decided takes one {key}.")
    limit = configs[0]["until_decided"]
    least = max(rounds.FEWEST_SEEDS, len({str(config.get("seed")) for config in configs}))
    if not isinstance(limit, int) or limit < least:
        raise UserError(
            f"until_decided={limit}: it is the most seeds to run, so it should be a whole number, "
            f"{least} or more."
        )
    if any(config.get("repeat") for config in configs):
        raise UserError("until_decided adds seeds, and repeat adds none. Give one of them.")
    return limit


def check_comparable(jobs: list[PlannedJob], further: list[PlannedJob]) -> None:
    """Refuses checked jobs whose verdicts no number of seeds would give."""
    records = [job.record for job in jobs + further if job.record]
    planned = [Run(record, []) for record in records]
    sets = cohorts.gather(planned, by=messages.varied(records), with_unfinished=True)
    if any(cohort.arms[0].group == RECIPES for cohort in sets):
        raise UserError(
            "recipes are ranked by their energy to a target, and get no verdict for until_decided "
            "to wait for. Give them their seeds, as in seed=0,1,2."
        )
    if all(job.record for job in jobs) and all(len(cohort.arms) < 2 for cohort in sets):
        raise UserError(
            "until_decided needs something to compare. Name a baseline too, as in "
            "+variant=M0_baseline_fp32,M1_cache_only, or use a results_dir that has one."
        )


def with_seed(request: Request, seed: int) -> Request:
    overrides = [text for text in request.overrides if key_of(text) != "seed"]
    config = request.config | {"seed": seed}
    return replace(request, config=config, overrides=[*overrides, f"seed={seed}"])


class DecidingSweep(Sweep):
    _how_to_repeat = ""

    def __init__(self, requests: list[Request]) -> None:
        super().__init__(requests)
        self._limit = checked_limit(requests)
        # By `key_without_seed`, a job of each configuration, the added baselines too.
        self._configurations: dict[str, PlannedJob] = {}

    def _run_rounds(self) -> None:
        jobs, further, room = self._check(self.requests)
        check_comparable(jobs, further)
        for job in jobs + further:
            if job.record:
                self._configurations.setdefault(key_without_seed(job.record), job)
        self._mark_stored_runs()
        log.info("%s", settling.announcement(self._limit))
        self._run_jobs(jobs, further, room)
        if self.stop.number or not self._configurations:
            return
        for step in rounds.rounds(self._limit, self._first_seeds(), self._analyse):
            if requests := self._missing(step):
                log.info("%s", settling.next_round(step))
                self._run_jobs(*self._check(requests))
            if self.stop.number:
                return

    def _stored(self) -> dict[str, list[Record]]:
        """Each configuration's runs of any seed, made with the user's code as it is today."""
        found: dict[str, list[Record]] = {key: [] for key in self._configurations}
        for record in self.stores[0].records(quiet=True):
            if record.kind is Kind.TRAINER and {"torch", "timm"} <= record.versions.keys():
                job = self._configurations.get(key := key_without_seed(record))
                if job and job.record:
                    wanted = job.record.model_copy(update={"config_key": record.config_key})
                    found[key] += [record] if is_same_run(record, wanted) else []
        return found

    def _records(self) -> list[Record]:
        records = (record for records in self._stored().values() for record in records)
        return sorted(records, key=lambda record: record.started_at)

    def _runs(self) -> list[Run]:
        return [Run(record, self.stores[0].epochs(record)) for record in self._records()]

    def _mark_stored_runs(self) -> None:
        """Runs from before the plan are judged by it too, and a report must know that."""
        unmarked = [record for record in self._records() if record.finished and not record.looks]
        amend(self.stores[0], [r.model_copy(update={"looks": LOOKS}) for r in unmarked])

    def _first_seeds(self) -> list[int]:
        """Those that the folder can already compare, in the order in which they came."""
        seeds = [{record.seed for record in records} for records in self._stored().values()]
        counts = Counter(seed for its_seeds in seeds for seed in its_seeds)
        compared = [record.seed for record in self._records() if counts[record.seed] > 1]
        given = [job.record.seed for job in self.jobs if job.record]
        return list(dict.fromkeys(seed or 0 for seed in compared + given))

    def _analyse(self) -> list[Study]:
        records = self._records()
        runs = [Run(record, []) for record in records]
        return study.analyse_all(cohorts.gather(runs, by=messages.varied(records)))

    def _missing(self, step: rounds.Round) -> list[Request]:
        """The jobs that this command has not yet asked for. Sweeps add their own baselines."""
        open_runs = {arm.record.run_id for arm in step.arms or []}
        failed = {key_without_seed(job.record) for job in self.failed if job.record}
        asked = {(key_without_seed(j.record), j.record.seed) for j in self.jobs if j.record}
        going_on = {
            key: self._configurations[key]
            for key, records in self._stored().items()
            if step.arms is None or any(record.run_id in open_runs for record in records)
        }
        return [
            with_seed(job.request, seed)
            for seed in step.seeds
            for key, job in going_on.items()
            if not (job.added or key in failed or (key, seed) in asked)
        ]
