"""Analysing a cohort: its arms described, compared and ranked."""

from collections import defaultdict
from functools import partial
from typing import Any

from e2am.analysis import (
    caveats,
    comparison,
    conclusion,
    effects,
    quality,
    references,
    targets,
)
from e2am.analysis.arms import CUMULATIVE, RECIPES, Arm
from e2am.analysis.cohorts import Cohort
from e2am.analysis.comparison import DEFAULT_MARGIN, Comparison, Verdict
from e2am.analysis.conditions import CARBON
from e2am.analysis.findings import Study, Variant
from e2am.analysis.judged_energy import judged_energy, judged_parts, measured_parts
from e2am.analysis.means import Means
from e2am.analysis.noise import Noise
from e2am.analysis.quality import Quality
from e2am.analysis.references import Nearest
from e2am.results.store import Run
from e2am.results.table import PUBLISHED

FIGURES = (
    "best_accuracy",
    "total_energy_j",
    "total_time_sec",
    "total_co2_kg",
    "peak_vram_mb",
    "peak_ram_mb",
    "epochs_run",
    "packed_bytes",
    "loss",
    "perplexity",
)


def _estimated_energy(run: Run) -> float | None:
    whole, measured = run.record.totals.total_energy_j, judged_energy(run)
    return None if whole is None or measured is None else whole - measured


def _describe(arm: Arm, scored_by: Quality, means: Means) -> Variant:
    records = [run.record for run in arm.runs]
    acted = {name for r in records for name, evidence in r.techniques.items() if evidence.acted}
    return Variant(
        arm.name,
        arm.group,
        len(records),
        len({record.seed for record in records}),
        arm.diverged,
        sorted(arm.techniques - acted) if records else [],
        {name: means.of_total(arm, name) for name in FIGURES},
        means.curve(arm, scored_by.column),
        as_published=_as_published(arm, means),
        failed=arm.failed,
        judged_energy_j=means.of_cost(arm, judged_energy),
    )


def _as_published(arm: Arm, means: Means) -> dict[str, Any]:
    if not arm.runs:
        return {}
    record = arm.runs[0].record
    row: dict[str, Any] = {name: getattr(record, name, None) for name in PUBLISHED}
    for name, kind in PUBLISHED.items():
        if kind is not str and (spread := means.of_total(arm, name)):
            row[name] = round(spread.mean) if kind is int else spread.mean
    return row | {"variant_name": arm.name}


def _baseline_of_each(cohort: Cohort, baselines: list[Arm]) -> dict[str, Arm]:
    """By name, for the arms that are compared with one."""
    nearest, found = Nearest(baselines), {}
    for arm in cohort.arms:
        if any(arm is baseline for baseline in baselines):
            baseline = None
        else:
            baseline = (
                references.contemporary(arm, baselines) if arm.is_command else nearest.to(arm)
            )
        # Across models or epochs, each has a baseline of its own, and those are compared too.
        if cohort.by and baselines and not baseline and arm is not baselines[0]:
            baseline = baselines[0]
        if baseline:
            found[arm.name] = baseline
    return found


def _compare_all(
    cohort: Cohort, study: Study, baseline_of: dict[str, Arm], noise: Noise
) -> list[Comparison]:
    arms, variants = cohort.arms, study.variants
    compare = partial(comparison.compare, noise=noise, quality=study.scored_by)
    steps = defaultdict(list)
    for arm in arms:
        if arm.group == CUMULATIVE and arm.runs:
            steps[len(arm.techniques)].append(arm)
    nearest_step = {size: Nearest(candidates) for size, candidates in steps.items()}
    made: list[Comparison] = []
    for arm, variant in zip(arms, variants, strict=True):
        if baseline := baseline_of.get(arm.name):
            made.append(compare(arm, baseline))
            variant.vs_baseline = made[-1]
        size = max((size for size in steps if size < len(arm.techniques)), default=None)
        if arm.group == CUMULATIVE and size is not None:
            previous = nearest_step[size].to(arm)
            if previous and previous is not baseline:
                made.append(compare(arm, previous))
            variant.vs_previous = made[-1]
        if arm.group == RECIPES and not variant.is_baseline:
            more = [a for a in arms if a.techniques > arm.techniques]
            one_more = [a for a in more if len(a.techniques - arm.techniques) == 1]
            if whole := Nearest(one_more).to(arm):
                made.append(compare(arm, whole))
                variant.vs_previous = made[-1]
    return made


def _rank(
    study: Study, arms: list[Arm], target: float, noise: Noise, means: Means, margin: float
) -> None:
    measure, ranked = targets.energy_to(target), []
    for arm, variant in zip(arms, study.variants, strict=True):
        variant.runs_at_target = sum(measure(run) is not None for run in arm.runs)
        if not arm.diverged and variant.runs_at_target == len(arm.runs):
            variant.energy_to_target_j = means.of_cost(arm, measure, judged_energy)
        if variant.energy_to_target_j:
            ranked.append((variant.energy_to_target_j.mean, arm))
    if not ranked or len(arms) == 1:
        return
    floor = max(study.noise_floor or 0, margin)
    best = targets.clearly_cheapest(ranked, arms, target, noise, floor)
    by_name = {arm.name: arm for arm in arms}
    for arm, variant in zip(arms, study.variants, strict=True):
        compared = variant.vs_baseline
        if compared and compared.verdict is Verdict.DID_NOT_ACT:
            continue
        if arm is best:
            study.cheapest = arm.name
        if compared and variant.energy_to_target_j:
            saving = targets.lead(arm, by_name[compared.reference], target, noise)
            variant.cheaper_to_target = targets.is_clear(saving, len(arms) - 1, floor)


def analyse(
    cohort: Cohort,
    target: float | None = None,
    baseline: str | None = None,
    margin: float = DEFAULT_MARGIN,
) -> Study:
    arms, record = cohort.arms, cohort.first
    scored_by = quality.of(arms)
    noise, baselines = Noise(arms), references.baselines(arms, baseline)
    baseline_of = _baseline_of_each(cohort, baselines)
    means = Means(cohort, baseline_of, next(iter(baselines), None), noise)
    variants = [_describe(arm, scored_by, means) for arm in arms]
    for variant in variants:
        is_one = any(variant.name == arm.name for arm in baselines)
        variant.is_baseline = is_one and variant.name not in baseline_of
    twins = noise.twins_in_turns if noise.twins_in_turns.names else noise.twins_apart
    study = Study(
        "",
        {},
        variants,
        record.energy.estimated,
        twins.gap,
        twins.names,
        quality=scored_by.name,
        paired=not record.imported,
    )
    study.measured_parts = measured_parts(record)
    study.judged_parts = judged_parts(record)
    for arm, variant in zip(arms, variants, strict=True) if study.measured_parts else ():
        variant.measured_energy_j = variant.judged_energy_j
        variant.estimated_energy_j = means.of_cost(arm, _estimated_energy)
    compared = _compare_all(cohort, study, baseline_of, noise)
    if arms[0].group == RECIPES:
        # Total energy says little of recipes that end at different accuracies.
        for pair in compared:
            pair.verdict, pair.confounded_by, pair.more_seeds = Verdict.SEE_TARGET, [], None
    else:
        comparison.judge(compared, noise, margin, scored_by)
    if record.command:
        for pair in compared:
            if pair.verdict is Verdict.SAVES and pair.quality is None:
                pair.reason = "energy alone"
    if scored_by is quality.ACCURACY:
        study.target_accuracy = target or targets.default(arms, arms if cohort.by else baselines)
    if study.target_accuracy:
        _rank(study, arms, study.target_accuracy, noise, means, margin)
    study.notes += caveats.of(study, arms, noise) + caveats.of_drift(arms, compared, noise)
    study.notes += caveats.of_means(means)
    study.effects = (
        effects.of_grid(arms, baselines[0], noise, means, scored_by) if baselines else []
    )
    study.conclusion, study.by = conclusion.of(study), list(cohort.by)
    study.conclusion += conclusion.missing_quality(study, arms)
    if means.carbon_intensity is not None:
        cohort.conditions[CARBON] = {"g_per_kwh": means.carbon_intensity}
    return study
