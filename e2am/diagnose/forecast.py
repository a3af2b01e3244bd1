"""The forecast of each job of a sweep."""

import logging
import time
from collections.abc import Sequence
from typing import Any

from e2am.diagnose.probe import MAX_LAPS, Probe
from e2am.energy import Usage
from e2am.runs import preflight
from e2am.runs.config import Config
from e2am.runs.failures import explained
from e2am.runs.job import Job, JobBuilder

log = logging.getLogger(__name__)

# Steps are timed for at least this long, which spans many ticks of an energy counter.
PROBE_SEC = 3.0


def estimate_jobs(
    configs: list[Config],
    import_sec: float,
    added: Sequence[tuple[Config, bool]] = (),
    checks: preflight.Preflight | None = None,
) -> list[dict[str, Any]]:
    """An entry for each job. Seeds and twins share a probe.

    `added` has the baselines that would run beside them, each with whether it is a control.
    """
    checks, entries = checks or preflight.Preflight(), []
    probed: dict[str, dict[str, Any]] = {}
    for number, (config, control) in enumerate([*((config, False) for config in configs), *added]):
        job, found = checks.check(config)
        finished = found and found.finished and not control
        key = str({**config.stored(), "seed": None, "variant": None}) + str(job.record.data)
        entry = {"variant_name": job.record.variant_name, "seed": config.seed}
        entry |= {"added": number >= len(configs), "control": control}
        if not finished and key not in probed:
            log.info("Probing %s.", job.record.variant_name)
            began = time.perf_counter()
            job = JobBuilder().build(config)
            build_sec = time.perf_counter() - began
            try:
                usage, check_sec = _probe(job)
            except Exception as error:
                raise explained(error, config) from None
            probed[key] = {
                "time_sec": usage.time_sec,
                "energy_j": usage.energy_j,
                "co2_kg": job.meter.co2_kg(usage),
                "startup_sec": import_sec + build_sec + check_sec,
                "energy_source": job.meter.source,
                "probe": len(probed),
            }
        entries.append(entry | {"finished": bool(finished)} | ({} if finished else probed[key]))
    return entries


def _probe(job: Job) -> tuple[Usage, float]:
    """The metered window to the last epoch or the budget, and the seconds of checks before it."""
    probe = Probe(job)
    forecast = probe.forecast(PROBE_SEC, laps=MAX_LAPS if probe.work_changes else 1)
    return forecast.total() * forecast.share_in_budget, probe.check_sec
