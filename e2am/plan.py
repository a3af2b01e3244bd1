"""Forecast the time, energy and CO2 of a run or a study, from a short real probe.

usage: e2am plan [--json] [KEY=VALUE ...]

  e2am plan +experiment=ablation data.train_limit=5000 train.epochs=10

It takes the overrides that train takes, stores nothing, and leaves out finished runs.
"""

import json
import logging
import time
from typing import Any

from e2am import units
from e2am.errors import UserError
from e2am.text_table import Table, print_table

log = logging.getLogger(__name__)

_COSTS = {"time_sec": units.duration, "energy_j": units.joules, "co2_kg": units.mass}


def _forecasts(requests: list) -> list[dict[str, Any]]:
    """An entry for each job. Seeds and twins share a probe."""
    began = time.perf_counter()
    from e2am.launch.worker import load_trainer

    load_trainer()
    from e2am.config import parse
    from e2am.training import device, probe
    from e2am.training.job import Preparer
    from e2am.training.run import Survey

    importing = time.perf_counter() - began
    configs = [parse(request.config) for request in requests]
    look_over, jobs = Survey(), []
    probed: dict[str, dict[str, Any]] = {}
    for config in configs:
        record, done = look_over(config)
        key = str({**config.stored(), "seed": None, "variant": None}) + str(record.data)
        finished = done is not None
        if not finished and key not in probed:
            log.info("Probing %s.", record.variant_name)
            began = time.perf_counter()
            job = Preparer()(config)
            outside = importing + time.perf_counter() - began
            try:
                usage, checking = probe.forecast(job)
            except Exception as error:
                if device.is_out_of_memory(error):
                    raise device.out_of_memory(config.train.batch_size) from None
                raise
            probed[key] = {
                "time_sec": usage.time_sec,
                "energy_j": usage.energy_j,
                "co2_kg": job.meter.co2_kg(usage),
                "startup_sec": outside + checking,
                "energy_source": job.meter.source,
                "probe": len(probed),
            }
        names = {"variant_name": record.variant_name, "seed": config.seed, "finished": finished}
        jobs.append(names | ({} if finished else probed[key]))
    return jobs


def _total(jobs: list[dict[str, Any]]) -> dict[str, float | None]:
    columns = {key: [job[key] for job in jobs] for key in (*_COSTS, "startup_sec")}
    return {key: None if None in values else sum(values) for key, values in columns.items()}


def _show(jobs: list[dict[str, Any]], finished: int) -> None:
    groups: dict[tuple, list] = {}
    for job in sorted(jobs, key=lambda job: job["variant_name"]):
        groups.setdefault((job["variant_name"], job["probe"]), []).append(job)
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
    if finished:
        print(f"Already finished, and left out: {finished}.")


def main(argv: list[str]) -> None:
    if "--help" in argv or "-h" in argv:
        print(__doc__)
        return
    from e2am.launch import arguments, compose

    flags, overrides = arguments.split(argv)
    if wrong := set(flags) - {"-m", "--multirun", "--json"}:
        raise UserError(f"plan does not take {wrong.pop()}. See `e2am plan --help`.")
    jobs = _forecasts(compose.requests(compose.expand(overrides)[0]))
    left = [job for job in jobs if not job["finished"]]
    if "--json" in flags:
        print(json.dumps({"jobs": jobs, "total": _total(left)}, indent=1))
    else:
        _show(left, len(jobs) - len(left))
