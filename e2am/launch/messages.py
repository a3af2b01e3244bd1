"""What a sweep prints: its jobs' names, the runs that it adds, and the results."""

import logging
import sys
from collections import defaultdict

from e2am.common import console, units
from e2am.launch.groups import PlannedJob
from e2am.overrides.compose import Request
from e2am.results.record import Record
from e2am.results.store import Run, Store

log = logging.getLogger(__name__)


def job_names(requests: list[Request]) -> list[str]:
    """Each job by the overrides that set it apart."""
    shared = set.intersection(*(set(request.overrides) for request in requests))
    return [
        " ".join(text for text in request.overrides if text not in shared)
        or str((request.config.get("variant") or {}).get("name", "this job"))
        for request in requests
    ]


def announce_added(extra: list[PlannedJob]) -> None:
    """The runs that the command did not ask for."""
    reasons = {
        False: "has no run with these seeds to compare with, so it runs too",
        True: "runs again as a control, so that the machine's drift cancels",
    }
    seeds = defaultdict(list)
    for job in extra:
        assert job.record
        seeds[job.record.variant_name, job.control].append(str(job.record.seed))
    for (name, is_control), its_seeds in seeds.items():
        listed = ",".join(dict.fromkeys(its_seeds))
        log.info(
            "%s %s (seed=%s). controls=false leaves it out.", name, reasons[is_control], listed
        )


def result(record: Record) -> str:
    totals = record.totals
    costs = f"{units.joules(totals.total_energy_j)} in {units.duration(totals.total_time_sec)}"
    return f"done, {totals.best_accuracy:.2%} on test data for {costs}"


def print_tables(jobs: list[PlannedJob], stores: list[Store]) -> tuple[str, ...]:
    """The report's tables, of this sweep's runs alone. Gives the keys that they compare by."""
    from e2am.analysis import cohorts, study
    from e2am.report import formats

    keys = {job.record.config_key for job in jobs if job.record}
    runs = [
        Run(record, store.epochs(record))
        for store in stores
        for record in store.records()
        if record.config_key in keys
    ]
    # What one sweep varies is what its user wants compared.
    records = [run.record for run in runs]
    varied = {"model": {r.model_name for r in records}}
    varied["epochs"] = {str(r.config["train"]["epochs"]) for r in records}
    by = tuple(key for key, values in varied.items() if len(values) > 1)
    with console.unless_closed(sys.stdout):
        formats.print_report(formats.Report(study.analyse_all(cohorts.gather(runs, by=by))))
    return by
