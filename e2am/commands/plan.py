"""Forecast the time, energy and CO2 of a run or a study, from a short real probe.

usage: e2am plan [--json] [KEY=VALUE ...]

  e2am plan +experiment=ablation data.train_limit=5000 train.epochs=10

It takes the overrides that train takes, and stores nothing. It leaves out finished runs, and counts
the baselines and controls that train would add.
"""

import json
import time
from typing import Any

from e2am.common import units
from e2am.common.errors import UserError
from e2am.common.grouping import grouped
from e2am.common.text_table import Table, print_table

_COSTS = {"time_sec": units.duration, "energy_j": units.joules, "co2_kg": units.mass}


def _total(jobs: list[dict[str, Any]]) -> dict[str, float | None]:
    columns = {key: [job[key] for job in jobs] for key in (*_COSTS, "startup_sec")}
    return {key: None if None in values else sum(values) for key, values in columns.items()}


def _show(jobs: list[dict[str, Any]], finished: int) -> None:
    by_name = sorted(jobs, key=lambda job: job["variant_name"])
    groups = grouped(by_name, lambda job: (job["variant_name"], job["probe"]))
    rows = [
        [name, str(len(group)), *(show(_total(group)[key]) for key, show in _COSTS.items())]
        for (name, _), group in [*groups.items(), (("Total", None), jobs)]
    ]
    print_table(Table("Forecast", ["Variant", "Runs", "Time", "Energy", "CO2"], rows))
    total = _total(jobs)
    clock = units.duration((total["time_sec"] or 0) + (total["startup_sec"] or 0))
    print(f"About {clock} on the clock, with each run's imports and checks.")
    for source in dict.fromkeys(job["energy_source"] for job in jobs):
        print(f"These are estimates; an early exit would lower them. Energy: {source}.")
    if added := sum(job["added"] for job in jobs):
        print(f"Of these, runs of a baseline that train would add: {added}.")
    if finished:
        print(f"Already finished, and left out: {finished}.")


def main(argv: list[str]) -> None:
    if "--help" in argv or "-h" in argv:
        print(__doc__)
        return
    from e2am.launch import tasks
    from e2am.overrides import arguments, compose

    flags, overrides = arguments.split(argv)
    if wrong := set(flags) - {"-m", "--multirun", "--json"}:
        raise UserError(f"plan does not take {wrong.pop()}. See `e2am plan --help`.")
    requests, began = compose.requests(compose.expand(overrides)[0]), time.perf_counter()
    tasks.load_trainer()
    from e2am.analysis import rounds
    from e2am.diagnose import forecast
    from e2am.launch import checks, groups, messages, until_decided
    from e2am.processes import worker
    from e2am.runs import config, preflight

    import_sec = time.perf_counter() - began
    configs, checked = [config.parse(request.config) for request in requests], preflight.Preflight()
    added = []
    limit = until_decided.checked_limit(requests) if until_decided.is_asked(requests) else None
    if compose.launcher(overrides).endswith("FreshProcessLauncher"):
        checker = checks.Checker(worker.FORKS, checked)
        named, further, room = checker.check_all(
            list(zip(messages.job_names(requests), requests, strict=True))
        )
        messages.warn_once([(job.name, job.notices) for job in named])
        if limit:
            until_decided.check_comparable(named, further)
        runs = (job for group in groups.plan(named + further, room) for job in group.jobs)
        added = [(config.parse(j.request.config), j.control) for j in runs if j.added or j.control]
    else:
        until_decided.refuse(requests, "through another launcher")
    jobs = forecast.estimate_jobs(configs, import_sec, added, checked)
    left = [job for job in jobs if not job["finished"]]
    most_seeds = rounds.look_sizes(limit)[-1] if limit else None
    if "--json" in flags:
        print(json.dumps({"jobs": jobs, "total": _total(left), "most_seeds": most_seeds}, indent=1))
        return
    _show(left, len(jobs) - len(left))
    if most_seeds:
        seeds = len({config.seed for config in configs})
        print(
            f"That is for {units.counted(seeds, 'seed')}. until_decided may go on to {most_seeds}, "
            "with the variants that are still open."
        )
