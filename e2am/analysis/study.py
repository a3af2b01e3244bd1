"""Analysing a cohort: its arms described, compared and ranked."""

from typing import Any

from e2am.analysis import (
    breakdown,
    comparison,
    effects,
    lifetime,
    looks,
    references,
    targets,
    unit_costs,
)
from e2am.analysis.arms import CUMULATIVE, RECIPES, Arm
from e2am.analysis.cohorts import Cohort
from e2am.analysis.comparison import DEFAULT_MARGIN, Comparison, Verdict
from e2am.analysis.findings import Study, VariantResult
from e2am.analysis.judged_energy import judged_energy, judged_parts, measured_parts
from e2am.analysis.looks import Question, has_verdict
from e2am.analysis.means import Means
from e2am.analysis.noise import Noise
from e2am.analysis.prices import Prices
from e2am.analysis.quality import Quality, most_reported
from e2am.analysis.references import Nearest
from e2am.common.grouping import grouped
from e2am.results.record import Kind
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


def _summarise(arm: Arm, quality: Quality, means: Means) -> VariantResult:
    inactive = [name for name in arm.techniques if not comparison.acted([name], arm.records)]
    return VariantResult(
        arm.name,
        arm.group,
        len(arm.runs),
        len({record.seed for record in arm.records}),
        arm.diverged,
        sorted(inactive) if arm.runs else [],
        {name: means.total(arm, name) for name in FIGURES},
        means.curve(arm, quality.column),
        as_published=_as_published(arm, means),
        failed=arm.failed,
        judged_energy_j=means.cost(arm, judged_energy),
        energy_per_sample_j=unit_costs.mean(arm, means, unit_costs.per_sample),
        energy_per_token_j=unit_costs.mean(arm, means, unit_costs.per_token),
    )


def _as_published(arm: Arm, means: Means) -> dict[str, Any]:
    if not arm.runs:
        return {}
    record = arm.runs[0].record
    row: dict[str, Any] = {name: getattr(record, name, None) for name in PUBLISHED}
    for name, kind in PUBLISHED.items():
        if kind is not str and (spread := means.total(arm, name)):
            row[name] = round(spread.mean) if kind is int else spread.mean
    return row | {"variant_name": arm.name}


def _baseline_of_each(cohort: Cohort, baselines: list[Arm]) -> dict[str, Arm]:
    """By name, for the arms that are compared with one."""
    nearest, found = Nearest(baselines), {}
    for arm in cohort.arms:
        if arm in baselines:
            baseline = None
        elif arm.kind is Kind.COMMAND:
            baseline = references.contemporary(arm, baselines)
        else:
            baseline = nearest.to(arm)
        # Across models or epochs there are several baselines, and those are compared too.
        if cohort.by and baselines and not baseline and arm is not baselines[0]:
            baseline = baselines[0]
        if baseline:
            found[arm.name] = baseline
    return found


def _previous_of_each(study: Study) -> dict[str, Arm]:
    """By name: a cumulative arm's step before, or the recipe that an ablation lacks a part of."""
    arms, found = study.arms, {}
    cumulative = [arm for arm in arms if arm.group == CUMULATIVE and arm.runs]
    steps = grouped(cumulative, lambda arm: len(arm.techniques))
    nearest_step = {size: Nearest(candidates) for size, candidates in steps.items()}
    for arm, variant in zip(arms, study.variants, strict=True):
        previous = None
        size = max((size for size in steps if size < len(arm.techniques)), default=None)
        if arm.group == CUMULATIVE and size is not None:
            previous = nearest_step[size].to(arm)
        if arm.group == RECIPES and not variant.is_baseline:
            more = [a for a in arms if a.techniques > arm.techniques]
            previous = Nearest([a for a in more if len(a.techniques - arm.techniques) == 1]).to(arm)
        if previous:
            found[arm.name] = previous
    return found


def _judged(study: Study, pairs: list[tuple[Arm, Arm]], question: Question) -> list[Comparison]:
    noise, quality, margin = study.noise, study.quality, study.margin
    at_looks = looks.compare_at_looks(pairs, quality, margin, question)
    if len(at_looks) == len(pairs):
        return list(at_looks.values())
    made = [comparison.compare(arm, reference, noise, quality) for arm, reference in pairs]
    if study.arms[0].group == RECIPES:
        # Total energy says little of recipes that end at different accuracies.
        for pair in made:
            pair.verdict, pair.confounded_by, pair.more_seeds = Verdict.SEE_TARGET, [], None
    else:
        comparison.judge(made, noise, margin, quality, study.cohort.first.kind)
    return [at_looks.get(number, pair) for number, pair in enumerate(made)]


def _compare_all(study: Study, baseline_of: dict[str, Arm], question: Question) -> None:
    sides = {"vs_baseline": baseline_of, "vs_previous": _previous_of_each(study)}
    wanted = [
        (variant, side, (arm, others[arm.name]))
        for arm, variant in zip(study.arms, study.variants, strict=True)
        for side, others in sides.items()
        if arm.name in others
    ]
    pairs = list(dict.fromkeys(pair for *_, pair in wanted))
    study.comparisons = _judged(study, pairs, question)
    for answered in filter(question, study.comparisons):  # No seeds would be added for it.
        answered.more_seeds = None
    made = dict(zip(pairs, study.comparisons, strict=True))
    for variant, side, pair in wanted:
        setattr(variant, side, made[pair])


def _rank(study: Study, target: targets.Target) -> None:
    arms, noise, means = study.arms, study.noise, study.means
    measure, ranked = targets.energy_to(target), {}
    for arm, variant in zip(arms, study.variants, strict=True):
        variant.runs_at_target = sum(measure(run) is not None for run in arm.runs)
        if not arm.diverged and variant.runs_at_target == len(arm.runs):
            variant.energy_to_target_j = means.cost(arm, measure, judged_energy)
        if variant.energy_to_target_j:
            ranked[arm] = variant.energy_to_target_j.mean
    if not ranked or len(arms) == 1:
        return
    floor = max(noise.twins.gap or 0, study.margin)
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
            variant.cheaper_to_target = targets.is_clear(saving, len(arms) - 1, floor, noise.alpha)


def analyse(
    cohort: Cohort,
    target: float | None,
    baseline: str | None,
    margin: float,
    question: Question = has_verdict,
) -> Study:
    arms, record = cohort.arms, cohort.first
    quality, noise = most_reported(arms), Noise(arms)
    baselines = references.baselines(arms, baseline)
    baseline_of = _baseline_of_each(cohort, baselines)
    means = Means(cohort, baseline_of, next(iter(baselines), None), noise)
    variants = [_summarise(arm, quality, means) for arm in arms]
    measured = measured_parts(record)
    for arm, variant in zip(arms, variants, strict=True):
        variant.is_baseline = arm in baselines and arm.name not in baseline_of
        if measured:
            variant.measured_energy_j = variant.judged_energy_j
            variant.estimated_energy_j = means.cost(arm, _estimated_energy)
    study = Study(cohort, variants, quality, margin, noise, means, measured, judged_parts(record))
    _compare_all(study, baseline_of, question)
    # Further changes in cost follow the total, by which a planned study chose when to stop.
    noise.alpha = min([noise.alpha, *(pair.alpha for pair in study.comparisons if pair.alpha)])
    if not (target and (quality.lower_is_better or target <= 1)):
        target = targets.given_to_runs(arms, quality)
    study.target_was_given = target is not None
    target = target or targets.default(arms, arms if cohort.by else baselines, quality)
    if target and targets.is_chance(target, arms, quality):
        study.chance_target = target
    elif target:
        study.target = target
        _rank(study, targets.Target(quality, target))
    nested = breakdown.nested_windows(arms)
    for arm, variant in zip(arms, variants, strict=True):
        has_change = variant.vs_baseline and variant.vs_baseline.energy
        reference = baseline_of[arm.name] if has_change else None
        variant.breakdown = breakdown.break_down(arm, reference, nested, means, noise)
    if baselines:
        study.effects = effects.grid_effects(arms, baselines[0], noise, means, quality)
    return study


def add_costs(study: Study, prices: Prices, inferences: int | None) -> None:
    """What a run costs in money, and with so many inferences after it."""
    study.prices, study.inferences = prices, inferences
    arms = {arm.name: arm for arm in study.arms}
    for variant in study.variants:
        joules, seconds = (variant.figures[key] for key in ("total_energy_j", "total_time_sec"))
        variant.money = prices.charge(
            joules.mean if joules else None, seconds.mean if seconds else None
        )
        if inferences:
            variant.lifetime = lifetime.project(arms[variant.name], inferences, prices, study.means)
    lifetimes = {variant.name: variant.lifetime for variant in study.variants}
    for variant in study.variants:
        ours, compared = variant.lifetime, variant.vs_baseline
        if ours and compared and compared.energy and (theirs := lifetimes[compared.reference]):
            arm, reference = arms[variant.name], arms[compared.reference]
            is_clear = lifetime.differs_clearly(arm, reference, study.noise)
            ours.break_even = lifetime.break_even(ours, theirs, is_clear)


def analyse_all(
    cohorts: list[Cohort],
    target: float | None = None,
    baseline: str | None = None,
    margin: float = DEFAULT_MARGIN,
    question: Question = has_verdict,
) -> list[Study]:
    """`question` chooses the look at which a comparison with a plan stands: see `rounds`."""
    return [analyse(cohort, target, baseline, margin, question) for cohort in cohorts]
