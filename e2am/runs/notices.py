"""What a user should hear before a run starts, since it may not be the run that they expect."""

from e2am.common.overrides import key_of
from e2am.results import defaults
from e2am.results.identity import config_key
from e2am.results.record import Record


def before_start(record: Record, stored: list[Record]) -> list[str]:
    """For a job that no stored run skips, and that resumes none."""
    found = _other_hardware(record, stored), _changed_defaults(record, stored), _long_warmup(record)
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
    fields = ("model_name", "dataset_name", "data", "hardware")
    alike = [r for r in stored if all(getattr(r, name) == getattr(record, name) for name in fields)]
    return defaults.notice_of_change(record.config["train"], record.overrides, alike)


def _long_warmup(record: Record) -> str | None:
    """The default rate relies on it in a short run. A user who chose a rate expects to reach it."""
    typed = set(map(key_of, record.overrides))
    is_unexpected = "train.lr" in typed and "train.warmup_updates" not in typed
    if is_unexpected and defaults.ends_within_warmup(record):
        updates = record.config["train"]["warmup_updates"]
        return (
            f"the run ends within its warm-up of {updates} updates, so it never reaches train.lr. "
            "Lower train.warmup_updates, or set it to null."
        )
    return None
