"""Where a study's energy went, and where its changes came from, as tables and sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

from e2am.analysis.breakdown import Breakdown
from e2am.analysis.comparison import Verdict
from e2am.analysis.confounders import Confounder
from e2am.analysis.findings import Study, VariantResult
from e2am.common import units
from e2am.common.text_table import Table
from e2am.report import wording
from e2am.report.wording import judged_energy, listed
from e2am.results.record import START_UP

# Of a table. The smaller parts join the rest, and phases.csv has them all.
MAX_COLUMNS = 6
# The tables have the other variants, and the smaller parts.
MAX_SENTENCES, MAX_PARTS = 3, 3
REST = "Everything else"
_CLEAR = (Verdict.SAVES, Verdict.LESS_ACCURATE, Verdict.COSTS)

# By variant and by part, where None is the rest.
_Figures = Mapping[str, Mapping[Any, float]]


def _broken_down(variants: Sequence[VariantResult]) -> dict[str, Breakdown]:
    return {variant.name: variant.breakdown for variant in variants if variant.breakdown}


def _largest(figures: _Figures) -> list[str]:
    """In the order in which they ran."""
    names = list(dict.fromkeys(n for row in figures.values() for n in row if n is not None))
    by_size = sorted(names, key=lambda n: -max(abs(row.get(n, 0)) for row in figures.values()))
    return [name for name in names if name in by_size[:MAX_COLUMNS]]


def _folded(figures: _Figures) -> tuple[list[str], dict[str, list[float]]]:
    """Headings, and rows that still add up."""
    names = _largest(figures)
    rest = {v: [x for n, x in row.items() if n not in names] for v, row in figures.items()}
    rows = {variant: [row.get(n, 0.0) for n in names] for variant, row in figures.items()}
    if any(rest.values()):
        return [*names, REST], {variant: [*rows[variant], sum(rest[variant])] for variant in rows}
    return names, rows


def _joules_table(
    study: Study,
    title: str,
    name: str,
    headings: list[str],
    rows: dict[str, list[float]],
    variants: list[str],
) -> Table:
    scale = wording.joules(study).scale(max(joules for row in rows.values() for joules in row))
    scale = scale._replace(decimals=scale.decimals + 1)  # The small parts need one more.
    missing = [units.MISSING] * len(headings)
    cells = [
        [study.label(v), *(map(scale.number, rows[v]) if v in rows else missing)] for v in variants
    ]
    columns = ["Variant", *(f"{heading} ({scale.unit})" for heading in headings)]
    return Table(title, columns, cells, name=name)


def _kind(study: Study) -> str:
    return "window" if any(arm.record.has_windows for arm in study.arms) else "phase"


def energy_tables(
    study: Study, name: str, title: str, variants: list[VariantResult]
) -> list[Table]:
    found, energy, tables = _broken_down(variants), judged_energy(study), []
    names = [variant.name for variant in variants]
    headings, rows = _folded({v: {p.name: p.energy_j for p in b.parts} for v, b in found.items()})
    if headings not in ([], [REST]):
        heading = f"{title}: {energy} by {_kind(study)}"
        tables.append(_joules_table(study, heading, f"{name}-phases", headings, rows, names))
    if nested := {v: b.nested_energy_j for v, b in found.items() if b.nested_energy_j}:
        headings = _largest(nested)
        rows = {variant: [row.get(n, 0.0) for n in headings] for variant, row in nested.items()}
        heading = f"{title}: {energy} in windows that may overlap others, and do not add up"
        tables.append(_joules_table(study, heading, f"{name}-windows", headings, rows, names))
    return tables


def _contributions(variants: Sequence[VariantResult]) -> dict[str, dict[str | None, float]]:
    """Of the changes that have a verdict. The parts of any other are noise."""
    clear = [v for v in variants if v.vs_baseline and v.vs_baseline.verdict in _CLEAR]
    shares = {
        variant: {p.name: p.contribution for p in found.parts if p.contribution is not None}
        for variant, found in _broken_down(clear).items()
    }
    return {variant: row for variant, row in shares.items() if len(row) > 1}


def _points(share: float) -> str:
    return f"{round(100 * share, 1) or 0:+,.1f}"


def change_tables(
    study: Study, name: str, title: str, variants: list[VariantResult]
) -> list[Table]:
    headings, rows = _folded(_contributions(variants))
    cells = [[study.label(v), *map(_points, [*row, sum(row)])] for v, row in rows.items()]
    heading = f"{title}: where each change in {judged_energy(study)} came from (points)"
    columns = ["Variant", *headings, "Change (%)"]
    return [Table(heading, columns, cells, name=f"{name}-changes")] if cells else []


def origins(study: Study) -> list[str]:
    """For a terminal, in place of `change_tables`."""
    sentences = []
    by_size = sorted(_contributions(study.variants).items(), key=lambda v: -abs(sum(v[1].values())))
    for variant, row in by_size[:MAX_SENTENCES]:
        parts = sorted(row.items(), key=lambda part: -abs(part[1]))
        named = {n: share for n, share in parts[:MAX_PARTS] if n is not None and abs(share) >= 5e-4}
        texts = [f"{_points(share)} in {name}" for name, share in named.items()]
        rest = sum(share for name, share in parts if name not in named)
        texts += [f"{_points(rest)} elsewhere"] if abs(rest) >= 5e-4 else []
        change = _points(sum(row.values()))
        sentences.append(f"The {change}% of {study.label(variant)} is, in points, {listed(texts)}.")
    return sentences


def notes(study: Study) -> list[str]:
    lacking = [
        study.label(arm.name)
        for arm in study.arms
        if any(r.command and r.command.start and not r.phases for r in arm.records)
    ]
    unsplit = (
        f"--start matched no line before the end in runs of {listed(lacking)}, "
        "so only their whole is judged. Try it on a run's train.log."
    )
    return [unsplit] if lacking else []


def work_sentences(study: Study) -> list[str]:
    """Of commands under --start."""
    commands = [v for v, arm in zip(study.variants, study.arms, strict=True) if arm.record.command]
    reasons = {v.name: v.vs_baseline.reason for v in commands if v.vs_baseline}
    confounded = {name for name, reason in reasons.items() if isinstance(reason, Confounder)}
    sentences, shares = [], {}
    for variant, found in _broken_down(commands).items():
        joules = {part.name: part.energy_j for part in found.parts}
        shares[study.label(variant)] = joules.get(START_UP, 0) / sum(joules.values())
        change = found.work_change
        if change and change.low is not None and variant not in confounded:
            interval = f"95% interval: {change.low:+,.1%} to {change.high:+,.1%}"
            doubt = "" if change.excludes_zero else ", which may be no change"
            sentences.append(
                f"In the work alone, {study.label(variant)} changes {judged_energy(study)} by "
                f"{change.change:+,.1%} ({interval}){doubt}."
            )
    dominated = [f"{share:.0%} for {name}" for name, share in shares.items() if share > 0.5]
    warning = (
        f"Start-up dominates: its share of the energy is {listed(dominated)}, "
        "so in a longer job the change would be nearer to that of the work alone."
    )
    return sentences[:MAX_SENTENCES] + ([warning] if dominated else [])


def as_rows(studies: Sequence[Study]) -> tuple[list[str], list[dict[str, Any]]]:
    """For phases.csv: the columns, and a row for each phase or window of each variant."""
    columns = ["set", "variant_name", "phase", "adds_up", "judged_energy_j", "contribution"]
    rows: list[tuple] = []
    for number, study in enumerate(studies, 1):
        for variant, found in _broken_down(study.variants).items():
            for part in found.parts:
                name = REST if part.name is None else part.name
                rows.append((number, variant, name, True, part.energy_j, part.contribution))
            for name, joules in found.nested_energy_j.items():
                rows.append((number, variant, name, False, joules, None))
    return columns, [dict(zip(columns, row, strict=True)) for row in rows]
