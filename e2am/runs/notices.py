"""What a user should hear before a run starts, since it may not be the run that they expect."""

import math

from e2am.common.overrides import key_of
from e2am.common.settings import flatten
from e2am.results import defaults
from e2am.results.identity import config_key
from e2am.results.record import Record
from e2am.runs.job import Job


def before_start(job: Job, stored: list[Record]) -> list[str]:
    """For a job that no stored run skips, and that resumes none."""
    record = job.record
    found = _other_hardware(record, stored), _changed_defaults(record, stored), _long_warmup(job)
    return list(filter(None, found))


def _other_hardware(record: Record, stored: list[Record]) -> str | None:
    """A notebook or a requeued job may come back on another machine, and expect to resume."""
    for other in reversed(stored):
        if other.seed == record.seed and other.variant_name == record.variant_name:
            there, here = other.hardware, record.hardware
            key = config_key(record.model_copy(update={"hardware": there}))
            if there != here and key == other.config_key:
                keys = [key for key in {**there, **here} if there.get(key) != here.get(key)]
                changes = "; ".join(f"{k} was {there.get(k)}, is {here.get(k)}" for k in keys)
                return f"{other.run_id} is from other hardware ({changes}), so this starts afresh."
    return None


def _changed_defaults(record: Record, stored: list[Record]) -> str | None:
    """Of any seed and variant, since a user who adds one means to extend the same study."""
    typed = set(map(key_of, record.overrides))
    ours = flatten({"train": record.config["train"]})
    for other in reversed([other for other in stored if _is_same_task(other, record)]):
        theirs = flatten({"train": other.config.get("train", {})})
        differing = {key for key in ours | theirs if ours.get(key) != theirs.get(key)}
        earlier = defaults.changed_since(other)
        if differing and differing <= earlier.keys() - typed:
            overrides = defaults.as_overrides({k: v for k, v in earlier.items() if k in differing})
            return (
                "this folder's runs had other defaults, so this command starts afresh beside them. "
                f"To skip, resume or extend them, stop it and add: {' '.join(overrides)}"
            )
    return None


def _is_same_task(one: Record, other: Record) -> bool:
    fields = ("model_name", "dataset_name", "data", "hardware")
    return all(getattr(one, name) == getattr(other, name) for name in fields)


def _long_warmup(job: Job) -> str | None:
    """The default rate relies on it in a short run. A user who chose a rate expects to reach it."""
    train, typed = job.config.train, set(map(key_of, job.record.overrides))
    most_updates = train.epochs * math.ceil(len(job.dataset.train) / train.batch_size)
    ends_early = most_updates <= (train.warmup_updates or 0)
    if ends_early and "train.lr" in typed and "train.warmup_updates" not in typed:
        return (
            f"the run ends within its warm-up of {train.warmup_updates} updates, so it never "
            "reaches train.lr. Lower train.warmup_updates, or set it to null."
        )
    return None
