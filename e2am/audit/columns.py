"""What a column holds, going by its heading."""

import re
from itertools import product
from typing import NamedTuple

JOULES: dict[str, float | None] = {"j": 1, "joule": 1, "joules": 1, "kj": 1e3, "gj": 1e9}
JOULES |= {"microjoules": 1e-6, "millijoules": 1e-3, "megajoules": 1e6}
JOULES |= {"milliwatthours": 3.6, "wh": 3600, "kwh": 3.6e6, "megawatthours": 3.6e9, "gwh": 3.6e12}
# Only its case tells milli from mega, so these are spelled out before the case is lost.
JOULES |= {"mj": None, "mwh": None}
_CASED = {"mJ": "millijoules", "MJ": "megajoules", "mWh": "milliwatthours", "MWh": "megawatthours"}
_CASED |= dict.fromkeys(("uJ", "\u00b5J", "\u03bcJ"), "microjoules")
SECONDS = dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0) | {"ms": 1e-3}
SECONDS |= dict.fromkeys(("min", "mins", "minutes"), 60) | dict.fromkeys(("h", "hr", "hours"), 3600)
KILOGRAMS = {
    unit + gas: kg
    for unit, kg in (("kg", 1.0), ("g", 1e-3), ("mg", 1e-6), ("t", 1e3))
    for gas in ("", "co2", "co2e", "co2eq")
}
MEBIBYTES = {"mb": 1, "mib": 1, "gb": 1024, "gib": 1024}
PLAIN = {"k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9}
PERCENT = {"pct": 0.01, "percent": 0.01}

# Role: (its headings without their unit, the units that it may have)
NUMBERS: dict[str, tuple[str, dict]] = {
    "energy": (r"(total_)?energy(_consumed|_consumption|_used|_total)?", JOULES),
    "energy_sd": (r"(total_)?energy_(sd|std|stdev)", JOULES),
    "time": (r"(total_)?((wall_?|run_?|elapsed_)?(time|duration)|wall_?clock(_time)?)", SECONDS),
    "co2": (
        r"(total_)?((co2e?q?|co2_eq|carbon)(_emissions?|_emitted|_footprint)?|emissions?)",
        KILOGRAMS,
    ),
    "memory": (r"(peak_|max_)?(gpu_)?(vram|mem|memory)(_usage)?", MEBIBYTES),
    "best_accuracy": (r"best_(test_)?(acc|accuracy|top_?1)(_acc|_accuracy)?", PERCENT),
    "accuracy": (
        r"(final_|last_)?(test_|testing_)?(acc|accuracy|top_?1)(_acc|_accuracy)?",
        PERCENT,
    ),
    "parameters": (r"(num_|n_|total_)?(params|parameters)", PLAIN),
    "nonzero": (r"(num_)?non_?zeros?(_params|_parameters|_weights)?", PLAIN),
    "sparsity": (r"sparsity", PERCENT),
    "epochs_run": (r"(epochs_(run|trained|completed)|actual_epochs|stop(ped)?_epoch)", {}),
    "runs": (r"(n|runs|seeds|repeats|(n|num)_(runs|seeds))", {}),
}
UNITS = {unit for _, scales in NUMBERS.values() for unit in scales}
USUAL_UNITS = {"energy": "kWh", "time": "s", "co2": "kg", "memory": "MiB"}
# What stands in for a total, in a table that has no column for it. The best first: a part, a median
# or a figure for each item; and only then the host's part.
_PARTIAL = r"(gpu|train|training|inference)(?!_(acc|top))|median|p50|per_(?!(s|sec|second)\b)[a-z]+"
_STAND_INS = [rf"(?<![^_])({words})(?![^_])" for words in (_PARTIAL, f"{_PARTIAL}|cpu")]
_MEANS = r"^(mean|avg|average)_|_(mean|avg)(?=_|$)"
# Superscripts, which markup gives as ^{1}; [1] and [^1]; and the usual signs.
FOOTNOTE = (
    r"\[\^\w+\]|\[\d+\]|\$?\^(\{[^{}]*\}|\w+\^?|[*†‡])\$?"
    r"|[⁰¹²³⁴-⁹ᵃ-ᶻ]+(,[⁰¹²³⁴-⁹ᵃ-ᶻ]+)*|[*†‡§¶]"
)
# Its file has no units in its headings, and many columns that are empty by design.
CODECARBON = {
    "project_name": "variant",
    "energy_consumed": "energy_consumed (kWh)",
    "emissions": "emissions (kg)",
    "duration": "duration (s)",
}
# Headings for the variant's name, the likeliest first.
NAMING = (
    "variant",
    "method",
    "technique",
    "config",
    "configuration",
    "setup",
    "name",
    "experiment",
    "run",
)
# Headings of text that differs between repeats too. `other` is how a user says so.
INCIDENTAL = (
    r"other|(run|trial|job|rep|repeat|repetition|fold)(_id|_name)?|id|uuid|date|timestamp|status"
    r"|(note|comment|remark|warning|error)s?|active_techniques|turn_group"
)
TEXTS = {
    "variant": rf"({'|'.join(NAMING)})(_name)?",
    "model": r"(model|arch|architecture|network|backbone)(_name)?",
    "dataset": r"(data_?set|data)(_name)?",
    "group": r"(method_|ablation_|variant_)?group",
    "condition": r"condition",
    "seed": r"(random_)?seed",
    "inactive": r"inactive(_techniques)?",
    "key": r"config_key",
    "setting": r"(effective_|train_)?(batch(_size)?|bs)|lr|learning_rate|(num_|max_|n_)?epochs"
    r"|optimi[sz]er|weight_decay|(image|img|input)_size|resolution|train_images|device|hardware"
    r"|gpu(_name|_model)?|engine|energy_source|carbon_intensity.*|pue|cpu_model|stopped_by"
    r"|precision|dtype|phase",
}


class Meaning(NamedTuple):
    role: str
    # The heading's unit in joules, seconds, kg, MiB or a share; None if it names none for certain.
    scale: float | None = None
    # It is only a part of what its role is, such as the GPU's energy.
    partial: bool = False


def spell_units(text: str) -> str:
    return re.sub(rf"(?<![A-Za-z])({'|'.join(_CASED)})(?![A-Za-z])", lambda m: _CASED[m[0]], text)


def normalise(heading: str) -> str:
    heading = re.sub(r"(?i)(co)(_?2|[₂²]|\^\{2\})", r"\g<1>2", heading)
    heading = re.sub(FOOTNOTE, " ", heading)
    # A name in capitals, such as ENERGY_MJ, has lost its case too.
    if not re.fullmatch(r"[A-Z]+_[A-Z_]+", heading):
        heading = spell_units(heading)
    heading = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", "_", heading)
    heading = heading.lower().replace("%", " pct")
    return re.sub(r"[\W_]+", "_", heading).strip("_")


def meanings(headings: list[str]) -> dict[int, Meaning]:
    """By column, for those that are understood."""
    by_column = {i: known for i, heading in enumerate(headings) if (known := meaning(heading))}
    for words, (i, heading) in product(_STAND_INS, enumerate(headings)):
        name = re.sub(_MEANS, "", normalise(heading))
        whole = normalise(re.sub(words, "", name))
        known = (meaning(whole) or meaning(f"total_{whole}")) if whole != name else None
        if (
            known
            and known.role in NUMBERS
            and all(m.role != known.role for m in by_column.values())
        ):
            by_column[i] = known._replace(partial=True)
    return by_column


def _with_quantity(name: str) -> str:
    """For a heading that is little more than a unit, such as `total_kwh` or `seconds`."""
    unit = re.sub(r"^(total|wall|elapsed)_|_(total|used|consumed|elapsed)$", "", name)
    if unit == name and unit in ("j", "s", "h", "ms", "min"):  # Alone, they may mean anything.
        return name
    return f"energy_{unit}" if unit in JOULES else f"time_{unit}" if unit in SECONDS else name


def meaning(heading: str) -> Meaning | None:
    name = re.sub(r"_(k?g)_co2(e|_?eq)?$", r"_\1", re.sub(_MEANS, "", normalise(heading)))
    name = re.sub(r"^(k?gco2e?q?)$", r"co2_\1", name)
    name = _with_quantity(name)
    name = re.sub(r"^(energy)_(\w+)_(sd|std|stdev)$", r"\1_\3_\2", name)
    stem, _, unit = name.rpartition("_")
    for role, (pattern, scales) in NUMBERS.items():
        if re.fullmatch(pattern, name):
            return Meaning(role)
        if unit in scales and re.fullmatch(pattern, stem.removesuffix("_in")):
            return Meaning(role, scales[unit])
    return next((Meaning(r) for r, pattern in TEXTS.items() if re.fullmatch(pattern, name)), None)
