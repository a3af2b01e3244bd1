"""When two runs are the same run."""

import hashlib
import json
from typing import Any

from e2am.results.record import Record


def config_key(record: Record) -> str:
    """A hash of all that affects the result or its cost. Twins differ by name, so both run."""
    config = {
        **record.config,
        "device": None,
        "engine": [record.engine, record.engine_revision],
        "variant": [record.method_group, record.variant_name],
        "techniques": {n: t for n, t in record.config["techniques"].items() if t["enabled"]},
    }
    libraries = [record.versions[name] for name in ("torch", "timm")]
    facts = [_without_nulls(config), record.data, record.hardware, record.energy.source, libraries]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _without_nulls(values: Any) -> Any:
    """So that a new setting, null by default, leaves existing keys as they are."""
    if not isinstance(values, dict):
        return values
    return {key: _without_nulls(value) for key, value in values.items() if value is not None}
