"""The words for a study's typed values, which sentences, tables and the JSON share."""

from typing import Any

from e2am.analysis.comparison import Comparison, Reason
from e2am.analysis.conditions import Conditions, differing_topics
from e2am.analysis.confounders import Confounder
from e2am.analysis.effects import GridEffect, Level
from e2am.analysis.findings import Study
from e2am.common import units
from e2am.results.table import hardware_name

MAX_NAMES = 4
REASONS: dict[Reason | Confounder, str] = {
    Reason.ONE_RUN: "one run",
    Reason.ONE_SEED: "one seed",
    Reason.NO_COMMON_SEED: "no seed in common",
    Reason.BEFORE_FIRST_LOOK: "too few seeds for the first look",
    Reason.DIVERGED: "a run diverged",
    Reason.FAILED: "a run failed",
    Reason.INACTIVE: "{techniques}",
    Reason.NO_READING: "no energy reading",
    Reason.NOT_ALTERNATED: "the runs did not alternate",
    Reason.AFTER_CORRECTION: "after correction",
    Reason.WITHIN_NOISE_FLOOR: "within the noise floor",
    Reason.WITHIN_MARGIN: "within {margin:g}%",
    Reason.WITHIN_MARGIN_BUT_WORSE: "within {margin:g}%, but {worse}",
    Reason.HIGHER_LOSS: "{worse}",
    Reason.MAY_BE_WORSE: "may {be_worse}",
    Reason.NO_QUALITY: "energy alone",
    Confounder.UNMETERED_GPU: "a GPU was used and not metered",
    Confounder.UNLIKE_READINGS: "their meters cover different parts",
    Confounder.SHARED_COUNTER: "another run shared the meter",
    Confounder.WAIT_POLICY: "OMP_WAIT_POLICY differed",
    Confounder.OTHER_LOAD: "other load differed",
    Confounder.GPU_STATE: "the GPU's temperature, clock or idle power differed",
    Confounder.STEADY_DRIFT: "the machine drifted that way",
}


def reason(study: Study, pair: Comparison) -> str | None:
    worse, be_worse = "less accurate", "be less accurate"
    if study.quality.lower_is_better:
        worse, be_worse = (f"{verb} a higher {study.quality.name}" for verb in ("with", "have"))
    techniques = ", ".join(sorted(pair.switched))
    return pair.reason and REASONS[pair.reason].format(
        techniques=techniques, margin=100 * study.margin, worse=worse, be_worse=be_worse
    )


def judged_energy(study: Study, heading: bool = False) -> str:
    """What its changes in energy are of. Only counters are named."""
    if parts := " and ".join(part.upper() for part in study.measured_parts):
        return f"{parts} energy"
    return "Energy" if heading else "energy"


def joules(study: Study) -> units.Quantity:
    """Writes energy in its report's one unit."""
    return units.joules.only(study.energy_unit)


def target(study: Study) -> str:
    """Such as `75%`, or `loss 0.4`."""
    if study.quality.lower_is_better:
        return f"{study.quality.name} {study.target:g}"
    return f"{100 * (study.target or 0):g}%"


def effect_name(effect: GridEffect) -> str:
    def label(level: Level) -> str:
        if level.key.endswith(".enabled"):
            return level.key.split(".")[1] + ("" if level.value == "True" else " off")
        return f"{level.key.removesuffix('.name')} {level.baseline} to {level.value}"

    return " × ".join(map(label, effect.levels))


def listed(names: list[str], most: int = MAX_NAMES) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _assignments(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(values.items()))


def condition(topic: str, values: dict[str, Any] | None) -> str:
    if values is None:
        return "each row's own"
    match topic:
        case "data":
            details = _assignments({key: value for key, value in values.items() if key != "name"})
            return f"{values['name']} ({details})" if details else values["name"]
        case "budget" if values:
            return ", ".join(
                units.counted(v, "epoch") if k == "epochs" else f"{k}={v}"
                for k, v in values.items()
            )
        case "hardware":
            return f"{hardware_name(values)} ({_assignments(values)})"
        case "engine":
            return " ".join(map(str, values.values())) or "own loop"
        case "energy source":
            guess = f" at {values['watts']} W a CPU thread" if "watts" in values else ""
            return f"{values['source']}{guess}, PUE {values['pue']:g}"
        case "carbon intensity" if values:
            return f"{values['g_per_kwh']:g} g/kWh"
        case "first command" if values:
            line = values["line"] + (f", in git state {values['git']}" if "git" in values else "")
            text = line if values["turns"] else f"{line}, without turns"
            return f"{text}, with --start {values['start']}" if "start" in values else text
    return _assignments(values) or "not stated"


def contrast(here: Conditions, there: Conditions) -> str:
    """Only the parts that differ."""

    def side(topic: str, ours: Conditions, theirs: Conditions) -> str:
        values, others = ours.get(topic, {}), theirs.get(topic, {})
        if values is None or others is None or topic not in ("model", "data", "hardware"):
            return condition(topic, values)
        distinct = {key: value for key, value in values.items() if others.get(key) != value}
        name = distinct.pop("name", None)
        return ", ".join(filter(None, [name, _assignments(distinct)])) or "the default"

    return "; ".join(
        f"{topic} ({side(topic, there, here)} there, {side(topic, here, there)} here)"
        for topic in differing_topics(here, there)
    )
