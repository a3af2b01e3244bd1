"""Sentences on what saves, what costs and what is still open, which claim no more than is shown."""

from e2am.analysis import attribution
from e2am.analysis.attribution import CHANGES, Finding
from e2am.analysis.comparison import Comparison, Verdict
from e2am.analysis.findings import Study
from e2am.analysis.quality import Quality
from e2am.analysis.stats import Effect
from e2am.report import labels
from e2am.report.wording import judged_energy, listed

_SAVING = (Verdict.SAVES, Verdict.LESS_ACCURATE)
# Enough for every technique of the published ablation.
_MAX_NAMES = 7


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


def _starting_point(study: Study, finding: Finding) -> str | None:
    """Its reference, unless that is a baseline with no technique, which goes without saying."""
    name = finding.comparison.reference
    has_techniques = any(arm.techniques for arm in study.arms if arm.name == name)
    return study.label(name) if has_techniques else None


def _in_full(study: Study, finding: Finding, subject: str | None = None) -> str:
    """A sentence without its full stop."""
    pair, energy = finding.comparison, judged_energy(study)
    assert pair.energy
    size, costs = f"{100 * _size(finding):,.1f}%", pair.energy.change > 0
    start = _starting_point(study, finding)
    if _is_named_by_technique(study, finding) or (subject and not start):
        claim = f"costs {size} more {energy}" if costs else f"saves {size} of the {energy}"
        claim += f" when added to {start}" if start else ""
    else:
        claim = f"uses {size} {'more' if costs else 'less'} {energy}"
        claim += f" than {study.label(pair.reference)}"
    low, high = sorted(abs(100 * (end or 0)) for end in (pair.energy.low, pair.energy.high))
    text = f"{subject or labels.capitalised(_subject(study, finding))} {claim}"
    text += f" (95% interval: {low:,.1f} to {high:,.1f}%){_score(study.quality, pair)}"
    if inactive := finding.variant.inactive_techniques:
        text += f"; its {listed([labels.technique(name) for name in sorted(inactive)])} did not act"
    others = listed(pair.confounded_by)
    return f"{text}; it also differs in {others}" if others else text


def _in_brief(study: Study, finding: Finding) -> str:
    """Its name, with what a reader must not miss."""
    pair, remarks = finding.comparison, []
    if pair.verdict in CHANGES:
        start = finding.technique and _starting_point(study, finding)
        remarks.append(
            f"{100 * _size(finding):,.1f}%" + (f" when added to {start}" if start else "")
        )
    if pair.quality and study.quality.is_worse(pair.quality):
        remarks.append(f"which {_clear_change(study.quality, pair.quality)}")
    remarks += [f"confounded with {listed(pair.confounded_by)}"] if pair.confounded_by else []
    return _subject(study, finding) + (f" ({', '.join(remarks)})" if remarks else "")


def _named(study: Study, found: list[Finding]) -> str:
    """Any that lose quality come first, so that a long list never cuts them off."""
    found = sorted(
        found, key=lambda finding: not study.quality.is_worse(finding.comparison.quality)
    )
    return listed([_in_brief(study, finding) for finding in found], _MAX_NAMES)


def _changes(study: Study, found: list[Finding], verb: str, room: int) -> list[str]:
    """At most `room` sentences, the largest change first. The last names those that are left."""
    found = sorted(found, key=_size, reverse=True)
    texts = [_in_full(study, finding) for finding in found[:room]]
    if found[room:]:
        texts[-1] += f"; {_named(study, found[room:])} also {verb}"
    return [f"{text}." for text in texts]


def _with_verdict(found: list[Finding], *verdicts: Verdict) -> list[Finding]:
    return [f for f in found if f.comparison.verdict in verdicts and not f.variant.diverged]


def _unchanged(study: Study, found: list[Finding]) -> list[str]:
    names = _named(study, _with_verdict(found, Verdict.NO_DIFFERENCE))
    return (
        [f"Energy stays the same, within {100 * study.margin:g}%, with {names}."] if names else []
    )


def _still_open(study: Study, found: list[Finding]) -> list[str]:
    undecided = _named(study, _with_verdict(found, Verdict.CANNOT_TELL))
    parts = {
        "these runs cannot tell whether energy changes with {}": undecided,
        "{} did not act": _named(study, _with_verdict(found, Verdict.DID_NOT_ACT)),
        "runs of {} diverged": listed([v.label for v in study.variants if v.diverged]),
    }
    texts = [pattern.format(names) for pattern, names in parts.items() if names]
    return [f"Still open: {'; '.join(texts)}."] if texts else []


def on_energy(study: Study, found: list[Finding], room: int) -> list[str]:
    """At most `room` sentences, which is four or more."""
    savers, costly = _with_verdict(found, *_SAVING), _with_verdict(found, Verdict.COSTS)
    rest = _unchanged(study, found) + _still_open(study, found)
    room -= len(rest)
    together, combinations = [], attribution.saving_combinations(study)
    by_technique = any(finding.technique for finding in found)
    if combinations and by_technique and room > bool(savers) + bool(costly):
        savers = [finding for finding in savers if finding not in combinations]
        label = combinations[0].variant.label
        subject = f"The best combination, {label}," if combinations[1:] else label
        together = [f"{_in_full(study, combinations[0], subject)}."]
    # Many large savings must not crowd out the only cost, nor the reverse.
    saving = _changes(study, savers, "saved", room - len(together) - bool(costly)) + together
    return saving + _changes(study, costly, "cost more", room - len(saving)) + rest


def on_quality(study: Study, found: list[Finding]) -> list[str]:
    """The clear changes that `on_energy` does not give, the largest first."""
    changes = [
        (finding, pair, pair.quality)
        for finding in found
        if (pair := finding.comparison).quality and pair.quality.excludes_zero
        if pair.verdict is Verdict.SEE_TARGET
        or not (pair.verdict in CHANGES or study.quality.is_worse(pair.quality))
    ]
    return [
        f"{labels.capitalised(_subject(study, finding))} "
        f"{_clear_change(study.quality, effect)} than {study.label(pair.reference)}."
        for finding, pair, effect in sorted(changes, key=lambda entry: -abs(entry[2].change))
    ]
