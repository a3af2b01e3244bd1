"""A study's answer, in plain sentences."""

from collections import defaultdict

from e2am.analysis.comparison import Comparison, Verdict
from e2am.analysis.findings import Study
from e2am.analysis.quality import Quality
from e2am.analysis.stats import Effect
from e2am.common import units
from e2am.report import phases
from e2am.report.wording import effect_name, judged_energy, listed
from e2am.results.record import Kind

# The tables have the rest.
MAX_SENTENCES = 6


def _is_clear(effect: Effect | None) -> bool:
    return bool(effect and effect.excludes_zero)


def _clear_change(quality: Quality, effect: Effect) -> str:
    size, rose = abs(effect.change), effect.change > 0
    if quality.lower_is_better:
        return f"has a {quality.name} {size:.3g} {'higher' if rose else 'lower'}"
    return f"is {100 * size:,.1f} points {'more' if rose else 'less'} accurate"


def _score(quality: Quality, compared: Comparison) -> str:
    """It claims no more than the interval does."""
    if not (effect := compared.quality):
        return ", a verdict of energy alone"
    if effect.low is None or effect.high is None:
        return f"; its {quality.name} is not settled"
    if effect.excludes_zero:
        return f", and {_clear_change(quality, effect)}"
    if effect.low == effect.high:
        return f", at the same {quality.name}"
    if quality.is_unchanged(effect, compared.reference_quality or 0):
        return f", with its {quality.name} within {'1%' if quality.lower_is_better else 'a point'}"
    interval = f"{100 * effect.low:+.1f} to {100 * effect.high:+.1f} points"
    if quality.lower_is_better:
        interval = f"{effect.low:+.3g} to {effect.high:+.3g}"
    return f"; its {quality.name} is not settled ({interval})"


def _change(study: Study, name: str, compared: Comparison) -> str:
    energy = compared.energy
    assert energy
    low, high = sorted(abs(100 * (end or 0)) for end in (energy.low, energy.high))
    amount = f"{abs(100 * energy.change):,.1f}% {'more' if energy.change > 0 else 'less'}"
    text = f"{name} uses {amount} {judged_energy(study)} than {compared.reference}"
    text += f" (95% interval: {low:,.1f} to {high:,.1f}%){_score(study.quality, compared)}."
    if compared.confounded_by:
        text += f" It also differs in {listed(compared.confounded_by)}."
    return text


def _verdicts(study: Study) -> list[str]:
    by_verdict: dict[Verdict, list[tuple[str, Comparison]]] = defaultdict(list)
    for variant in study.variants:
        if compared := variant.vs_baseline:
            by_verdict[compared.verdict].append((variant.name, compared))
    kinds = (Verdict.SAVES, Verdict.LESS_ACCURATE, Verdict.COSTS)
    clear = [entry for kind in kinds for entry in by_verdict[kind]]
    clear.sort(key=lambda entry: -abs(entry[1].energy.change) if entry[1].energy else 0)
    savers = [name for name, compared in clear if compared.verdict is not Verdict.COSTS]
    costly = [name for name, compared in clear if compared.verdict is Verdict.COSTS]
    # Many large savings must not crowd out the only cost, nor the reverse.
    leaders = savers[:1] + costly[:1]
    followers = [name for name, _ in clear if name not in leaders]
    in_full = (leaders + followers)[:MAX_SENTENCES]
    sentences = [_change(study, name, compared) for name, compared in clear if name in in_full]
    for verb, names in (("saved", savers), ("cost more", costly)):
        rest = [name for name in names if name not in in_full]
        sentences += [f"{listed(rest)} also {verb}."] if rest else []
    within = f"within {100 * study.margin:g}%"
    patterns = {
        Verdict.NO_DIFFERENCE: "Energy is the same as the baseline's, {within}, for {names}.",
        Verdict.CANNOT_TELL: "These runs cannot tell whether energy changes for {names}.",
        Verdict.DID_NOT_ACT: "The techniques of {names} did not act, so nothing is known of them.",
    }
    for verdict, pattern in patterns.items():
        if entries := by_verdict[verdict]:
            sentences.append(pattern.format(names=listed([n for n, _ in entries]), within=within))
    others = [entry for kind in by_verdict if kind not in kinds for entry in by_verdict[kind]]
    changed = [
        f"{name} {_clear_change(study.quality, pair.quality)} than {pair.reference}."
        for name, pair in others
        if pair.quality and pair.quality.excludes_zero
    ]
    return sentences + changed[:MAX_SENTENCES]


def _target(study: Study) -> list[str]:
    if not study.target:
        return []
    goal = f"{100 * study.target:g}% validation accuracy"
    if study.quality.lower_is_better:
        goal = f"a validation {study.quality.name} of {study.target:g}"
    there = {v.name: v.energy_to_target_j.mean for v in study.variants if v.energy_to_target_j}
    if not there:
        return [f"No variant has an energy reading at {goal} in all of its runs."]
    if not study.cheapest:
        cheaper = [
            f"{v.name} ({units.joules(there[v.name])})"
            for v in study.variants
            if v.cheaper_to_target
        ]
        beaten = f"Clearly cheaper than the baseline on the way to {goal}: {listed(cheaper)}."
        undecided = f"No variant is clearly the cheapest way to {goal}."
        return [beaten, undecided] if cheaper else [undecided]
    claim = (
        "is the cheapest way to" if len(there) > 1 else "is the only variant whose runs all reach"
    )
    return [f"{study.cheapest} {claim} {goal}, for {units.joules(there[study.cheapest])}."]


def _alone(study: Study) -> str:
    (variant,) = study.variants
    score, energy = variant.figures[study.quality.total], variant.figures["total_energy_j"]
    scores = f" for {score.mean:.1%} accuracy" if score else ""
    if score and study.quality.lower_is_better:
        scores = f" for a {study.quality.name} of {score.mean:.4g}"
    cost = units.joules(energy.mean if energy else None)
    return f"{variant.name} took {cost}{scores}. There is no other variant to compare it with."


def _missing_quality(study: Study) -> list[str]:
    """Which commands gave no quality, and how to add one."""
    total, commands = study.quality.total, [a for a in study.arms if a.kind is Kind.COMMAND]
    lacking = [a for a in commands if any(getattr(r.totals, total) is None for r in a.records)]
    if not lacking:
        return []
    with_quality = {variant.name for variant in study.variants if variant.figures[total]}
    names = [f"some runs of {a.name}" if a.name in with_quality else a.name for a in lacking]
    what = f"{study.quality.name} was read from {listed(names)}"
    text = f"No {what}" if with_quality else "No quality was read"
    alone = any(arm.name not in with_quality for arm in lacking) and len(study.arms) > 1
    text += ", so the comparison is of energy alone." if alone else "."
    if any(r.command and r.command.quality for arm in lacking for r in arm.records):
        return [f"{text} --quality matched no figure there: try it on a run's train.log."]
    return [
        f"{text} Add --quality REGEX to e2am compare, or print a line of JSON with an accuracy."
    ]


def _interactions(study: Study) -> list[str]:
    effects = [effect for effect in study.effects if effect.is_interaction]
    if clear := [effect_name(e) for e in effects if _is_clear(e.energy) or _is_clear(e.quality)]:
        return [f"These settings seem to interact: {listed(clear)}."]
    is_tested = any(effect.energy and effect.energy.p is not None for effect in effects)
    return ["No interaction between the settings can be told from noise."] if is_tested else []


def sentences(study: Study) -> list[str]:
    if len(study.variants) == 1:
        return [_alone(study), *phases.work_sentences(study), *_missing_quality(study)]
    diverged = [variant.name for variant in study.variants if variant.diverged]
    opening = [f"Runs of {listed(diverged)} diverged."] if diverged else []
    answer = _verdicts(study) + phases.work_sentences(study) + _target(study) + _interactions(study)
    return opening + answer + _missing_quality(study)
