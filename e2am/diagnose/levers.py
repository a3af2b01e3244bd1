"""The settings that may cut a job's energy on this machine."""

from typing import NamedTuple

from e2am import techniques as registry
from e2am.common import limits
from e2am.models import engine
from e2am.runs.job import Job
from e2am.training.hooks import Lever

MAX_WORKERS = 8
LOADING = "loading"
# With less of a step in its data, the levers on loading have little to gain.
NOTABLE_DATA_SHARE = 0.03


class Candidate(NamedTuple):
    override: str
    lever: Lever
    # The technique that it switches on.
    technique: str | None = None
    # Why it is not worth a trial.
    obstacle: str | None = None


def candidates(job: Job, has_loader: bool, data_share: float) -> list[Candidate]:
    """The likeliest first, since the last are left out when time is short."""
    found = [*_techniques(job), *_threads(job)]
    batch_size = job.config.train.batch_size
    if batch_size < len(job.dataset.train):
        found.append(Candidate(f"train.batch_size={2 * batch_size}", Lever(changes_training=True)))
    other = "stock" if job.record.engine == "fast" else "fast"
    if engine.choose(other, job.model, job.device.type, job.config.data.image_size) == other:
        found.append(Candidate(f"engine={other}", Lever(changes_training=False)))
    if has_loader:
        more = min(max(2 * job.workers(), 2), limits.usable_cores(), MAX_WORKERS)
        lever = Lever(changes_training=False, purpose=LOADING)
        counts = sorted({0, more} - {job.workers()}, reverse=True)
        found += [Candidate(f"data.workers={count}", lever) for count in counts]
    unlikely = [LOADING] if data_share < NOTABLE_DATA_SHARE else []
    return sorted(found, key=lambda c: (c.lever.starts_slowly, c.lever.purpose in unlikely))


def _techniques(job: Job) -> list[Candidate]:
    found = []
    for name, entry in job.config.techniques.items():
        technique, key = registry.build(name, entry), f"techniques.{name}.enabled"
        if not (lever := technique.lever):
            continue
        if "_target_" in entry:  # The user's entry may lack the key, which Hydra must then add.
            key = f"++{key}"
        if name not in job.techniques:
            found.append(Candidate(f"{key}=true", lever, name, technique.unavailable(job.device)))
        elif lever.starts_slowly:  # A short run may never repay that.
            found.append(Candidate(f"{key}=false", Lever(lever.changes_training)))
        else:
            found.append(Candidate(f"{key}=true", lever, name, "it is on already"))
    return found


def _threads(job: Job) -> list[Candidate]:
    if job.device.type != "cpu":
        return []
    threads, lever = job.record.hardware["threads"], Lever(False, purpose="threads")
    counts = {max(threads // 2, 1), min(2 * threads, limits.usable_cores())} - {threads}
    return [Candidate(f"train.threads={count}", lever) for count in sorted(counts)]
