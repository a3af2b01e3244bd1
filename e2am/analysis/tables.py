"""A study as tables: of text for people, and of numbers for programs."""

import re
from collections.abc import Callable
from typing import Any

from e2am import units
from e2am.analysis.cohorts import CUMULATIVE, INDIVIDUAL, RECIPES
from e2am.analysis.comparison import Comparison
from e2am.analysis.stats import Effect, Spread
from e2am.analysis.study import Study, Variant
from e2am.text_table import Table

METHOD = (
    "Figures are means ± SD over seeds, and accuracy is on test data, at the epoch that was best "
    "on validation. Changes are paired by seed, with 95% t intervals (of log-ratios for costs). "
    "Verdicts are on energy, at 5% after Holm's correction over a set's comparisons."
)
_GROUP_TITLES = {
    INDIVIDUAL: "Individual techniques",
    CUMULATIVE: "Cumulative ablation",
    RECIPES: "Recipes",
    "quantization": "Quantization",
}


def _with_spread(value: Spread | None, show: Callable[[float], str]) -> str:
    if value is None:
        return units.MISSING
    if value.sd is None or not value.mean:
        return show(value.mean)
    # The SD takes the mean's unit and decimals.
    number, _, unit = show(value.mean).partition(" ")
    sd = value.sd * float(number.replace(",", "")) / value.mean
    decimals = len(number.partition(".")[2])
    decimals += round(sd, decimals) == 0
    return f"{number} ± {sd:.{decimals}f} {unit}".strip()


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
    if comparison.confounded_by:
        remarks.append(f"confounded with {', '.join(comparison.confounded_by)}")
    return comparison.verdict + (f" ({'; '.join(remarks)})" if remarks else "")


def _energy_to_target(variant: Variant) -> str:
    if variant.energy_to_target_j:
        return _with_spread(variant.energy_to_target_j, units.joules)
    reached, runs = variant.runs_at_target, variant.runs + variant.diverged
    return f"only {reached} of {runs} runs" if reached else "not reached"


def _figures(title: str, variants: list[Variant], target: float | None) -> Table:
    def figure(name: str, show: Callable[[float], str]) -> list[str]:
        return [_with_spread(variant.figures[name], show) for variant in variants]

    def mean(name: str, show: Callable[[float | None], str]) -> list[str]:
        return [show(found.mean if (found := v.figures[name]) else None) for v in variants]

    packed = {"Packed bytes": mean("packed_bytes", lambda n: f"{n:,.0f}" if n else units.MISSING)}
    on_gpu = any(variant.figures["peak_vram_mb"] for variant in variants)
    columns = {
        "Variant": [variant.name for variant in variants],
        "Seeds": [str(variant.seeds) for variant in variants],
        "Accuracy %": figure("best_accuracy", lambda value: f"{100 * value:.2f}"),
        **(packed if any(variant.figures["packed_bytes"] for variant in variants) else {}),
        "Energy": figure("total_energy_j", units.joules),
        "Time": figure("total_time_sec", units.duration),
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


def _changes(title: str, found: list[tuple[str, Comparison]], role: str) -> Table:
    references = {comparison.reference for _, comparison in found}
    several = len(references) > 1
    columns = ["Variant", "Energy %", "Time %", "Accuracy, points", "Verdict"]
    rows = [
        [name, _effect(c.energy, 1), _effect(c.time, 1), _effect(c.accuracy, 2), verdict(c)]
        + [re.sub(r"^([MC]\d)_\w+$", r"\1", c.reference)] * several
        for name, c in found
    ]
    title = f"{title}: change against {role}" + ("" if several else f", {references.pop()}")
    return Table(title, columns + ["Against"] * several, rows, ("Verdict", "Against"))


def of(study: Study) -> list[Table]:
    tables = []
    for group in dict.fromkeys(variant.group for variant in study.variants):
        variants = [variant for variant in study.variants if variant.group == group]
        title = _GROUP_TITLES.get(group, group)
        tables.append(_figures(title, variants, study.target_accuracy))
        if found := [(v.name, v.vs_baseline) for v in variants if v.vs_baseline]:
            tables.append(_changes(title, found, "the baseline"))
        found = [(v.name, v.vs_previous) for v in variants if v.vs_previous]
        if any(v.vs_previous not in (None, v.vs_baseline) for v in variants):
            tables.append(
                _changes(
                    title, found, "the whole recipe" if group == RECIPES else "the previous step"
                )
            )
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
        row[f"{name}_mean"], row[f"{name}_sd"] = (
            (float, value and value.mean),
            (float, value and value.sd),
        )
    for side, found in (("vs_baseline", variant.vs_baseline), ("vs_previous", variant.vs_previous)):
        row[f"{side}_reference"] = str, found and found.reference
        row[f"{side}_verdict"] = str, found and found.verdict
        row[f"{side}_reason"] = str, found and found.reason
        row[f"{side}_confounded_by"] = str, (found and "+".join(found.confounded_by)) or None
        row[f"{side}_p_holm"] = float, found and found.p_holm
        for measure in ("energy", "time", "accuracy"):
            for part in ("change", "low", "high"):
                effect = getattr(found, measure, None)
                row[f"{side}_{measure}_{part}"] = float, getattr(effect, part, None)
    return row | {name.replace(" ", "_"): (str, text) for name, text in study.conditions.items()}


def summary(studies: list[Study]) -> tuple[dict[str, type], list[dict[str, Any]]]:
    """The columns' types, and a row for each variant of each set."""
    rows = [_summary_row(n, s, v) for n, s in enumerate(studies, 1) for v in s.variants]
    types = {name: kind for name, (kind, _) in rows[0].items()}
    return types, [{name: value for name, (_, value) in row.items()} for row in rows]
