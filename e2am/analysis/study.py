"""Analysing a cohort: its arms described, compared and ranked."""

from collections import defaultdict
from functools import partial
from statistics import fmean
from typing import Any

from e2am.analysis import (
    caveats,
    comparison,
    conclusion,
    effects,
    methods,
    pairing,
    quality,
    references,
    stats,
    targets,
    wording,
)
from e2am.analysis.arms import CUMULATIVE, RECIPES, Arm
from e2am.analysis.cohorts import Cohort
from e2am.analysis.comparison import DEFAULT_MARGIN, Comparison, Verdict
from e2am.analysis.findings import Study, Variant
from e2am.analysis.pairing import Measure, by_seed, total
from e2am.analysis.quality import Quality
from e2am.analysis.references import Nearest
from e2am.results.record import UNSTATED
from e2am.results.store import Run
from e2am.results.table import PUBLISHED, hardware_name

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


def _mean_curve(arm: Arm, scored_by: Quality) -> list[tuple[float, float]]:
    curve = []
    for epochs in zip(*(run.epochs for run in arm.runs), strict=False):
        points = [(e.get("cumulative_energy_j"), e.get(scored_by.column)) for e in epochs]
        if all(None not in point for point in points):
            joules, score = (sum(values) / len(points) for values in zip(*points, strict=True))
            curve.append((joules, score))
    return curve


def _estimated_energy(run: Run) -> float | None:
    whole, measured = run.record.totals.total_energy_j, pairing.judged_energy(run)
    return None if whole is None or measured is None else whole - measured


def _spread(arm: Arm, measure: Measure) -> stats.Spread | None:
    return stats.spread(list(by_seed(arm, measure).values()))


def _describe(arm: Arm, scored_by: Quality) -> Variant:
    records = [run.record for run in arm.runs]
    acted = {name for r in records for name, evidence in r.techniques.items() if evidence.acted}
    return Variant(
        arm.name,
        arm.group,
        len(records),
        len({record.seed for record in records}),
        arm.diverged,
        sorted(arm.techniques - acted) if records else [],
        {name: _spread(arm, total(name)) for name in FIGURES},
        _mean_curve(arm, scored_by),
        as_published=_as_published(arm),
        failed=arm.failed,
    )


def _as_published(arm: Arm) -> dict[str, Any]:
    if not arm.runs:
        return {}
    record = arm.runs[0].record
    row: dict[str, Any] = {name: getattr(record, name, None) for name in PUBLISHED}
    for name, kind in PUBLISHED.items():
        if kind is not str and (values := by_seed(arm, total(name))):
            row[name] = round(fmean(values.values())) if kind is int else fmean(values.values())
    return row | {"variant_name": arm.name}


def _compare_all(
    cohort: Cohort, study: Study, baselines: list[Arm], noise: pairing.Noise
) -> list[Comparison]:
    arms, variants = cohort.arms, study.variants
    compare = partial(comparison.compare, noise=noise, quality=study.scored_by)
    steps = defaultdict(list)
    for arm in arms:
        if arm.group == CUMULATIVE and arm.runs:
            steps[len(arm.techniques)].append(arm)
    nearest_step = {size: Nearest(candidates) for size, candidates in steps.items()}
    nearest_baseline, names = Nearest(baselines), {arm.name for arm in baselines}
    made: list[Comparison] = []
    for arm, variant in zip(arms, variants, strict=True):
        variant.is_baseline = arm.name in names
        baseline = None if variant.is_baseline else nearest_baseline.to(arm)
        if arm.is_command and not variant.is_baseline:
            baseline = references.contemporary(arm, baselines)
        # Across models or epochs, each has a baseline of its own, and those are compared too.
        if cohort.by and baselines and not baseline and arm is not baselines[0]:
            baseline, variant.is_baseline = baselines[0], False
        if baseline:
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


def _rank(study: Study, arms: list[Arm], target: float, links: list[Arm], margin: float) -> None:
    measure, ranked = targets.energy_to(target), []
    for arm, variant in zip(arms, study.variants, strict=True):
        variant.runs_at_target = sum(measure(run) is not None for run in arm.runs)
        if not arm.diverged and variant.runs_at_target == len(arm.runs):
            variant.energy_to_target_j = _spread(arm, measure)
        if variant.energy_to_target_j:
            ranked.append((variant.energy_to_target_j.mean, arm))
    if not ranked or len(arms) == 1:
        return
    floor = max(study.noise_floor or 0, margin)
    best = targets.clearly_cheapest(ranked, arms, target, links, floor)
    by_name = {arm.name: arm for arm in arms}
    for arm, variant in zip(arms, study.variants, strict=True):
        compared = variant.vs_baseline
        if compared and compared.verdict is Verdict.DID_NOT_ACT:
            continue
        if arm is best:
            study.cheapest = arm.name
        if compared and variant.energy_to_target_j:
            saving = targets.lead(arm, by_name[compared.reference], target, links)
            variant.cheaper_to_target = targets.is_clear(saving, len(arms) - 1, floor)


def _title(cohort: Cohort, conditions: dict[str, str]) -> str:
    records = [arm.record for arm in cohort.arms if arm.record]

    def each(values: list[Any]) -> str:
        return conclusion.listed(list(dict.fromkeys(map(str, values))))

    models, data = each([r.model_name for r in records]), each([r.dataset_name for r in records])
    if any(record.config.get("data", {}).get("train_limit") for record in records):
        images = each([f"{record.data.get('train_images', 0):,}" for record in records])
        data = f"{images} training images of {data}"
    title = f"{'Recipes for ' if cohort.arms[0].group == RECIPES else ''}{models} on {data}"
    if models == data == UNSTATED:
        title = "Rows of CodeCarbon" if cohort.first.imported else "Commands"
    if cohort.conditions["budget"]:
        title += f", {conditions['budget']}"
    return f"{title} ({each([hardware_name(record.hardware) for record in records])})"


def analyse(
    cohort: Cohort,
    target: float | None = None,
    baseline: str | None = None,
    margin: float = DEFAULT_MARGIN,
) -> Study:
    arms, record = cohort.arms, cohort.first
    scored_by = quality.of(arms)
    variants = [_describe(arm, scored_by) for arm in arms]
    conditions = {topic: wording.describe(topic, own) for topic, own in cohort.conditions.items()}
    noise = pairing.Noise(arms)
    twins = noise.twins_in_turns if noise.twins_in_turns.names else noise.twins_apart
    study = Study(
        _title(cohort, conditions),
        conditions,
        variants,
        record.energy.estimated,
        twins.gap,
        twins.names,
        quality=scored_by.name,
        paired=not record.imported,
    )
    study.measured_parts = record.energy.measured_parts
    for arm, variant in zip(arms, variants, strict=True) if study.measured_parts else ():
        variant.measured_energy_j = _spread(arm, pairing.judged_energy)
        variant.estimated_energy_j = _spread(arm, _estimated_energy)
    baselines = references.baselines(arms, baseline)
    compared = _compare_all(cohort, study, baselines, noise)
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
        _rank(study, arms, study.target_accuracy, noise.links, margin)
    study.notes += caveats.of(study, arms, noise) + caveats.of_turns(arms, compared, noise)
    study.effects = effects.of_grid(arms, baselines[0], scored_by) if baselines else []
    study.conclusion, study.by = conclusion.of(study), list(cohort.by)
    study.conclusion += conclusion.missing_quality(study, arms)
    study.methods = methods.of(arms, study, margin)
    return study


def analyse_all(
    cohorts: list[Cohort],
    target: float | None = None,
    baseline: str | None = None,
    margin: float = DEFAULT_MARGIN,
) -> list[Study]:
    studies = [analyse(cohort, target, baseline, margin) for cohort in cohorts]
    for number, (study, cohort) in enumerate(zip(studies, cohorts, strict=True), 1):
        if len(studies) > 1:
            study.title = f"Set {number}: {study.title}"
        if differences := wording.contrast(cohort.conditions, cohorts[0].conditions):
            sources = (c.conditions["energy source"] or {} for c in (cohort, cohorts[0]))
            note = f"Not compared with set 1, which differs in {differences}."
            if keys := wording.keys_to_compare(cohort.conditions, cohorts[0].conditions):
                note += f" To compare them, add {' '.join(f'--by {key}' for key in keys)}."
            if "source_hash" in differences:
                note += " If your edits changed nothing that matters, add --same-code."
            if len({source.get("watts") for source in sources} - {None}) > 1:
                note += " On one machine, repeat=true runs the older ones at today's watts."
            study.notes.insert(0, note)
    return studies
