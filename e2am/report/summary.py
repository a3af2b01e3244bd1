"""Studies as rows of numbers, for programs."""

from typing import Any

from e2am.analysis.findings import Study, VariantResult
from e2am.analysis.stats import Effect, Spread
from e2am.report import wording
from e2am.report.sections import Section
from e2am.results.table import PUBLISHED

# By column, its type and its value.
Cells = dict[str, tuple[type, Any]]


def _spreads(spreads: dict[str, Spread | None]) -> Cells:
    return {
        f"{name}_{part}": (float, getattr(spread, part, None))
        for name, spread in spreads.items()
        for part in ("mean", "sd")
    }


def _interval(name: str, effect: Effect | None) -> Cells:
    return {f"{name}_{p}": (float, getattr(effect, p, None)) for p in ("change", "low", "high")}


def _row(number: int, section: Section, variant: VariantResult) -> Cells:
    study = section.study
    row: Cells = {
        "set": (int, number),
        "method_group": (str, variant.group),
        "variant_name": (str, variant.name),
        "runs": (int, variant.runs),
        "seeds": (int, variant.seeds),
        "diverged_runs": (int, variant.diverged),
        "inactive_techniques": (str, "+".join(variant.inactive_techniques) or None),
        "target_accuracy": (float, study.target_accuracy),
        "energy_noise_floor": (float, study.noise.twins.gap),
    }
    figures = dict(variant.figures)
    lower_is_better = {name: figures.pop(name) for name in ("loss", "perplexity")}
    row |= _spreads(figures | {"energy_to_target_j": variant.energy_to_target_j})
    sides = {"vs_baseline": variant.vs_baseline, "vs_previous": variant.vs_previous}
    for side, compared in sides.items():
        row[f"{side}_reference"] = str, compared and compared.reference
        row[f"{side}_verdict"] = str, compared and compared.verdict.value
        row[f"{side}_reason"] = str, compared and wording.reason(study, compared)
        row[f"{side}_confounded_by"] = str, compared and ("+".join(compared.confounded_by) or None)
        row[f"{side}_p_holm"] = float, compared and compared.p_holm
        for measure in ("energy", "time", "accuracy"):
            row |= _interval(f"{side}_{measure}", getattr(compared, measure, None))
    conditions = dict(section.conditions)
    first_command = conditions.pop("first command", None)
    row |= {name.replace(" ", "_"): (str, text) for name, text in conditions.items()}
    for side, compared in sides.items():  # Last, so that the older columns keep their places.
        row[f"{side}_more_seeds"] = int, compared and compared.more_seeds
    row["measured_parts"] = str, "+".join(study.measured_parts) or None
    row |= _spreads({"measured_energy_j": variant.measured_energy_j})
    row |= _spreads({"estimated_energy_j": variant.estimated_energy_j})
    row |= {"quality": (str, study.quality.name), **_spreads(lower_is_better)}
    for side, compared in sides.items():
        row |= _interval(f"{side}_quality", compared.quality if compared else None)
    row |= {"failed_runs": (int, variant.failed), "first_command": (str, first_command)}
    row["judged_parts"] = str, "+".join(study.judged_parts) or None
    row |= _spreads({"judged_energy_j": variant.judged_energy_j})
    for side, compared in sides.items():
        row[f"{side}_drift_allowance"] = float, compared and compared.drift_allowance
    return row | _costs(study, variant) | {"label": (str, variant.label)}


def _costs(study: Study, variant: VariantResult) -> Cells:
    def figure(owner: object, name: str) -> tuple[type, Any]:
        return float, getattr(owner, name, None)

    breakdown, lifetime = variant.breakdown, variant.lifetime
    break_even, money = (lifetime.break_even, lifetime.money) if lifetime else (None, None)
    return {
        "target": (float, study.target),
        **_spreads({"energy_per_sample_j": variant.energy_per_sample_j}),
        **_spreads({"energy_per_token_j": variant.energy_per_token_j}),
        **_interval("vs_baseline_work", breakdown.work_change if breakdown else None),
        "electricity_cost": figure(variant.money, "electricity"),
        "machine_cost": figure(variant.money, "machine"),
        "inferences": (int, study.inferences),
        "training_energy_j": figure(lifetime, "training_j"),
        "energy_per_inference_j": figure(lifetime, "inference_j"),
        "lifetime_energy_j": figure(lifetime, "energy_j"),
        "lifetime_electricity_cost": figure(money, "electricity"),
        "lifetime_machine_cost": figure(money, "machine"),
        "break_even_inferences": figure(break_even, "inferences"),
        "break_even_cheaper": (str, break_even and break_even.cheaper.value),
    }


def by_variant(sections: list[Section]) -> tuple[dict[str, type], list[dict[str, Any]]]:
    """The columns' types, and a row for each variant of each set."""
    rows = [_row(n, s, v) for n, s in enumerate(sections, 1) for v in s.study.variants]
    types = {name: kind for name, (kind, _) in rows[0].items()}
    return types, [{name: value for name, (_, value) in row.items()} for row in rows]


def as_published(studies: list[Study]) -> tuple[dict[str, type], list[dict[str, Any]]]:
    """The same, in exactly the published table's 16 columns."""
    return PUBLISHED, [v.as_published for s in studies for v in s.variants if v.as_published]
