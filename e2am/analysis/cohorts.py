"""Which runs are repeats of one another (an arm), and which arms may be compared (a cohort)."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from e2am.ordering import natural
from e2am.results.record import Record
from e2am.results.store import Run
from e2am.results.table import hardware_name

INDIVIDUAL, CUMULATIVE, RECIPES = "individual_methods", "cumulative_ablation", "recipes"
# A recipe chooses these for itself, so they tell its arms apart and not its cohort.
_RECIPES_OWN = ("model", "budget", "engine")


@dataclass
class Arm:
    """One variant with one set of settings, over its seeds."""

    group: str
    variant: str
    name: str
    # Dotted keys, of the techniques that are on and of the run itself.
    settings: dict[str, Any]
    techniques: frozenset[str]
    runs: list[Run] = field(default_factory=list)
    diverged: int = 0

    def differences(self, other: "Arm") -> list[str]:
        """Settings that differ, apart from which techniques are on."""
        switched = tuple(f"techniques.{name}." for name in self.techniques ^ other.techniques)
        keys = sorted(
            key for key in {*self.settings, *other.settings} if not key.startswith(switched)
        )
        return [key for key in keys if self.settings.get(key) != other.settings.get(key)]


@dataclass
class Cohort:
    conditions: dict[str, str]
    arms: list[Arm]
    first: Record


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        elif value is not None:
            flat[prefix + key] = value
    return flat


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(flatten(values).items()))


def group_of(record: Record) -> str:
    """A recipe with a technique switched is named as custom, but belongs beside the recipes."""
    started_from = flatten(record.config).get("variant.group")
    return RECIPES if started_from == RECIPES else record.method_group


def conditions(record: Record) -> dict[str, str]:
    """What runs must share to be compared, in words for the report."""
    config, energy = flatten(record.config), record.energy
    revision = f" {record.engine_revision}" if record.engine_revision else ""
    data = {**record.data, "image_size": config.get("data.image_size")}
    model = {key[6:]: value for key, value in config.items() if key.startswith("model.") and value}
    budget = [f"{config['train.epochs']} epochs"] if "train.epochs" in config else []
    budget += [
        f"{k[6:]}={v}" for k, v in config.items() if k.startswith(("train.max_", "train.target_"))
    ]
    found = {
        "model": _listed({**model, "name": record.model_name}),
        "data": f"{record.dataset_name} ({_listed(data)})",
        "budget": ", ".join(budget) or "not stated",
        "hardware": f"{hardware_name(record.hardware)} ({_listed(record.hardware)})",
        "software": _listed({name: record.versions.get(name) for name in ("torch", "timm")})
        or "not stated",
        "engine": f"{record.engine or 'own loop'}{revision}",
        "energy source": f"{energy.source}, PUE {energy.pue:g}",
        "carbon intensity": f"{energy.carbon_intensity_g_per_kwh or 0:g} g/kWh",
    }
    is_recipe = group_of(record) == RECIPES
    return found | dict.fromkeys(_RECIPES_OWN if is_recipe else (), "each recipe's own")


def _settings(record: Record) -> tuple[dict[str, Any], frozenset[str]]:
    config = flatten(record.config)
    switches = (re.fullmatch(r"techniques\.([^.]+)\.enabled", key) for key in config)
    states = {match[1]: config[match[0]] for match in switches if match}
    ignored = (
        *(f"techniques.{name}." for name, enabled in states.items() if not enabled),
        # The cohort's conditions cover these by their effect, whatever was typed.
        *("seed.", "variant.", "device.", "engine.", "energy.", "train.threads."),
        *(f"data.{split}_limit." for split in ("train", "val", "test")),
    )
    kept = {key: value for key, value in config.items() if not f"{key}.".startswith(ignored)}
    if group_of(record) == RECIPES:
        kept |= {
            "model.name": record.model_name,
            "engine": f"{record.engine} {record.engine_revision}",
        }
    return kept, frozenset(name for name, enabled in states.items() if enabled)


def _name_apart(arms: list[Arm]) -> None:
    """Where a variant was run with different settings, its name says which."""
    by_variant = defaultdict(list)
    for arm in arms:
        by_variant[arm.variant].append(arm)
    several_models = len({arm.settings.get("model.name") for arm in arms}) > 1
    for same in (same for same in by_variant.values() if len(same) > 1 or several_models):
        keys = sorted({key for arm in same for key in arm.settings})
        varying = [k for k in keys if len({str(arm.settings.get(k)) for arm in same}) > 1]
        models = {arm.settings.get("model.name") for arm in same}
        for arm in same:
            shown = ", ".join(f"{key}={arm.settings.get(key)}" for key in varying)
            if len(models) == len(same):  # The rest follows from the model.
                shown = arm.settings["model.name"]
            arm.name = f"{arm.variant} ({shown or arm.group})"


def gather(runs: Iterable[Run]) -> list[Cohort]:
    """Finished runs in cohorts, the largest first."""
    cohorts: dict[tuple, tuple[Cohort, dict[str, Arm]]] = {}
    for run in runs:
        record = run.record
        if not record.finished:
            continue
        found = conditions(record)
        _, arms = cohorts.setdefault(tuple(found.values()), (Cohort(found, [], record), {}))
        settings, techniques = _settings(record)
        group, variant = group_of(record), record.variant_name
        key = json.dumps([group, variant, settings], sort_keys=True)
        arm = arms.setdefault(key, Arm(group, variant, variant, settings, techniques))
        if record.status == "completed":
            arm.runs.append(run)
        else:
            arm.diverged += 1
    for cohort, arms in cohorts.values():
        _name_apart(list(arms.values()))
        cohort.arms = sorted(
            arms.values(),
            key=lambda a: (a.group != INDIVIDUAL, a.group != CUMULATIVE, a.group, natural(a.name)),
        )
    ordered = [cohort for cohort, _ in cohorts.values()]
    return sorted(ordered, key=lambda cohort: -sum(len(arm.runs) for arm in cohort.arms))
