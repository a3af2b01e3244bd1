"""A probe's usage as the energy that a report would judge."""

from e2am.analysis.judged_energy import judged_energy
from e2am.common.errors import UserError
from e2am.energy import Usage
from e2am.energy.readers import ESTIMATED, UNAVAILABLE
from e2am.recording.recording import describe_meter
from e2am.results.store import Run
from e2am.runs.job import Job


def joules(job: Job, usage: Usage) -> float:
    record = job.record.model_copy(deep=True)
    record.energy = describe_meter(job.meter)  # A counter may have failed since the job was built.
    parts = {
        name: getattr(usage, name) for name in ("gpu_energy_j", "cpu_energy_j", "ram_energy_j")
    }
    record.set_totals(total_energy_j=usage.energy_j, **parts)
    judged = judged_energy(Run(record, []))
    if judged is None or UNAVAILABLE in record.energy.methods.values():
        raise UserError(
            f"a profile needs the energy of the device that trains, but the reading is "
            f"{job.meter.source}. Check energy.scope, and see `e2am doctor`."
        )
    return judged


def is_estimated(job: Job) -> bool:
    """Whether the judged energy follows CPU time, and no counter."""
    return all(method == ESTIMATED for _, method in job.meter.methods)
