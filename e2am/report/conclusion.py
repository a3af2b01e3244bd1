"""A study's answer, in a few plain sentences: what saves, what costs, and what is still open."""

from e2am.analysis import attribution
from e2am.analysis.arms import RECIPES
from e2am.analysis.findings import Study, VariantResult
from e2am.analysis.stats import Effect
from e2am.report import claims, labels, phases, wording
from e2am.report.wording import effect_name, listed
from e2am.results.record import Kind

MAX_SENTENCES = 5
# Of the findings that follow it in the notes. The tables have the rest.
MAX_FURTHER = 8


def _is_clear(effect: Effect | None) -> bool:
    return bool(effect and effect.excludes_zero)


def _target(study: Study) -> list[str]:
    if study.chance_target:
        goal = f"{100 * study.chance_target:g}% validation accuracy"
        return [f"No energy to a target is given, since guessing could reach {goal}."]
    if not study.target:
        return []
    goal = f"{100 * study.target:g}% validation accuracy"
    if study.quality.lower_is_better:
        goal = f"a validation {study.quality.name} of {study.target:g}"
    there = {
        v.name: wording.joules(study)(e.mean) for v in study.variants if (e := v.energy_to_target_j)
    }
    if not there:
        return [f"No variant has an energy reading at {goal} in all of its runs."]
    if not study.cheapest:
        cheaper = [f"{v.label} ({there[v.name]})" for v in study.variants if v.cheaper_to_target]
        beaten = f"; clearly cheaper than the baseline: {listed(cheaper)}" if cheaper else ""
        return [f"No variant is clearly the cheapest way to {goal}{beaten}."]
    claim = (
        "is the cheapest way to" if len(there) > 1 else "is the only variant whose runs all reach"
    )
    cheapest = labels.capitalised(study.label(study.cheapest))
    return [f"{cheapest} {claim} {goal}, for {there[study.cheapest]}."]


def _result(study: Study, variant: VariantResult) -> str:
    score = variant.figures[study.quality.total]
    energy = variant.judged_energy_j or variant.figures["total_energy_j"]
    scores = f" for {score.mean:.1%} accuracy" if score else ""
    if score and study.quality.lower_is_better:
        scores = f" for a {study.quality.name} of {score.mean:.4g}"
    cost = wording.joules(study)(energy.mean if energy else None)
    return f"{labels.as_subject(variant.label)} took {cost}{scores}"


def _without_baseline(study: Study) -> list[str]:
    results = listed([_result(study, variant) for variant in study.variants if variant.runs])
    lacking = "baseline" if study.variants[1:] else "other variant"
    return [f"There is no {lacking} to compare with: {results}."] if results else []


def _missing_quality(study: Study) -> list[str]:
    """Which commands gave no quality, and how to add one."""
    total, commands = study.quality.total, [a for a in study.arms if a.kind is Kind.COMMAND]
    lacking = [a for a in commands if any(getattr(r.totals, total) is None for r in a.records)]
    if not lacking:
        return []
    with_quality = {variant.name for variant in study.variants if variant.figures[total]}
    names = [
        ("some runs of " if a.name in with_quality else "") + study.label(a.name) for a in lacking
    ]
    what = f"{study.quality.name} was read from {listed(names)}"
    text = f"No {what}" if with_quality else "No quality was read"
    alone = any(arm.name not in with_quality for arm in lacking) and len(study.arms) > 1
    text += ", so the comparison is of energy alone" if alone else ""
    if any(r.command and r.command.quality for arm in lacking for r in arm.records):
        return [f"{text}: --quality matched no figure, so try it on a run's train.log."]
    return [
        f"{text}: add --quality REGEX to e2am compare, or print a line of JSON with an accuracy."
    ]


def _interactions(study: Study) -> list[str]:
    effects = [effect for effect in study.effects if effect.is_interaction]
    if clear := [effect_name(e) for e in effects if _is_clear(e.energy) or _is_clear(e.quality)]:
        return [f"These settings seem to interact: {listed(clear)}."]
    is_tested = any(effect.energy and effect.energy.p is not None for effect in effects)
    return ["No interaction between the settings can be told from noise."] if is_tested else []


def sentences(study: Study) -> tuple[list[str], list[str]]:
    """The answer, and further findings, which go with the notes."""
    found = attribution.findings(study)
    target = _target(study) if len(study.variants) > 1 else []
    later = [] if study.target_was_given or study.arms[0].group == RECIPES else target
    target = [] if later else target
    texts = [] if found else _without_baseline(study)
    texts += claims.on_energy(study, found, MAX_SENTENCES - len(target)) + target
    texts += _missing_quality(study) + phases.work_sentences(study)
    texts += claims.on_quality(study, found) + _interactions(study)
    return texts[:MAX_SENTENCES], texts[MAX_SENTENCES:][:MAX_FURTHER] + later
