"""A study's answer, in a few plain sentences: what saves, what costs, and what is still open."""

from e2am.analysis import attribution
from e2am.analysis.arms import RECIPES
from e2am.analysis.attribution import Finding
from e2am.analysis.comparison import Comparison, Verdict
from e2am.analysis.findings import Study
from e2am.analysis.quality import Quality
from e2am.analysis.stats import Effect
from e2am.report import labels, phases, wording
from e2am.report.wording import effect_name, judged_energy, listed
from e2am.results.record import Kind

MAX_SENTENCES = 5
_SAVING = (Verdict.SAVES, Verdict.LESS_ACCURATE)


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
        return f"; {quality.name} is not settled"
    if effect.excludes_zero:
        return f", and {_clear_change(quality, effect)}"
    if effect.low == effect.high:
        return f", at the same {quality.name}"
    if quality.is_unchanged(effect, compared.reference_quality or 0):
        return f", with {quality.name} within {'1%' if quality.lower_is_better else 'a point'}"
    interval = f"{100 * effect.low:+.1f} to {100 * effect.high:+.1f} points"
    if quality.lower_is_better:
        interval = f"{effect.low:+.3g} to {effect.high:+.3g}"
    return f"; {quality.name} is not settled ({interval})"


def _is_named_by_technique(study: Study, finding: Finding) -> bool:
    return bool(finding.technique) and finding.variant.name not in study.labelled_by_user


def _subject(study: Study, finding: Finding) -> str:
    if finding.technique and _is_named_by_technique(study, finding):
        return labels.technique(finding.technique)
    return finding.variant.label


def _size(finding: Finding) -> float:
    return abs(finding.comparison.energy.change) if finding.comparison.energy else 0


def _in_full(study: Study, finding: Finding, subject: str | None = None) -> str:
    """A sentence without its full stop."""
    pair, energy = finding.comparison, judged_energy(study)
    assert pair.energy
    size, costs = f"{100 * _size(finding):,.1f}%", pair.energy.change > 0
    if subject or _is_named_by_technique(study, finding):
        claim = f"costs {size} more {energy}" if costs else f"saves {size} of the {energy}"
        claim += f" when added to {study.label(pair.reference)}" if finding.is_step else ""
    else:
        claim = f"uses {size} {'more' if costs else 'less'} {energy}"
        claim += f" than {study.label(pair.reference)}"
    low, high = sorted(abs(100 * (end or 0)) for end in (pair.energy.low, pair.energy.high))
    text = f"{subject or labels.capitalised(_subject(study, finding))} {claim}"
    text += f" (95% interval: {low:,.1f} to {high:,.1f}%){_score(study.quality, pair)}"
    return (
        f"{text}; it also differs in {listed(pair.confounded_by)}" if pair.confounded_by else text
    )


def _in_brief(study: Study, finding: Finding) -> str:
    pair = finding.comparison
    remarks = [f"{100 * _size(finding):,.1f}%"]
    if pair.quality and study.quality.is_worse(pair.quality):
        remarks.append(f"and {_clear_change(study.quality, pair.quality)}")
    remarks += ["confounded"] if pair.confounded_by else []
    return f"{_subject(study, finding)} ({', '.join(remarks)})"


def _changes(study: Study, found: list[Finding], verb: str, room: int) -> list[str]:
    """At most `room` sentences, the largest change first. The last names those that are left."""
    found = sorted(found, key=_size, reverse=True)
    texts = [_in_full(study, finding) for finding in found[:room]]
    if rest := [_in_brief(study, finding) for finding in found[room:]]:
        texts[-1] += f"; {listed(rest)} also {verb}"
    return [f"{text}." for text in texts]


def _unchanged(study: Study, found: list[Finding]) -> list[str]:
    names = [_subject(study, f) for f in found if f.comparison.verdict is Verdict.NO_DIFFERENCE]
    text = f"Energy stays the same, within {100 * study.margin:g}%, with {listed(names)}."
    return [text] if names else []


def _still_open(study: Study, found: list[Finding]) -> list[str]:
    def named(verdict: Verdict) -> str:
        judged = [f for f in found if f.comparison.verdict is verdict and not f.variant.diverged]
        return listed([_subject(study, finding) for finding in judged])

    parts = {
        "these runs cannot tell whether energy changes with {}": named(Verdict.CANNOT_TELL),
        "{} did not act": named(Verdict.DID_NOT_ACT),
        "runs of {} diverged": listed([v.label for v in study.variants if v.diverged]),
    }
    texts = [pattern.format(names) for pattern, names in parts.items() if names]
    return [f"Still open: {'; '.join(texts)}."] if texts else []


def _verdicts(study: Study, found: list[Finding]) -> list[str]:
    savers = [finding for finding in found if finding.comparison.verdict in _SAVING]
    costly = [finding for finding in found if finding.comparison.verdict is Verdict.COSTS]
    best = []
    combinations = attribution.saving_combinations(study)
    if combinations and any(finding.technique for finding in found):
        savers = [finding for finding in savers if finding not in combinations]
        label = combinations[0].variant.label
        subject = f"The cheapest combination, {label}," if combinations[1:] else label
        best = [f"{_in_full(study, combinations[0], subject)}."]
    rest = _unchanged(study, found) + _still_open(study, found)
    # Many large savings must not crowd out the only cost, nor the reverse.
    room = MAX_SENTENCES - len(best) - len(rest)
    saving = _changes(study, savers, "saved", room - bool(costly))
    return saving + best + _changes(study, costly, "cost more", room - len(saving)) + rest


def _quality_changes(study: Study, found: list[Finding]) -> list[str]:
    """Of those that neither save nor cost, such as recipes."""
    pairs = [
        (f, f.comparison) for f in found if f.comparison.verdict not in (*_SAVING, Verdict.COSTS)
    ]
    return [
        f"{labels.capitalised(_subject(study, finding))} "
        f"{_clear_change(study.quality, pair.quality)} than {study.label(pair.reference)}."
        for finding, pair in pairs
        if pair.quality and pair.quality.excludes_zero
    ][:MAX_SENTENCES]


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


def _alone(study: Study) -> str:
    (variant,) = study.variants
    score, energy = variant.figures[study.quality.total], variant.figures["total_energy_j"]
    scores = f" for {score.mean:.1%} accuracy" if score else ""
    if score and study.quality.lower_is_better:
        scores = f" for a {study.quality.name} of {score.mean:.4g}"
    cost = wording.joules(study)(energy.mean if energy else None)
    return f"The only variant, {variant.label}, took {cost}{scores}."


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
    if len(study.variants) == 1:
        return [_alone(study), *phases.work_sentences(study), *_missing_quality(study)], []
    found = attribution.findings(study)
    texts, later = _verdicts(study, found), _target(study)
    if study.target_was_given or study.arms[0].group == RECIPES or not texts:
        texts, later = texts + later, []
    texts += _missing_quality(study) + phases.work_sentences(study)
    texts += _quality_changes(study, found) + _interactions(study)
    return texts[:MAX_SENTENCES], texts[MAX_SENTENCES:] + later
