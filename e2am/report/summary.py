"""Studies as rows of numbers, for programs."""

from typing import Any

from e2am.analysis.findings import Study, Variant
from e2am.analysis.stats import Spread
from e2am.results.table import PUBLISHED


def _spreads(spreads: dict[str, Spread | None]) -> dict[str, tuple[type, Any]]:
    return {
        f"{name}_{part}": (float, getattr(spread, part, None))
        for name, spread in spreads.items()
        for part in ("mean", "sd")
    }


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
    figures = dict(variant.figures)
    lower_is_better = {name: figures.pop(name) for name in ("loss", "perplexity")}
    row |= _spreads(figures | {"energy_to_target_j": variant.energy_to_target_j})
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
    conditions = dict(study.conditions)
    first_command = conditions.pop("first command", None)
    row |= {name.replace(" ", "_"): (str, text) for name, text in conditions.items()}
    for side, compared in sides.items():  # Last, so that the older columns keep their places.
        row[f"{side}_more_seeds"] = int, compared and compared.more_seeds
    row["measured_parts"] = str, "+".join(study.measured_parts) or None
    row |= _spreads({"measured_energy_j": variant.measured_energy_j})
    row |= _spreads({"estimated_energy_j": variant.estimated_energy_j})
    row |= {"quality": (str, study.quality), **_spreads(lower_is_better)}
    for side, compared in sides.items():
        for part in ("change", "low", "high"):
            row[f"{side}_quality_{part}"] = (
                float,
                getattr(compared and compared.quality, part, None),
            )
    row |= {"failed_runs": (int, variant.failed), "first_command": (str, first_command)}
    row["judged_parts"] = str, "+".join(study.judged_parts) or None
    row |= _spreads({"judged_energy_j": variant.judged_energy_j})
    for side, compared in sides.items():
        row[f"{side}_drift_allowance"] = float, compared and compared.drift_allowance
    return row


def of(studies: list[Study]) -> tuple[dict[str, type], list[dict[str, Any]]]:
    """The columns' types, and a row for each variant of each set."""
    rows = [_summary_row(n, s, v) for n, s in enumerate(studies, 1) for v in s.variants]
    types = {name: kind for name, (kind, _) in rows[0].items()}
    return types, [{name: value for name, (_, value) in row.items()} for row in rows]


def as_published(studies: list[Study]) -> tuple[dict[str, type], list[dict[str, Any]]]:
    """The same, in exactly the published table's 16 columns."""
    return PUBLISHED, [
        v.as_published for study in studies for v in study.variants if v.as_published
    ]
