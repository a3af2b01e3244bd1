"""When two runs are the same run."""

import hashlib
import json
from typing import Any

from e2am.common import environment
from e2am.results.record import Record

# Stored only when they differ from these, so that runs from before they existed keep their keys.
UNSTORED_DEFAULTS = {
    "data.crop_border": "black",
    "train.tf32": False,
    "train.deterministic": True,
    "optimizer.name": "adamw",
}


def config_key(record: Record) -> str:
    """A hash of all that affects the result or its cost. Twins differ by name, so both run."""
    config = {
        **record.config,
        "device": None,
        "engine": [record.engine, record.engine_revision],
        "variant": [record.method_group, record.variant_name],
        "revision": revision_of(record),
        "techniques": techniques_on(record),
    }
    libraries = [record.versions[name] for name in ("torch", "timm")]
    settings = _without_nulls(environment.unmasked(config))
    facts = [settings, record.data, record.hardware, record.energy.source, libraries]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def key_without_seed(record: Record) -> str:
    """The same for all seeds of a configuration."""
    return config_key(record.model_copy(update={"config": record.config | {"seed": None}}))


def with_tf32(record: Record, setting: str | None) -> Record:
    """As it would be with this stored as `train.tf32`, where None stands for false."""
    config = record.config | {"train": record.config["train"] | {"tf32": setting}}
    changed = record.model_copy(update={"config": config})
    changed.config_key = config_key(changed)
    return changed


def techniques_on(record: Record) -> dict[str, dict[str, Any]]:
    """The settings of each technique that was switched on."""
    entries = record.config.get("techniques") or {}
    return {name: entry for name, entry in entries.items() if entry.get("enabled")}


def revision_of(record: Record) -> int | None:
    """That of its variant, if it states one."""
    return (record.config.get("variant") or {}).get("revision")


def is_same_run(stored: Record, wanted: Record) -> bool:
    """The key covers only the file that a `_target_` is in, and nothing of a notebook."""
    if stored.config_key != wanted.config_key:
        return False
    if stored.code or not wanted.code:
        return stored.code == wanted.code
    # It is from before code was hashed. It counts where it had a file, and cost the same.
    same_cost = stored.totals.flops_or_macs == wanted.totals.flops_or_macs
    return same_cost and None not in file_hashes(stored).values()


def file_hashes(record: Record) -> dict[str, str | None]:
    """For the parts that have a `_target_`, by the keys of `Record.code`."""
    model = record.config.get("model") or {}
    hashes = {"model": model.get("source_hash")} if model.get("factory") else {}
    for name, entry in techniques_on(record).items():
        if "_target_" in entry:
            hashes[f"techniques.{name}"] = entry.get("source_hash")
    return hashes


def _without_nulls(values: Any) -> Any:
    """So that a new setting, null by default, leaves existing keys as they are."""
    if not isinstance(values, dict):
        return values
    return {key: _without_nulls(value) for key, value in values.items() if value is not None}
