"""Stored baselines that a command does not name, and that its jobs may be compared with.

Each is rebuilt from a job's config: a record is data, and never says what to run.
"""

import copy
from collections.abc import Iterable

from e2am.common.overrides import key_of
from e2am.overrides.compose import Request
from e2am.results.identity import techniques_on
from e2am.results.record import Kind, Record

# Enough to pass over other studies' runs, before the slow check that builds a job.
_SHARED_SETTINGS = (
    *(("data", "name"), ("data", "train_limit")),
    *(("train", "epochs"), ("train", "batch_size")),
)


def candidates(request: Request, stored: Iterable[Record]) -> list[Record]:
    """A row, of any seed, of each variant that may be this job with techniques switched off."""
    config = request.config
    if config.get("controls") is False:
        return []

    def may_be_baseline(record: Record) -> bool:
        techniques = set(techniques_on(record))
        if techniques == switched_on and record.variant_name == (name or "custom_none"):
            return False
        is_plain = not techniques or "baseline" in record.variant_name.lower()
        return is_plain and techniques <= switched_on

    def is_same_study(record: Record) -> bool:
        model = record.config.get("model", {})
        is_same_model = model.get("factory") == config["model"].get("_target_") and (
            "_target_" in config["model"] or model.get("name") == config["model"].get("name")
        )
        return is_same_model and all(
            record.config.get(section, {}).get(key) == config[section].get(key)
            for section, key in _SHARED_SETTINGS
        )

    try:
        name, switched_on = (config.get("variant") or {}).get("name"), _switched_on(request)
        rows = (record for record in stored if record.has_row and record.kind is Kind.TRAINER)
        found = (record for record in rows if is_same_study(record) and may_be_baseline(record))
        return list(
            {(r.method_group, r.variant_name, *techniques_on(r)): r for r in found}.values()
        )
    except (AttributeError, KeyError, TypeError):  # The job's check will name the bad setting.
        return []


def rebuilt(request: Request, stored: Record) -> Request:
    """The job under the baseline's name, less the techniques that the baseline lacks."""
    config, kept = copy.deepcopy(request.config), _switched_on(request) & set(techniques_on(stored))
    config["repeat"] = False
    config["variant"] = {"name": stored.variant_name, "group": stored.method_group}
    for name, entry in config["techniques"].items():
        entry["enabled"] = name in kept
    return Request(config, [])


def as_typed(request: Request, row: Record) -> Request:
    """With the overrides that made one of its rows, for its record to tell how to repeat it."""
    overrides, seed = row.overrides, request.config["seed"]
    if row.seed != seed:
        overrides = [*(text for text in overrides if key_of(text) != "seed"), f"seed={seed}"]
    return Request(request.config, overrides, row.position or 0)


def _switched_on(request: Request) -> set[str]:
    variant = request.config.get("variant") or {}
    listed = set(variant.get("techniques") or []) - set(variant.get("without") or [])
    return {
        name
        for name, entry in request.config["techniques"].items()
        if (name in listed if entry.get("enabled") is None else entry["enabled"])
    }
