"""A cohort's conditions, in words."""

from typing import Any

from e2am.analysis.conditions import CARBON, Conditions
from e2am.results.table import hardware_name

# In place of an engine, for what e2am did not train itself.
OWN_CODE = "own loop"


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(values.items()))


def describe(topic: str, values: dict[str, Any] | None) -> str:
    if values is None:
        return "each row's own"
    match topic:
        case "data":
            details = _listed({key: value for key, value in values.items() if key != "name"})
            return f"{values['name']} ({details})" if details else values["name"]
        case "budget" if values:
            return ", ".join(f"{v} {k}" if k == "epochs" else f"{k}={v}" for k, v in values.items())
        case "hardware":
            return f"{hardware_name(values)} ({_listed(values)})"
        case "engine":
            return " ".join(map(str, values.values())) or OWN_CODE
        case "energy source":
            guess = f" at {values['watts']} W a CPU thread" if "watts" in values else ""
            return f"{values['source']}{guess}, PUE {values['pue']:g}"
        case "carbon intensity" if values:
            return f"{values['g_per_kwh']:g} g/kWh"
        case "first command" if values:
            return values["line"] if values["turns"] else f"{values['line']}, without turns"
    return _listed(values) or "not stated"


def contrast(here: Conditions, there: Conditions) -> str:
    """Only the parts that differ."""

    def own_part(topic: str, ours: Conditions, theirs: Conditions) -> str:
        values, others = ours.get(topic, {}), theirs.get(topic, {})
        if values is None or others is None or topic not in ("model", "data", "hardware"):
            return describe(topic, values)
        own = {key: value for key, value in values.items() if others.get(key) != value}
        return ", ".join(filter(None, [own.pop("name", None), _listed(own)])) or "the default"

    return "; ".join(
        f"{topic} ({own_part(topic, there, here)} there, {own_part(topic, here, there)} here)"
        for topic in _differing(here, there)
    )


def _differing(here: Conditions, there: Conditions) -> list[str]:
    """Of the topics that set runs apart."""
    return [t for t in here | there if t != CARBON and here.get(t) != there.get(t)]


def keys_to_compare(here: Conditions, there: Conditions) -> list[str]:
    """For `--by`, if the sets differ only in the model and the budget."""
    differing = set(_differing(here, there))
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
