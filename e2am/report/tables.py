"""A study as tables for people. A column has one unit, and a minus sign always means less."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from e2am.analysis.arms import CUMULATIVE, INDIVIDUAL, RECIPES
from e2am.analysis.comparison import Comparison, Verdict
from e2am.analysis.effects import GridEffect
from e2am.analysis.findings import Study, Variant
from e2am.analysis.stats import MAX_SEEDS, Effect, Spread
from e2am.common import units
from e2am.common.text_table import Table
from e2am.results.record import COMMANDS, IMPORTED
from e2am.results.table import PUBLISHED

_GROUP_TITLES = {
    INDIVIDUAL: "Individual techniques",
    CUMULATIVE: "Cumulative ablation",
    RECIPES: "Recipes",
    "quantization": "Quantization",
}
_MARKS = {Verdict.SAVES: "good", Verdict.LESS_ACCURATE: "mixed", Verdict.COSTS: "bad"}
_PERCENT, _PLAIN = units.Scale("%", 0.01, 1), units.Scale("", 1, 3)

Columns = dict[str, list[str]]


def _amounts(
    name: str, values: Sequence[Spread | None], unit: units.Quantity | units.Scale, sd: bool = True
) -> Columns:
    """A column, unless it would be empty."""
    means = [value.mean for value in values if value]
    if not means:
        return {}
    scale = unit if isinstance(unit, units.Scale) else unit.common_scale(means)

    def cell(value: Spread | None) -> str:
        if value is None:
            return units.MISSING
        spread = f" ± {scale.number(value.sd)}" if sd and value.sd is not None else ""
        return scale.number(value.mean) + spread

    return {f"{name} ({scale.unit})" if scale.unit else name: list(map(cell, values))}


def _effect(effect: Effect | None, interval: bool = True) -> str:
    def signed(value: float) -> str:
        return f"{100 * value:+.{1 if value < 1 else 0}f}" if value < 100 else ">9999"

    if effect is None:
        return units.MISSING
    if effect.low is None or effect.high is None or not interval:
        return signed(effect.change)
    return f"{signed(effect.change)} [{signed(effect.low)}, {signed(effect.high)}]"


def _scores(study: Study, variants: list[Variant]) -> Columns:
    scored_by = study.scored_by
    scale = _PLAIN if scored_by.lower_is_better else _PERCENT
    return _amounts(
        scored_by.name.capitalize(), [v.figures[scored_by.total] for v in variants], scale
    )


def _score_changes(study: Study, rows: Sequence[Comparison | GridEffect | None]) -> Columns:
    def plain(effect: Effect | None) -> str:
        if effect is None:
            return units.MISSING
        if effect.low is None or effect.high is None:
            return f"{effect.change:+.3f}"
        return f"{effect.change:+.3f} [{effect.low:+.3f}, {effect.high:+.3f}]"

    if study.scored_by.lower_is_better:
        return {
            f"{study.quality.capitalize()} change": [plain(r.quality) if r else "" for r in rows]
        }
    return {"Accuracy change (points)": [_effect(row.quality) if row else "" for row in rows]}


def _changes(compared: list[Comparison | None], show: Callable[[Comparison], str]) -> list[str]:
    return [show(comparison) if comparison else "" for comparison in compared]


def _remarks(variant: Variant, comparison: Comparison | None, reference: str | None) -> list[str]:
    remarks = []
    if comparison and comparison.reference != reference:
        remarks.append(f"against {comparison.reference}")
    if comparison and comparison.reason and comparison.verdict is not Verdict.DID_NOT_ACT:
        remarks.append(comparison.reason)
    if comparison and comparison.more_seeds and comparison.seeds > 1:
        roughly = "over" if comparison.more_seeds >= MAX_SEEDS else "about"
        remarks.append(f"needs {roughly} {units.counted(comparison.more_seeds, 'more seed')}")
    if comparison and comparison.confounded_by:
        remarks.append(f"confounded with {', '.join(comparison.confounded_by)}")
    if variant.inactive_techniques:
        remarks.append(f"{', '.join(variant.inactive_techniques)} inactive")
    return remarks


def _table(name: str, title: str, columns: Columns) -> Table:
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table(title, list(columns), rows, ("Verdict",), name=name)


def _with_verdicts(
    table: Table, variants: list[Variant], compared: list[Comparison | None], against: list
) -> Table:
    table.columns.append("Verdict")
    for row, (variant, comparison) in enumerate(zip(variants, compared, strict=True)):
        role = "baseline" if variant.is_baseline else ""
        table.rows[row].append(comparison.verdict.value if comparison else role)
        if comparison and comparison.verdict in _MARKS:
            table.marks[row, len(table.columns) - 1] = _MARKS[comparison.verdict]
        if remarks := _remarks(variant, comparison, against[row]):
            table.remarks[row] = "; ".join(remarks)
    return table


def _answer(study: Study, name: str, title: str, variants: list[Variant]) -> Table:
    compared = [variant.vs_baseline for variant in variants]
    columns = {
        "Variant": [variant.name for variant in variants],
        **_scores(study, variants),
        **_amounts(study.judged, [v.judged_energy_j for v in variants], units.joules),
    }
    repeat = "seed" if study.paired else "run"
    if len({variant.seeds for variant in variants}) > 1:
        columns[f"{repeat.capitalize()}s"] = [str(variant.seeds) for variant in variants]
    else:
        title += f", {units.counted(variants[0].seeds, repeat)}"
    if not any(compared):
        return _table(name, title, columns)
    columns[f"{study.judged} change (%)"] = _changes(compared, lambda c: _effect(c.energy))
    baselines = [variant.name for variant in variants if variant.is_baseline]
    against = baselines[0] if len(baselines) == 1 else None
    return _with_verdicts(
        _table(name, title, columns), variants, compared, [against] * len(variants)
    )


def _to_target(study: Study, variants: list[Variant]) -> Columns:
    if not (study.target_accuracy and any(variant.curve for variant in variants)):
        return {}
    name = f"Energy to {100 * study.target_accuracy:g}%"
    values = [variant.energy_to_target_j for variant in variants]
    column = _amounts(name, values, units.joules, sd=False) or {name: [""] * len(variants)}
    for cells in column.values():
        for row, variant in enumerate(variants):
            reached, runs = variant.runs_at_target, variant.runs + variant.diverged
            if not variant.energy_to_target_j:
                cells[row] = f"{reached}/{runs} runs" if reached else "never"
    return column


def _details(study: Study, name: str, title: str, variants: list[Variant]) -> Table:
    def figure(key: str) -> list[Spread | None]:
        return [variant.figures[key] for variant in variants]

    compared = [variant.vs_baseline for variant in variants]
    memory = "peak_vram_mb" if any(figure("peak_vram_mb")) else "peak_ram_mb"
    columns = {"Variant": [variant.name for variant in variants]}
    if any(comparison and comparison.quality for comparison in compared):
        columns |= _score_changes(study, compared)
    if study.judged_parts or not any(variant.judged_energy_j for variant in variants):
        columns |= _amounts("Total energy", figure("total_energy_j"), units.joules, sd=False)
    columns |= _amounts("Time", figure("total_time_sec"), units.duration, sd=False)
    if any(compared):
        columns["Time change (%)"] = _changes(compared, lambda c: _effect(c.time, interval=False))
    columns |= _amounts("CO2", figure("total_co2_kg"), units.mass, sd=False)
    columns |= _amounts(memory.split("_")[1].upper(), figure(memory), units.memory, sd=False)
    columns |= _amounts("Packed", figure("packed_bytes"), units.Scale("bytes", 1, 0), sd=False)
    if len({epochs and epochs.mean for epochs in figure("epochs_run")}) > 1:
        columns |= _amounts("Epochs", figure("epochs_run"), units.Scale("", 1, 0), sd=False)
    return _table(
        f"{name}-details", f"{title}: further figures", columns | _to_target(study, variants)
    )


def _split(name: str, title: str, variants: list[Variant]) -> Table:
    columns = {
        "Variant": [variant.name for variant in variants],
        **_amounts("Measured", [variant.measured_energy_j for variant in variants], units.joules),
        **_amounts("Estimated", [variant.estimated_energy_j for variant in variants], units.joules),
    }
    return _table(f"{name}-sources", f"{title}: measured and estimated energy", columns)


def _steps(study: Study, name: str, title: str, variants: list[Variant]) -> Table:
    above = {b.name: a.name for a, b in pairwise(variants)}
    variants = [variant for variant in variants if variant.vs_previous]
    compared = [variant.vs_previous for variant in variants]
    columns = {
        "Variant": [variant.name for variant in variants],
        **_score_changes(study, compared),
        f"{study.judged} change (%)": _changes(compared, lambda c: _effect(c.energy)),
    }
    recipes = variants[0].group == RECIPES
    role = "the whole recipe" if recipes else "the step before"
    table = _table(f"{name}-steps", f"{title}: each against {role}", columns)
    against = [None if recipes else above.get(variant.name) for variant in variants]
    return _with_verdicts(table, variants, compared, against)


def _effects(study: Study) -> Table:
    columns = {
        "Effect": [effect.name for effect in study.effects],
        **_score_changes(study, study.effects),
        f"{study.judged} change (%)": [_effect(effect.energy) for effect in study.effects],
    }
    return _table("effects", "Main effects, and interactions (×)", columns)


def by_table(study: Study) -> dict[str, list[Variant]]:
    """A group has a table of its own only if it has its own baseline, and something beside it."""
    by_group: dict[str, list[Variant]] = {}
    for variant in study.variants:
        by_group.setdefault(variant.group, []).append(variant)
    whole = [len(own) > 1 and any(v.is_baseline for v in own) for own in by_group.values()]
    if study.by or (len(by_group) > 1 and sum(whole) < 2):
        return {"variants": study.variants}
    return by_group


def of(study: Study) -> list[Table]:
    """Those with the verdicts come first."""
    answers, others = [], []
    for group, variants in by_table(study).items():
        title = _GROUP_TITLES.get(
            group, "Variants" if group in ("variants", "custom", COMMANDS, IMPORTED) else group
        )
        answers.append(_answer(study, group, title, variants))
        if any(variant.vs_previous not in (None, variant.vs_baseline) for variant in variants):
            answers.append(_steps(study, group, title, variants))
        others.append(_details(study, group, title, variants))
        if study.measured_parts:
            others.append(_split(group, title, variants))
    return [*answers, *([_effects(study)] if study.effects else []), *others]


def as_published(studies: list[Study]) -> Table:
    def cell(value: str | float | None) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        return f"{value:.4g}" if value < 1000 else f"{value:.0f}"

    variants = (variant for study in studies for variant in study.variants if variant.as_published)
    rows = [[cell(variant.as_published[name]) for name in PUBLISHED] for variant in variants]
    texts = tuple(name for name, kind in PUBLISHED.items() if kind is str)
    repeats = "seeds" if all(study.paired for study in studies) else "runs"
    return Table(
        f"Means over {repeats}, in the published form",
        list(PUBLISHED),
        rows,
        texts,
        name="ablation",
    )
