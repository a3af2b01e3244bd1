"""What a sweep prints: its jobs' names, the runs that it adds, and the results."""

import logging
import sys
from collections import defaultdict
from collections.abc import Sequence

from e2am.common import console, units
from e2am.launch.groups import Group, PlannedJob
from e2am.overrides import arguments
from e2am.overrides.compose import Request
from e2am.report.labels import run_name
from e2am.report.wording import listed
from e2am.results import table
from e2am.results.record import Record
from e2am.results.store import Run

log = logging.getLogger(__name__)


def job_names(requests: list[Request]) -> list[str]:
    """Each job by the overrides that set it apart."""
    shared = set.intersection(*(set(request.overrides) for request in requests))
    return [
        " ".join(text.removeprefix("+variant=") for text in request.overrides if text not in shared)
        or str((request.config.get("variant") or {}).get("name", "this job"))
        for request in requests
    ]


def warn_once(notices: Sequence[tuple[str, list[str]]]) -> None:
    """Takes each job's name and notices. Advice for some jobs could spoil the others."""
    names = defaultdict(list)
    for name, texts in notices:
        for text in texts:
            names[text].append(name)
    for text, its_jobs in names.items():
        some = f"for {listed(its_jobs)}, and not for this command's other jobs: "
        log.warning("%s%s", some if len(its_jobs) < len(notices) else "", text)


def announce_set_up(groups: Sequence[Group]) -> None:
    """Once for the sweep, so that each run needs only the line with its result."""
    records = (job.record for group in groups for job in group.jobs if job.record)
    for text in dict.fromkeys(map(table.set_up, records)):
        log.info("%s", text)
    if any(len(group.jobs) > 1 for group in groups):
        log.info("The runs of a seed take turns, so that the machine's drift cancels.")


def announce_added(extra: list[PlannedJob]) -> None:
    """The runs that the command did not ask for."""
    reasons = {
        False: "has no run with these seeds to compare with, so it runs too",
        True: "runs again as a control, so that the machine's drift cancels",
    }
    seeds = defaultdict(list)
    for job in extra:
        assert job.record
        seeds[run_name(job.record), job.control].append(str(job.record.seed))
    for (name, is_control), its_seeds in seeds.items():
        listed = ",".join(dict.fromkeys(its_seeds))
        log.info(
            "%s %s (seed=%s). controls=false leaves it out.", name, reasons[is_control], listed
        )


def result(record: Record) -> str:
    totals = record.totals
    costs = f"{units.joules(totals.total_energy_j)} in {units.duration(totals.total_time_sec)}"
    return f"{totals.best_accuracy:.1%} accuracy for {costs}"


def varied(records: list[Record]) -> tuple[str, ...]:
    """The keys to compare by: what one sweep varies is what its user wants compared."""
    values = {"model": {r.model_name for r in records}}
    values["epochs"] = {str(r.config["train"]["epochs"]) for r in records}
    return tuple(key for key in values if len(values[key]) > 1)


def print_tables(runs: list[Run], request: Request) -> tuple[str, ...]:
    """The report's tables, of a sweep's runs alone. Gives the keys that they compare by."""
    from e2am.analysis import cohorts, study
    from e2am.report import formats, settling

    by, root = varied([run.record for run in runs]), request.config["data"].get("root")
    local = [arguments.quoted("data.root", str(root))] if root else []
    report = formats.Report(study.analyse_all(cohorts.gather(runs, by=by)))
    with console.unless_closed(sys.stdout):
        formats.print_report(report, settling.Typed(request.config["results_dir"], local))
    return by
