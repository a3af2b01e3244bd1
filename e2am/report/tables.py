"""A study as tables for people. A column has one unit, and a minus sign always means less."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from e2am.analysis.arms import CUMULATIVE, INDIVIDUAL, RECIPES
from e2am.analysis.comparison import Comparison, Verdict
from e2am.analysis.effects import GridEffect
from e2am.analysis.findings import Study, VariantResult
from e2am.analysis.stats import Effect, Spread
from e2am.common import units
from e2am.common.grouping import grouped
from e2am.common.text_table import Table
from e2am.report import costs, labels, phases, summary, wording
from e2am.results.record import COMMANDS, IMPORTED
from e2am.results.table import PUBLISHED

_GROUP_TITLES = {
    INDIVIDUAL: "Individual techniques",
    CUMULATIVE: "Cumulative ablation",
    RECIPES: "Recipes",
    "quantization": "Quantization",
    **dict.fromkeys(("variants", "custom", COMMANDS, IMPORTED), "Variants"),
}
_MARKS = {Verdict.SAVES: "good", Verdict.LESS_ACCURATE: "mixed", Verdict.COSTS: "bad"}
_PERCENT, _PLAIN = units.Scale("%", 0.01, 1), units.Scale("", 1, 3)

Columns = dict[str, list[str]]
Changes = Sequence[Comparison | GridEffect | None]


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


def _percent(value: float) -> str:
    return f"{100 * value:+.{1 if value < 1 else 0}f}" if value < 100 else ">9999"


def _effect(effect: Effect | None, signed: Callable[[float], str] = _percent) -> str:
    if effect is None:
        return units.MISSING
    if effect.low is None or effect.high is None:
        return signed(effect.change)
    return f"{signed(effect.change)} [{signed(effect.low)}, {signed(effect.high)}]"


def _scores(study: Study, variants: list[VariantResult]) -> Columns:
    quality = study.quality
    scale = _PLAIN if quality.lower_is_better else _PERCENT
    return _amounts(quality.name.capitalize(), [v.figures[quality.total] for v in variants], scale)


def _score_changes(study: Study, rows: Changes) -> Columns:
    name, signed = "Accuracy change (points)", _percent
    if study.quality.lower_is_better:
        name, signed = f"{study.quality.name.capitalize()} change", "{:+.3f}".format
    return {name: [_effect(row.quality, signed) if row else "" for row in rows]}


def _energy_changes(study: Study, rows: Changes) -> Columns:
    name = f"{wording.judged_energy(study, heading=True)} change (%)"
    return {name: [_effect(row.energy) if row else "" for row in rows]}


def _remarks(study: Study, pair: Comparison, reference: str | None) -> list[str]:
    remarks = [f"against {study.label(pair.reference)}"] if pair.reference != reference else []
    if (reason := wording.reason(study, pair)) and pair.verdict is not Verdict.DID_NOT_ACT:
        remarks.append(reason)
    if pair.confounded_by:
        remarks.append(f"confounded with {', '.join(pair.confounded_by)}")
    return remarks


def _table(name: str, title: str, columns: Columns) -> Table:
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table(title, list(columns), rows, ("Verdict",), name=name)


def _add_verdicts(
    table: Table, study: Study, rows: list[tuple[VariantResult, Comparison | None, str | None]]
) -> Table:
    """Each row has its variant, its comparison, and the reference that goes without saying."""
    table.columns.append("Verdict")
    for row, (variant, pair, reference) in enumerate(rows):
        role = "baseline" if variant.is_baseline else ""
        table.rows[row].append(pair.verdict.value if pair else role)
        if pair and pair.verdict in _MARKS:
            table.marks[row, len(table.columns) - 1] = _MARKS[pair.verdict]
        remarks = _remarks(study, pair, reference) if pair else []
        if pair and pair.alpha and pair.seeds < variant.seeds:
            remarks.append(f"at {units.counted(pair.seeds, 'seed')}")
        if variant.inactive_techniques:
            remarks.append(f"{labels.techniques(variant.inactive_techniques)} inactive")
        if remarks:
            table.remarks[row] = "; ".join(remarks)
    return table


def _answer(study: Study, name: str, title: str, variants: list[VariantResult]) -> Table:
    compared = [variant.vs_baseline for variant in variants]
    columns = {"Variant": [variant.label for variant in variants], **_scores(study, variants)}
    energy = wording.judged_energy(study, heading=True)
    columns |= _amounts(
        energy, [variant.judged_energy_j for variant in variants], wording.joules(study)
    )
    repeat = "seed" if study.paired else "run"
    if len({variant.seeds for variant in variants}) > 1:
        columns[f"{repeat.capitalize()}s"] = [str(variant.seeds) for variant in variants]
    else:
        title += f", {units.counted(variants[0].seeds, repeat)}"
    if not any(compared):
        return _table(name, title, columns)
    table = _table(name, title, columns | _energy_changes(study, compared))
    baselines = [variant.name for variant in variants if variant.is_baseline]
    against = baselines[0] if len(baselines) == 1 else None
    return _add_verdicts(table, study, [(v, v.vs_baseline, against) for v in variants])


def _to_target(study: Study, variants: list[VariantResult]) -> Columns:
    if not (study.target and any(variant.curve for variant in variants)):
        return {}
    name = f"Energy to {wording.target(study)}"
    values = [variant.energy_to_target_j for variant in variants]
    column = _amounts(name, values, wording.joules(study), sd=False) or {name: [""] * len(variants)}
    for cells in column.values():
        for row, variant in enumerate(variants):
            reached, runs = variant.runs_at_target, variant.runs + variant.diverged
            if not variant.energy_to_target_j:
                cells[row] = f"{reached}/{runs} runs" if reached else "never"
    return column


def _time_change(pair: Comparison) -> str:
    return _percent(pair.time.change) if pair.time else units.MISSING


def _details(study: Study, name: str, title: str, variants: list[VariantResult]) -> Table:
    def figure(key: str) -> list[Spread | None]:
        return [variant.figures[key] for variant in variants]

    compared = [variant.vs_baseline for variant in variants]
    vram, ram = figure("peak_vram_mb"), figure("peak_ram_mb")
    heading, memory = ("VRAM", vram) if any(vram) else ("RAM", ram)
    columns = {"Variant": [variant.label for variant in variants]}
    if any(comparison and comparison.quality for comparison in compared):
        columns |= _score_changes(study, compared)
    if study.judged_parts or not any(variant.judged_energy_j for variant in variants):
        columns |= _amounts(
            "Total energy", figure("total_energy_j"), wording.joules(study), sd=False
        )
    work = [variant.breakdown.work_change if variant.breakdown else None for variant in variants]
    if any(work):
        columns["Work alone change (%)"] = [_effect(change) if change else "" for change in work]
    columns |= _amounts("Time", figure("total_time_sec"), units.duration, sd=False)
    if any(compared):
        columns["Time change (%)"] = [_time_change(pair) if pair else "" for pair in compared]
    columns |= _amounts("CO2", figure("total_co2_kg"), units.mass, sd=False)
    columns |= _amounts(heading, memory, units.memory, sd=False)
    columns |= _amounts("Packed", figure("packed_bytes"), units.Scale("bytes", 1, 0), sd=False)
    if len({epochs and epochs.mean for epochs in figure("epochs_run")}) > 1:
        columns |= _amounts("Epochs", figure("epochs_run"), units.Scale("", 1, 0), sd=False)
    columns |= _to_target(study, variants)
    return _table(f"{name}-details", f"{title}: further figures", columns)


def _split(study: Study, name: str, title: str, variants: list[VariantResult]) -> Table:
    columns = {
        "Variant": [variant.label for variant in variants],
        **_amounts(
            "Measured", [variant.measured_energy_j for variant in variants], wording.joules(study)
        ),
        **_amounts(
            "Estimated", [variant.estimated_energy_j for variant in variants], wording.joules(study)
        ),
    }
    return _table(f"{name}-sources", f"{title}: measured and estimated energy", columns)


def _steps(study: Study, name: str, title: str, variants: list[VariantResult]) -> Table:
    above = {b.name: a.name for a, b in pairwise(variants)}
    variants = [variant for variant in variants if variant.vs_previous]
    compared = [variant.vs_previous for variant in variants]
    columns = {"Variant": [variant.label for variant in variants]}
    columns |= _score_changes(study, compared) | _energy_changes(study, compared)
    recipes = variants[0].group == RECIPES
    role = "the whole recipe" if recipes else "the step before"
    table = _table(f"{name}-steps", f"{title}: each against {role}", columns)
    rows = [(v, v.vs_previous, None if recipes else above.get(v.name)) for v in variants]
    return _add_verdicts(table, study, rows)


def _effects(study: Study) -> Table:
    columns = {"Effect": [wording.effect_name(effect) for effect in study.effects]}
    columns |= _score_changes(study, study.effects) | _energy_changes(study, study.effects)
    return _table("effects", "Main effects, and interactions (×)", columns)


def by_table(study: Study) -> dict[str, list[VariantResult]]:
    """A group has a separate table only if it has a baseline, and something beside it."""
    by_group = grouped(study.variants, lambda variant: variant.group)
    whole = [len(group) > 1 and any(v.is_baseline for v in group) for group in by_group.values()]
    if study.cohort.by or (len(by_group) > 1 and sum(whole) < 2):
        return {"variants": study.variants}
    return by_group


def verdicts(study: Study) -> list[Table]:
    found = []
    for group, variants in by_table(study).items():
        title = _GROUP_TITLES.get(group, group)
        found.append(_answer(study, group, title, variants))
        if any(variant.vs_previous not in (None, variant.vs_baseline) for variant in variants):
            found.append(_steps(study, group, title, variants))
    return found + ([_effects(study)] if study.effects else [])


def further(study: Study, brief: bool = False) -> list[Table]:
    """If `brief`, without those that say where changes came from."""
    found = []
    for group, variants in by_table(study).items():
        title = _GROUP_TITLES.get(group, group)
        found.append(details := _details(study, group, title, variants))
        if study.measured_parts:
            found.append(_split(study, group, title, variants))
        by_phase = phases.energy_tables(study, group, title, variants)
        # The table of further figures is already as wide as a terminal.
        costs.add_per_unit_columns(by_phase[0] if by_phase else details, study, variants)
        found += by_phase
        found += [] if brief else phases.change_tables(study, group, title, variants)
        found += costs.cost_tables(study, group, title, variants)
    return found


def for_study(study: Study, brief: bool = False) -> list[Table]:
    return verdicts(study) + further(study, brief)


def as_published(studies: list[Study]) -> Table:
    def cell(value: str | float | None) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        return f"{value:.4g}" if value < 1000 else f"{value:.0f}"

    _, means = summary.as_published(studies)
    rows = [[cell(row[name]) for name in PUBLISHED] for row in means]
    texts = tuple(name for name, kind in PUBLISHED.items() if kind is str)
    repeats = "seeds" if all(study.paired for study in studies) else "runs"
    title = f"Means over {repeats}, in the published form"
    return Table(title, list(PUBLISHED), rows, texts, name="ablation")
