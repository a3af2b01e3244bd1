"""Which runs are repeats of one another (an arm), and which arms may be compared (a cohort)."""

import copy
import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from e2am.analysis.arms import RECIPES, Arm, in_order, name_apart
from e2am.common.settings import flatten
from e2am.energy.readers import ESTIMATED
from e2am.results.commands import failed_commands
from e2am.results.identity import UNSTORED_DEFAULTS, file_hashes, revision_of
from e2am.results.record import Record
from e2am.results.store import Run
from e2am.results.table import hardware_name

# A recipe chooses these for itself, so they tell its arms apart and not its cohort.
_RECIPES_OWN = ("model", "budget", "engine")
# For `--by`: how a key begins, and the topics that then tell arms apart.
_TOPICS_OF_KEYS = {
    r"model": ("model", "engine"),
    r"(train\.)?(epochs|max_|target_)|budget": ("budget",),
    r"data($|set|\.(name|title|repo|subset|image_size|val_fraction|\w+_limit))": ("data",),
    r"image_size": ("data",),
    r"hardware|device|(train\.)?threads": ("hardware", "energy source", "engine"),
    r"engine": ("engine",),
    r"software": ("software",),
}

# By topic, its values; or None where each recipe has its own.
Conditions = dict[str, dict[str, Any] | None]


@dataclass
class Cohort:
    conditions: Conditions
    arms: list[Arm]
    first: Record
    # The keys that it is asked to compare across.
    by: tuple[str, ...] = ()


def _stated(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flatten(values).items() if value is not None}


def group_of(record: Record) -> str:
    """A recipe with a technique switched is named as custom, but belongs beside the recipes."""
    started_from = _stated(record.config).get("variant.group")
    return RECIPES if started_from == RECIPES else record.method_group


def _watts_per_thread(record: Record) -> str | None:
    """What the CPU's estimate assumed. Runs under another assumption cannot be compared."""
    totals, hardware = record.totals, record.hardware
    # Otherwise it is no single factor: it is a board's own power, or that of several machines.
    by_cpu_time = not (hardware.get("device") == "cpu" and record.energy.spans)
    by_cpu_time &= hardware.get("nodes", 1) == 1 and record.energy.methods.get("cpu") == ESTIMATED
    if not (by_cpu_time and totals.cpu_energy_j and totals.cpu_time_sec):
        return None
    if record.energy.measured_parts:  # Verdicts then owe nothing to the estimate.
        return None
    if record.command:  # One that only waits takes too little CPU time to tell the factor from.
        return None
    return f"{round(totals.cpu_energy_j / totals.cpu_time_sec, 8):.3g}"


def topics_of(key: str) -> tuple[str, ...]:
    return next((topics for start, topics in _TOPICS_OF_KEYS.items() if re.match(start, key)), ())


def _conditions(record: Record) -> Conditions:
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
        "carbon intensity": _stated({"g_per_kwh": energy.carbon_intensity_g_per_kwh}),
    }
    if record.command:
        shared["first command"] = {"line": record.command.baseline, "turns": record.command.turns}
    return shared


def _own_conditions(shared: Conditions, topics: set[str]) -> dict[str, Any]:
    """Those that tell arms apart, as settings."""
    model, data, engine = (shared[topic] or {} for topic in ("model", "data", "engine"))
    own = {
        "model": {"model.name": model["name"]},
        "engine": {"engine": " ".join(map(str, engine.values()))},
        "data": {f"data.{key}": value for key, value in data.items()},
        "hardware": {"hardware": hardware_name(shared["hardware"] or {})},
        "software": shared["software"] or {},
    }
    return {key: value for topic in topics for key, value in own.get(topic, {}).items()}


def _settings(record: Record) -> tuple[dict[str, Any], frozenset[str]]:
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
    if record.engine:
        kept = UNSTORED_DEFAULTS | kept
    if group_of(record) == RECIPES or revision_of(record):
        kept["revision"] = revision_of(record) or 1
    if record.command:
        kept = {"command": record.command.label, **record.command.params}
    return kept, frozenset(name for name, enabled in states.items() if enabled)


def _by_reached_code(runs: list[Run], same_code: bool) -> list[Run]:
    """Each `source_hash` becomes that of the code reached, which unrelated edits leave alone."""
    # An older record has only its file's hash. A newer one may tell what code that file held.
    known: dict[tuple, str | None] = {}
    for record, _ in runs:
        for part, file_hash in file_hashes(record).items():
            if file_hash and part in record.code:
                known.setdefault((part, record.model_name, file_hash), record.code[part])
    changed = []
    for record, epochs in runs:
        files = file_hashes(record)
        if files or record.code:
            record = record.model_copy(update={"config": copy.deepcopy(record.config)})
        for part in {*files, *record.code}:
            section = record.config.setdefault("model", {})
            if part != "model":
                section = record.config.get("techniques", {}).get(part.partition(".")[2], {})
            inferred = known.get((part, record.model_name, files.get(part)), files.get(part))
            section["source_hash"] = None if same_code else record.code.get(part, inferred)
        changed.append(Run(record, epochs))
    return changed


def _edited_commands(runs: list[Run]) -> set[str]:
    """The variants that have results of more than one version."""
    versions = {(r.variant_name, r.command.version) for r, _ in runs if r.command and r.finished}
    return {name for name, count in Counter(name for name, _ in versions).items() if count > 1}


def _count_failures(arms: Iterable[Arm], failures: list[Record]) -> None:
    """By their commands, since one that failed may not have got as far as the same hardware."""

    def identity(record: Record | None) -> tuple | None:
        if record is None or record.command is None:
            return None
        return record.variant_name, record.command.baseline, record.command.version

    counts = Counter(map(identity, failures))
    for arm in arms:
        arm.failed = counts[identity(arm.record)]


def gather(runs: Iterable[Run], same_code: bool = False, by: tuple[str, ...] = ()) -> list[Cohort]:
    """Finished runs in cohorts, the largest first. `same_code` overlooks the user's edits."""
    cohorts: dict[str, tuple[Cohort, dict[str, Arm]]] = {}
    runs = _by_reached_code(list(runs), same_code)
    edited = set() if same_code else _edited_commands(runs)
    failures = failed_commands(run.record for run in runs)
    for run in runs:
        record = run.record
        if not record.finished or (record.control and record.status != "completed"):
            continue
        shared, topics = _conditions(record), {topic for key in by for topic in topics_of(key)}
        topics |= set(_RECIPES_OWN) if group_of(record) == RECIPES else set()
        cohort = Cohort(shared | dict.fromkeys(topics), [], record, by)
        _, arms = cohorts.setdefault(json.dumps(cohort.conditions, sort_keys=True), (cohort, {}))
        settings, techniques = _settings(record)
        settings |= _own_conditions(shared, topics)
        group, variant = group_of(record), record.variant_name
        if record.command and variant in edited:
            settings["version"] = record.command.version
        key = json.dumps([group, variant, settings], sort_keys=True)
        arm = arms.setdefault(
            key, Arm(group, variant, variant, settings, techniques, record=record)
        )
        if record.seed is None:  # Unseeded runs are independent, and any pairing of them is fair.
            run = Run(record.model_copy(update={"seed": -1 - len(arm.runs)}), run.epochs)
        if record.status == "completed":
            (arm.controls if record.control else arm.runs).append(run)
        else:
            arm.diverged += 1
    for cohort, arms in cohorts.values():
        for arm in arms.values():
            # Where the run that a control repeats is not at hand, the control stands in for it.
            seeds = {run.record.seed for run in arm.runs}
            arm.runs += [run for run in arm.controls if run.record.seed not in seeds]
            arm.controls = [run for run in arm.controls if run.record.seed in seeds]
        _count_failures(arms.values(), failures)
        name_apart(list(arms.values()))
        cohort.arms = in_order(list(arms.values()))
    ordered = [cohort for cohort, _ in cohorts.values()]
    return sorted(ordered, key=lambda cohort: -sum(len(arm.runs) for arm in cohort.arms))
