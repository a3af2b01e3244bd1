"""When two runs are the same run."""

import hashlib
import json
from collections.abc import Iterable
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


def code_settings(record: Record) -> dict[str, dict[str, Any]]:
    """The sections of its config that may name a user's code, by the keys of `Record.code`."""
    techniques = {f"techniques.{name}": entry for name, entry in techniques_on(record).items()}
    return {"model": record.config.get("model") or {}, **techniques}


def file_hashes(record: Record) -> dict[str, str | None]:
    """For the parts that have a `_target_`."""
    return {
        part: settings.get("source_hash")
        for part, settings in code_settings(record).items()
        if settings.get("factory") or "_target_" in settings
    }


def is_bytecode_hash(code_hash: str) -> bool:
    """Commit 20f2f45 stored these, and they cannot be worked out again. Others have a prefix."""
    return code_hash.isalnum()


def known_of_code(record: Record, part: str) -> str:
    """What a record of any release says of a part's code, apart from `Record.code`."""
    facts = [part, _without_nulls(environment.unmasked(code_settings(record).get(part)))]
    if part == "model":
        image_size = (record.config.get("data") or {}).get("image_size")
        facts += [record.dataset_name, image_size, record.totals.flops_or_macs]
    return json.dumps(facts, sort_keys=True)


def likely_source_hashes(records: Iterable[Record]) -> dict[str, str]:
    """Where all else agrees, the last hash of bytecode is taken for the first one of source."""
    last_bytecode: dict[tuple, str] = {}
    first_source: dict[tuple, str] = {}
    for record in sorted(records, key=lambda record: record.started_at):
        for part, code_hash in record.code.items():
            # An export has stand-ins for the settings, so they cannot be compared here.
            macs = record.totals.flops_or_macs if part == "model" else None
            facts = part, record.model_name, file_hashes(record).get(part), macs
            if is_bytecode_hash(code_hash):
                last_bytecode[facts] = code_hash
            else:
                first_source.setdefault(facts, code_hash)
    return {old: first_source[f] for f, old in last_bytecode.items() if f in first_source}


def _without_nulls(values: Any) -> Any:
    """So that a new setting, null by default, leaves existing keys as they are."""
    if not isinstance(values, dict):
        return values
    return {key: _without_nulls(value) for key, value in values.items() if value is not None}
