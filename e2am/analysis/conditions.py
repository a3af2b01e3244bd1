"""Of one record: what other runs must share to be compared with it, and what they may vary."""

import json
import re
from typing import Any

from e2am.analysis.arms import RECIPES
from e2am.analysis.judged_energy import measured_parts
from e2am.common.settings import flatten
from e2am.energy.readers import ESTIMATED
from e2am.results.identity import UNSTORED_DEFAULTS, revision_of
from e2am.results.record import Kind, Record
from e2am.results.table import hardware_name

CARBON = "carbon intensity"
# For `--by`: how a key begins, and the topics that then tell arms apart.
_TOPICS_OF_KEYS = {
    r"model": ("model", "engine"),
    r"(train\.)?(epochs|max_|target_)|budget": ("budget",),
    r"data($|set|\.(name|title|repo|subset|image_size|val_fraction|\w+_limit))": ("data",),
    r"image_size": ("data",),
    r"hardware|device|(train\.)?threads": ("hardware", "energy source", "engine"),
    r"engine": ("engine",),
    r"software": ("software",),
    r"(energy\.)?(country|region|carbon)": (CARBON,),
}

# By topic, its values; or None where they differ from arm to arm.
Conditions = dict[str, dict[str, Any] | None]


def _stated(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flatten(values).items() if value is not None}


def group_of(record: Record) -> str:
    """A recipe with a technique switched is named as custom, but belongs beside the recipes."""
    started_from = _stated(record.config).get("variant.group")
    return RECIPES if started_from == RECIPES else record.method_group


def _watts_per_thread(record: Record) -> str | None:
    """What the CPU's estimate assumed. Runs under another assumption cannot be compared."""
    totals, hardware = record.totals, record.hardware
    # Otherwise it is no single factor: it is a board's power, or that of several machines.
    by_cpu_time = not (hardware.get("device") == "cpu" and record.energy.spans)
    by_cpu_time &= hardware.get("nodes", 1) == 1 and record.energy.methods.get("cpu") == ESTIMATED
    if not (by_cpu_time and totals.cpu_energy_j and totals.cpu_time_sec):
        return None
    if measured_parts(record):  # Verdicts then owe nothing to the estimate.
        return None
    if record.kind is Kind.COMMAND:  # It may only wait, with too little CPU time to tell from.
        return None
    return f"{round(totals.cpu_energy_j / totals.cpu_time_sec, 8):.3g}"


def topics_of(key: str) -> tuple[str, ...]:
    return next((topics for start, topics in _TOPICS_OF_KEYS.items() if re.match(start, key)), ())


def shared_by(record: Record) -> Conditions:
    """What runs must share to be compared."""
    config, energy = _stated(record.config), record.energy
    model = {key: value for key, value in _stated(record.config.get("model", {})).items() if value}
    limits = [
        k for k in config if k == "train.epochs" or k.startswith(("train.max_", "train.target_"))
    ]
    data = {**record.data, "image_size": config.get("data.image_size")}
    # Sampled power that stood in for a counter measures the same thing.
    complete = record.totals.total_energy_j is not None
    source = energy.first_source if energy.first_source and complete else energy.source
    shared: Conditions = {
        "model": {**model, "name": record.model_name},
        "data": {"name": record.dataset_name, **_stated(data)},
        "budget": {key.removeprefix("train."): config[key] for key in limits},
        "hardware": _stated(record.hardware),
        "software": _stated({name: record.versions.get(name) for name in ("torch", "timm")}),
        "engine": _stated({"name": record.engine, "revision": record.engine_revision}),
        "energy source": _stated(
            {"source": source, "pue": energy.pue, "watts": _watts_per_thread(record)}
        ),
        CARBON: _stated({"g_per_kwh": energy.carbon_intensity_g_per_kwh}),
    }
    if command := record.command:
        first = {"line": command.baseline, "turns": command.turns, "start": command.start}
        shared["first command"] = _stated(first | {"git": command.git_state})
    return shared


def key_of_set(shared: Conditions) -> str:
    """Joules compare whatever the carbon intensity, so it sets no runs apart."""
    return json.dumps(shared | {CARBON: None}, sort_keys=True)


def as_settings(record: Record, shared: Conditions, topics: set[str]) -> dict[str, Any]:
    """Those that tell arms apart, as settings."""
    model, data, engine = (shared[topic] or {} for topic in ("model", "data", "engine"))
    settings = {
        "model": {"model.name": model["name"]},
        "engine": {"engine": " ".join(map(str, engine.values()))},
        "data": {f"data.{key}": value for key, value in data.items()},
        "hardware": {"hardware": hardware_name(shared["hardware"] or {})},
        "software": shared["software"] or {},
        CARBON: {"energy.country": _place(record)},
    }
    return {key: value for topic in topics for key, value in settings.get(topic, {}).items()}


def _place(record: Record) -> str:
    energy = record.energy
    named = " ".join(filter(None, [energy.country and energy.country.upper(), energy.region]))
    intensity = f"{energy.carbon_intensity_g_per_kwh or 0:.4g} g/kWh"
    return f"{named} at {intensity}" if named else intensity


def settings_of(record: Record) -> tuple[dict[str, Any], frozenset[str]]:
    config = _stated(record.config)
    switches = (re.fullmatch(r"techniques\.([^.]+)\.enabled", key) for key in config)
    states = {match[1]: config[match[0]] for match in switches if match}
    ignored = (
        *(f"techniques.{name}." for name, enabled in states.items() if not enabled),
        # The cohort's conditions cover these by their effect, whatever was typed.
        *("seed.", "variant.", "device.", "engine.", "energy.", "train.threads."),
        *(f"data.{split}_limit." for split in ("train", "val", "test")),
    )
    kept = {key: value for key, value in config.items() if not f"{key}.".startswith(ignored)}
    if record.kind is Kind.TRAINER:
        kept = UNSTORED_DEFAULTS | kept
    if group_of(record) == RECIPES or revision_of(record):
        kept["revision"] = revision_of(record) or 1
    if record.command:
        kept = {"command": record.command.label, **record.command.params}
    return kept, frozenset(name for name, enabled in states.items() if enabled)


def differing_topics(here: Conditions, there: Conditions) -> list[str]:
    """Of those that set runs apart."""
    return [t for t in here | there if t != CARBON and here.get(t) != there.get(t)]


def keys_to_compare(here: Conditions, there: Conditions) -> list[str]:
    """For `--by`, if the sets differ only in the model and the budget."""
    differing = set(differing_topics(here, there))
    budgets = [*(here["budget"] or {}), *(there["budget"] or {})]
    keys = {"model": "model", "budget": "epochs" if "epochs" in budgets else "budget"}
    if differing - {*keys, "engine"} or None in (*here.values(), *there.values()):
        return []
    same_name = (here["model"] or {}).get("name") == (there["model"] or {}).get("name")
    return [
        key
        for topic, key in keys.items()
        if topic in differing and not (topic == "model" and same_name)
    ]
