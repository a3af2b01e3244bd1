"""A paper's methods paragraphs, from what the records say was really done."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from e2am.analysis.arms import RECIPES, shown
from e2am.analysis.comparison import Verdict
from e2am.analysis.findings import Study
from e2am.common.units import counted
from e2am.report import settling
from e2am.report.wording import judged_energy
from e2am.results import defaults, stand_ins
from e2am.results.identity import techniques_on
from e2am.results.record import UNSTATED, Command, Kind, Record
from e2am.results.table import hardware_name
from e2am.techniques import built_in, in_order
from e2am.training.hooks import Description

T = TypeVar("T")

_METERS = {
    "nvml_counter": "read from the card's energy counter, through NVML",
    "nvml_sampled": "integrated from the card's power, sampled through NVML",
    "amdsmi_counter": "read from the card's energy counter, through AMD SMI",
    "amdsmi_sampled": "integrated from the card's power, sampled through AMD SMI",
    "rapl": "read from the processor's RAPL counters",
    "emi": "read from the processor's counters, through Windows",
    "power_gadget": "sampled through Intel Power Gadget",
    "ioreport": "read from macOS's energy model of the chip",
    "unavailable": "not measured",
}
_ESTIMATES = {
    "cpu": "estimated from the run's CPU time and an assumed power for each thread",
    "ram": "estimated from the run's share of the memory, by CodeCarbon's model",
}
# Of a setting that a search chose, only the range is given.
_MAX_VALUES = 4


def paragraphs(study: Study) -> list[str]:
    records = [record for arm in study.arms for record in arm.records]
    if not records:
        return []
    if not study.paired:
        return [_imported(records), _statistics(study)]
    is_scored = any(variant.figures[study.quality.total] for variant in study.variants)
    quality = study.quality.name if is_scored else None
    users = [record for record in records if record.kind in (Kind.USER_CODE, Kind.IMPORTED)]
    training = [_user_code(users, quality)] if users else []
    if commands := [record.command for record in records if record.command]:
        training.append(_commands(commands, quality))
    if trained := [record for record in records if record.kind is Kind.TRAINER]:
        training += [_training(trained), _data(trained)]
    training += _searches(records)
    return [*training, metering(records), _statistics(study)]


def _each(items: list[T], describe: Callable[[T], Any], joiner: str = " or ") -> str:
    stated = (value for value in map(describe, items) if value is not None)
    values = list(dict.fromkeys(str(v) if isinstance(v, dict | list) else v for v in stated))
    if values and all(isinstance(value, int | float) for value in values):
        values = [f"{v:,}" if isinstance(v, int) else f"{v:g}" for v in sorted(values)]
        if len(values) > _MAX_VALUES:
            return f"{values[0]} to {values[-1]}"
    return joiner.join(map(str, values))


def _setting(records: list[Record], section: str, key: str) -> str:
    return _each(records, lambda record: record.config.get(section, {}).get(key))


def _imported(records: list[Record]) -> str:
    tracker = _each(records, lambda r: r.versions.get("codecarbon"))
    hardware = _each(records, lambda r: hardware_name(r.hardware)) or "hardware that is not stated"
    return (
        f"CodeCarbon {tracker}".strip() + f" tracked the authors' own code on {hardware}. "
        "Energy, time and CO2 are as it wrote them, in the last row of each tracker."
    )


def _commands(commands: list[Command], quality: str | None) -> str:
    templates = list(dict.fromkeys(command.template for command in commands))
    ran = f"these commands: {'; '.join(templates)}"
    if any(map(stand_ins.PATTERN.fullmatch, templates)):
        ran = f"{counted(len(templates), 'command')} of our own"
    return (
        f"We ran {ran}. Energy and time cover each from its start to its end, with all the "
        "processes that it started."
    ) + (f" The {quality} is as the commands printed it." if quality else "")


def _user_code(records: list[Record], quality: str | None) -> str:
    models, data = _each(records, lambda r: r.model_name), _each(records, lambda r: r.dataset_name)
    keys = dict.fromkeys(key for record in records for key in record.config.get("train", {}))
    stated = ", ".join(f"{key} {_setting(records, 'train', key)}" for key in keys)
    text = f"The authors' own code trained {'a model' if models == UNSTATED else models}"
    text += "" if data == UNSTATED else f" on {data}"
    text += f" ({stated})." if stated else "."

    def window(record: Record) -> str:
        if record.has_windows:
            return "the block that they metered"
        return "the trainer's fit, with its validation and checkpoints"

    text += f" Energy and time cover {_each(records, window)}"
    text += f". The {quality} is as they gave it" if quality else ""
    doubts = dict.fromkeys(doubt for record in records for doubt in record.data_warnings)
    return f"{'; '.join([text, *doubts])}."


def _describe(record: Record, name: str) -> Description:
    """Only e2am's classes are asked: code that a record names is never imported."""
    evidence = record.techniques[name].model_dump() if name in record.techniques else {}
    return built_in(name).describe(techniques_on(record).get(name, {}), evidence)


def _schedule(record: Record) -> str:
    schedules = (_describe(record, name).schedule for name in in_order(list(techniques_on(record))))
    return next(filter(None, schedules), "a constant rate")


def _optimisers(records: list[Record]) -> str:
    by_name: dict[str, list[Record]] = {}
    for record in records:
        name = record.optimizers[0].name if record.optimizers else "AdamW"
        if record.config.get("optimizer", {}).get("name") in ("sgd", "nesterov"):
            name += " with Nesterov momentum"  # As timm builds it.
        by_name.setdefault(name, []).append(record)

    def rate(record: Record) -> float:
        return record.optimizers[0].lr if record.optimizers else record.config["train"]["lr"]

    def arguments(record: Record) -> str | None:
        given = record.config.get("optimizer", {}).get("args", {}).items()
        return "".join(f", {key} {value}" for key, value in given if key != "fused") or None

    return " or ".join(
        f"{name} (peak learning rate {_each(runs, rate)}, weight decay "
        f"{_setting(runs, 'train', 'weight_decay')} on matrices{_each(runs, arguments, '')})"
        for name, runs in by_name.items()
    ) + _added_optimisers(records)


def _added_optimisers(records: list[Record]) -> str:
    text = ""
    for name in dict.fromkeys(name for record in records for name in record.techniques):
        described = [_describe(record, name) for record in records]
        if optimiser := _each(described, lambda d: d.optimizer):
            where = "" if all(d.optimizer for d in described) else " in some variants"
            note = _each(described, lambda d: d.optimizer_note)
            text += f", and {optimiser}{where}" + (f" ({note})" if note else "")
    return text


def _techniques(records: list[Record]) -> str:
    """Each with the settings that had an effect."""
    described = []
    for name in dict.fromkeys(name for record in records for name in techniques_on(record)):
        values: dict[str, dict[str, None]] = {}
        for record in records:
            hidden = {"enabled", "source_hash", *_describe(record, name).unused_settings}
            for key, value in techniques_on(record).get(name, {}).items():
                if key not in hidden and value not in (None, {}):
                    values.setdefault(key, {})[shown(value)] = None
        details = [f"{key} {' or '.join(texts)}" for key, texts in values.items()]
        if not any(name in r.techniques and r.techniques[name].acted for r in records):
            details = ["which did not act"]
        described.append(f"{name} ({', '.join(details)})" if details else name)
    return f" The variants switch these techniques on: {'; '.join(described)}." if described else ""


def _searches(records: list[Record]) -> list[str]:
    trials = Counter((search.name, search.objective) for r in records for search in r.searches)
    return [
        f"Optuna chose the settings of {counted(count, 'trial')}, to minimise "
        f"{objective.replace('_', ' ')} on the validation data alone."
        for (_, objective), count in trials.items()
    ]


def _in_some(records: list[Record], key: str) -> str:
    return "" if all(record.config["train"].get(key) for record in records) else " in some runs"


def _warmup(records: list[Record]) -> str:
    if not (updates := _setting(records, "train", "warmup_updates")):
        return ""
    text = (
        f" A linear warm-up from a tenth of the peak limited the rate for the first {updates} "
        f"updates{_in_some(records, 'warmup_updates')}."
    )
    if short := sum(map(defaults.ends_within_warmup, records)):
        runs = "The runs" if short == len(records) else "Some runs"
        text += f" {runs} ended within it, and never reached the peak."
    return text


def _training(records: list[Record]) -> str:
    def start(record: Record) -> str:
        pretrained = record.config.get("model", {}).get("pretrained")
        return "from pretrained weights" if pretrained else "from scratch"

    epochs = _setting(records, "train", "epochs")
    stops_early = any(r.totals.epochs_run != r.config["train"]["epochs"] for r in records)
    text = (
        f"We trained {_each(records, lambda r: r.model_name)} {_each(records, start)} for "
        f"{'at most ' if stops_early else ''}{epochs} epoch{'' if epochs == '1' else 's'}, "
        f"in batches of {_setting(records, 'train', 'batch_size')}, with {_optimisers(records)}. "
        f"The schedule was {_each(records, _schedule, '; or, by variant, ')}. "
        f"Computation was in {_each(records, lambda r: r.precision) or 'float32'}."
    )
    text += _warmup(records)
    if target := _setting(records, "train", "target_accuracy"):
        text += f" A run stopped once its validation accuracy reached {target}."
    if smoothing := _setting(records, "train", "label_smoothing"):
        text += f" Labels were smoothed by {smoothing}{_in_some(records, 'label_smoothing')}."
    return text + _techniques(records)


def _data(records: list[Record]) -> str:
    train, val, test = (
        _each(records, lambda r: r.data.get(f"{split}_images"))  # noqa: B023
        for split in ("train", "val", "test")
    )
    text = (
        f"Of the data ({_each(records, lambda r: r.dataset_name)}), we used {train} training, "
        f"{val} validation and {test} test images, "
        f"{_setting(records, 'data', 'image_size')} pixels square. "
    )
    if (border := _setting(records, "data", "crop_padding")) not in ("", "0"):
        kinds = _each(records, lambda r: r.config.get("data", {}).get("crop_border", "black"))
        kind = "" if kinds == "black" else f" ({kinds})"
        text += f"Training images were cropped at random from a {border}-pixel border{kind}. "
    if any(record.config.get("data", {}).get("flip") for record in records):
        text += "Training images were flipped horizontally half of the time. "
    return text + (
        "Accuracy is on the test images, at the epoch that was best on validation. Energy and time "
        "cover preparing the data, training, validation, checkpoints and the test."
    )


def metering(records: list[Record]) -> str:
    def meters(record: Record) -> str:
        return "; ".join(
            f"{part.upper()} energy was {_METERS.get(method) or _ESTIMATES.get(part, method)}"
            for part, method in record.energy.methods.items()
        )

    def versions(record: Record) -> str:
        return ", ".join(f"{name} {number}" for name, number in record.versions.items())

    text = f"The hardware was {_each(records, lambda r: hardware_name(r.hardware))}"
    if software := _each(records, versions):
        text += f", with {software}"
    if any(record.engine == "fast" for record in records):
        text += ". ConvNeXts ran on e2am's fast engine, which computes what timm's layers do"
    if tf32 := _each(records, lambda r: r.kernels and ("on" if r.kernels.get("tf32") else "off")):
        text += f". TF32 was {tf32}"
    text += f". {_each(records, meters, '. In other runs, ')}."
    if (pue := _each(records, lambda r: r.energy.pue)) != "1":
        text += f" Totals are multiplied by a PUE of {pue}."
    intensity = _each(records, lambda r: r.energy.carbon_intensity_g_per_kwh)
    return f"{text} CO2 assumes {intensity} g/kWh." if intensity else text


def _statistics(study: Study) -> str:
    arms, margin = study.arms, study.margin
    seeds = sorted({variant.seeds for variant in study.variants if variant.seeds})
    noun = "seed" if study.paired else "run"
    count = counted(seeds[0], noun) if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]} {noun}s"
    if seeds == [1]:
        how = "ran with one seed" if study.paired else "ran once"
        return f"Each variant {how}, so there are no intervals or verdicts."
    text = f"Figures are means ± SD over {count}."
    if not any(variant.vs_baseline for variant in study.variants):
        return text
    if study.paired:
        text += " Changes are paired by seed, with 95% t intervals (of log-ratios for costs)."
    else:
        text += " Changes are unpaired, with Welch's 95% intervals on the logs of the costs."
    if any(arm.blocks for arm in arms):
        text += " Runs of a seed took short turns on the machine, so that its drift cancels."
        if len(arms) > 2:  # With two, the design's interval is the pair's own.
            text += (
                " Variants with a fixed amount of work get the wider of their own interval and "
                "that of a randomised block design."
            )
    if drift := max(v.vs_baseline.drift_allowance or 0 for v in study.variants if v.vs_baseline):
        text += (
            " Where runs neither took turns nor alternated, the intervals allow for drift with an "
            f"SD of up to {drift:.0%}."
        )
    if any(arm.controls for arm in arms):
        text += (
            " Where a seed ran in several groups, each group had a run of the baseline, through "
            "which mean costs are adjusted."
        )
    if arms[0].group == RECIPES:
        return text + " Recipes are ranked by their energy to a target validation accuracy."
    correction = " after Holm's correction" if len(study.comparisons) > 1 else ""
    text += f" Verdicts are on {judged_energy(study)}, at 5%{correction}."
    if any(pair.verdict is Verdict.NO_DIFFERENCE for pair in study.comparisons):
        text += f" 'No difference' means that the whole interval lies within {100 * margin:g}%."
    text += settling.method(study)
    if study.effects:
        text += " The intervals of the grid's effects are not corrected."
    return text
