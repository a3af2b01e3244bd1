"""A study as tables: of text for people, and of numbers for programs."""

import re
from collections.abc import Callable
from typing import Any

from e2am.analysis.cohorts import CUMULATIVE, INDIVIDUAL, RECIPES
from e2am.analysis.comparison import Comparison, Verdict
from e2am.analysis.stats import MAX_SEEDS, Effect, Spread
from e2am.analysis.study import Study, Variant
from e2am.common import units
from e2am.common.text_table import Table

METHOD = (
    "Figures are means ± SD over seeds, and accuracy is on test data, at the epoch that was best "
    "on validation. Changes are paired by seed, with 95% t intervals (of log-ratios for costs). "
    "Runs that took turns are compared within their group, and variants with a fixed amount of "
    "work pool their error there. "
    "Verdicts are on energy, at 5% after Holm's correction over a set's comparisons."
)
_GROUP_TITLES = {
    INDIVIDUAL: "Individual techniques",
    CUMULATIVE: "Cumulative ablation",
    RECIPES: "Recipes",
    "quantization": "Quantization",
}
_MARKS = {Verdict.SAVES: "good", Verdict.LESS_ACCURATE: "good", Verdict.COSTS: "bad"}


def _with_spread(value: Spread | None, scale_of: Callable[[float], units.Scale]) -> str:
    if value is None:
        return units.MISSING
    scale = scale_of(value.mean)
    text = scale.number(value.mean)
    if value.sd is not None and value.mean:
        # The SD takes the mean's unit and decimals, or one more where it would show as zero.
        sd = value.sd / scale.size
        text += f" ± {sd:.{scale.decimals if round(sd, scale.decimals) else scale.decimals + 1}f}"
    return f"{text} {scale.unit}".strip()


def _effect(effect: Effect | None, digits: int) -> str:
    def signed(value: float) -> str:
        return f"{100 * value:+.{digits}f}" if value < 100 else ">9999"

    if effect is None:
        return units.MISSING
    if effect.low is None or effect.high is None:
        return signed(effect.change)
    return f"{signed(effect.change)} [{signed(effect.low)}, {signed(effect.high)}]"


def verdict(comparison: Comparison) -> str:
    remarks = [comparison.reason] if comparison.reason else []
    if comparison.more_seeds:
        roughly = "over" if comparison.more_seeds >= MAX_SEEDS else "about"
        roughly = "at least" if comparison.seeds == 1 else roughly
        remarks.append(f"needs {roughly} {units.counted(comparison.more_seeds, 'more seed')}")
    if comparison.confounded_by:
        remarks.append(f"confounded with {', '.join(comparison.confounded_by)}")
    return comparison.verdict.value + (f" ({'; '.join(remarks)})" if remarks else "")


def _energy_to_target(variant: Variant) -> str:
    if variant.energy_to_target_j:
        return _with_spread(variant.energy_to_target_j, units.joules.scale)
    reached, runs = variant.runs_at_target, variant.runs + variant.diverged
    return f"only {reached} of {runs} runs" if reached else "not reached"


def _figures(title: str, variants: list[Variant], target: float | None) -> Table:
    def figure(name: str, scale_of: Callable[[float], units.Scale]) -> list[str]:
        return [_with_spread(variant.figures[name], scale_of) for variant in variants]

    def mean(name: str, show: Callable[[float | None], str]) -> list[str]:
        return [show(spread.mean if (spread := v.figures[name]) else None) for v in variants]

    packed = {"Packed bytes": mean("packed_bytes", lambda n: f"{n:,.0f}" if n else units.MISSING)}
    on_gpu = any(variant.figures["peak_vram_mb"] for variant in variants)
    split = {
        "Measured": [_with_spread(v.measured_energy_j, units.joules.scale) for v in variants],
        "Estimated": [_with_spread(v.estimated_energy_j, units.joules.scale) for v in variants],
    }
    columns = {
        "Variant": [variant.name for variant in variants],
        "Seeds": [str(variant.seeds) for variant in variants],
        "Accuracy %": figure("best_accuracy", lambda _: units.Scale("", 0.01, 2)),
        **(packed if any(variant.figures["packed_bytes"] for variant in variants) else {}),
        "Energy": figure("total_energy_j", units.joules.scale),
        **(split if any(variant.measured_energy_j for variant in variants) else {}),
        "Time": figure("total_time_sec", units.duration.scale),
        "CO2": mean("total_co2_kg", units.mass),
        "VRAM" if on_gpu else "RAM": mean(
            "peak_vram_mb" if on_gpu else "peak_ram_mb", units.memory
        ),
    }
    if target and any(variant.curve for variant in variants):
        columns[f"Energy to {100 * target:g}%"] = [_energy_to_target(v) for v in variants]
    if variants[0].group == RECIPES:
        columns["Epochs"] = mean("epochs_run", lambda n: units.MISSING if n is None else f"{n:g}")
    if any(variant.inactive_techniques for variant in variants):
        columns["Inactive"] = [", ".join(variant.inactive_techniques) for variant in variants]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table(title, list(columns), rows, ("Inactive",))


def _changes(title: str, compared: list[tuple[str, Comparison]], role: str, judged: str) -> Table:
    columns = ["Variant", f"{judged} %", "Time %", "Accuracy, points", "Verdict"]
    table = Table(f"{title}: change against {role}", columns, [], ("Verdict", "Against"))
    references = {comparison.reference for _, comparison in compared}
    for number, (name, c) in enumerate(compared):
        row = [name, _effect(c.energy, 1), _effect(c.time, 1), _effect(c.accuracy, 2), verdict(c)]
        if len(references) > 1:
            row.append(re.sub(r"^([MC]\d)_\w+$", r"\1", c.reference))
        table.rows.append(row)
        if c.verdict in _MARKS:
            table.marks[number, columns.index("Verdict")] = _MARKS[c.verdict]
    if len(references) > 1:
        columns.append("Against")
    else:
        table.title += f", {references.pop()}"
    return table


def of(study: Study) -> list[Table]:
    tables = []
    for group in dict.fromkeys(variant.group for variant in study.variants):
        variants = [variant for variant in study.variants if variant.group == group]
        title = _GROUP_TITLES.get(group, group)
        tables.append(_figures(title, variants, study.target_accuracy))
        if compared := [(v.name, v.vs_baseline) for v in variants if v.vs_baseline]:
            tables.append(_changes(title, compared, "the baseline", study.judged))
        compared = [(v.name, v.vs_previous) for v in variants if v.vs_previous]
        if any(v.vs_previous not in (None, v.vs_baseline) for v in variants):
            role = "the whole recipe" if group == RECIPES else "the previous step"
            tables.append(_changes(title, compared, role, study.judged))
    return tables


def _summary_row(number: int, study: Study, variant: Variant) -> dict[str, tuple[type, Any]]:
    row: dict[str, tuple[type, Any]] = {
        "set": (int, number),
        "method_group": (str, variant.group),
        "variant_name": (str, variant.name),
        "runs": (int, variant.runs),
        "seeds": (int, variant.seeds),
        "diverged_runs": (int, variant.diverged),
        "inactive_techniques": (str, "+".join(variant.inactive_techniques) or None),
        "target_accuracy": (float, study.target_accuracy),
        "energy_noise_floor": (float, study.noise_floor),
    }
    spreads = {**variant.figures, "energy_to_target_j": variant.energy_to_target_j}
    for name, value in spreads.items():
        row[f"{name}_mean"] = float, value and value.mean
        row[f"{name}_sd"] = float, value and value.sd
    sides = {"vs_baseline": variant.vs_baseline, "vs_previous": variant.vs_previous}
    for side, compared in sides.items():
        row[f"{side}_reference"] = str, compared and compared.reference
        row[f"{side}_verdict"] = str, compared and compared.verdict.value
        row[f"{side}_reason"] = str, compared and compared.reason
        row[f"{side}_confounded_by"] = (
            str,
            (compared and "+".join(compared.confounded_by)) or None,
        )
        row[f"{side}_p_holm"] = float, compared and compared.p_holm
        for measure in ("energy", "time", "accuracy"):
            for part in ("change", "low", "high"):
                effect = getattr(compared, measure, None)
                row[f"{side}_{measure}_{part}"] = float, getattr(effect, part, None)
    row |= {name.replace(" ", "_"): (str, text) for name, text in study.conditions.items()}
    for side, compared in sides.items():  # Last, so that the older columns keep their places.
        row[f"{side}_more_seeds"] = int, compared and compared.more_seeds
    row["measured_parts"] = str, "+".join(study.measured_parts) or None
    for name in ("measured_energy_j", "estimated_energy_j"):
        for part in ("mean", "sd"):
            row[f"{name}_{part}"] = float, getattr(getattr(variant, name), part, None)
    return row


def summary(studies: list[Study]) -> tuple[dict[str, type], list[dict[str, Any]]]:
    """The columns' types, and a row for each variant of each set."""
    rows = [_summary_row(n, s, v) for n, s in enumerate(studies, 1) for v in s.variants]
    types = {name: kind for name, (kind, _) in rows[0].items()}
    return types, [{name: value for name, (_, value) in row.items()} for row in rows]
