"""A study's answer, in plain sentences."""

from collections import defaultdict

from e2am.analysis.arms import Arm
from e2am.analysis.comparison import Comparison, Verdict
from e2am.analysis.findings import Study, Variant
from e2am.analysis.stats import Effect
from e2am.common import units

# The tables have the rest.
MAX_SENTENCES, MAX_NAMES = 6, 4
_ENERGY_ALONE = ", a verdict of energy alone"


def listed(names: list[str]) -> str:
    if len(names) > MAX_NAMES:
        names = [*names[: MAX_NAMES - 1], f"{len(names) - MAX_NAMES + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _size(effect: Effect, factor: float = 100) -> list[str]:
    ends = sorted(abs(factor * (end or 0)) for end in (effect.low, effect.high))
    return [f"{value:,.1f}" for value in (abs(factor * effect.change), *ends)]


def _is_clear(effect: Effect | None) -> bool:
    return bool(effect and (effect.low or 0) * (effect.high or 0) > 0)


def _score(study: Study, compared: Comparison) -> str:
    """It claims no more than the interval does."""
    effect, quality = compared.quality, study.scored_by
    if not effect:
        return _ENERGY_ALONE
    if effect.low is None or effect.high is None:
        return f"; its {quality.name} is not settled"
    if quality.lower_is_better and _is_clear(effect):
        direction = "higher" if effect.change > 0 else "lower"
        return f", and has a {quality.name} {abs(effect.change):.3g} {direction}"
    if _is_clear(effect):
        direction = "more" if effect.change > 0 else "less"
        return f", and is {_size(effect)[0]} points {direction} accurate"
    if effect.low == effect.high:
        return f", at the same {quality.name}"
    if quality.is_unchanged(effect, compared.reference_quality or 0):
        return f", with its {quality.name} within {'1%' if quality.lower_is_better else 'a point'}"
    interval = f"{100 * effect.low:+.1f} to {100 * effect.high:+.1f} points"
    if quality.lower_is_better:
        interval = f"{effect.low:+.3g} to {effect.high:+.3g}"
    return f"; its {quality.name} is not settled ({interval})"


def _change(study: Study, name: str, compared: Comparison) -> str:
    assert compared.energy
    size, low, high = _size(compared.energy)
    energy = study.judged.replace("Energy", "energy")
    direction = "more" if compared.energy.change > 0 else "less"
    text = f"{name} uses {size}% {direction} {energy} than {compared.reference}"
    text += f" (95% interval: {low} to {high}%){_score(study, compared)}."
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
    patterns = {
        Verdict.NO_DIFFERENCE: "Energy is the same as the baseline's, {reason}, for {names}.",
        Verdict.CANNOT_TELL: "These runs cannot tell whether energy changes for {names}.",
        Verdict.DID_NOT_ACT: "The techniques of {names} did not act, so nothing is known of them.",
    }
    for verdict, pattern in patterns.items():
        if entries := by_verdict[verdict]:
            reason = (entries[0][1].reason or "").partition(",")[0]
            sentences.append(pattern.format(names=listed([n for n, _ in entries]), reason=reason))
    others = [entry for kind in by_verdict if kind not in kinds for entry in by_verdict[kind]]
    for name, compared in [e for e in others if _is_clear(e[1].quality)][:MAX_SENTENCES]:
        change = _score(study, compared).removeprefix(", and ")
        sentences.append(f"{name} {change} than {compared.reference}.")
    return sentences


def _target(study: Study) -> list[str]:
    if not study.target_accuracy or len(study.variants) == 1:
        return []
    goal = f"{100 * study.target_accuracy:g}% validation accuracy"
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


def _alone(study: Study, variant: Variant) -> str:
    score, energy = variant.figures[study.scored_by.total], variant.figures["total_energy_j"]
    scores = f" for {score.mean:.1%} accuracy" if score else ""
    if score and study.scored_by.lower_is_better:
        scores = f" for a {study.quality} of {score.mean:.4g}"
    cost = units.joules(energy.mean if energy else None)
    return f"{variant.name} took {cost}{scores}. There is no other variant to compare it with."


def missing_quality(study: Study, arms: list[Arm]) -> list[str]:
    """Which commands gave no quality, and how to add one."""
    total = study.scored_by.total
    lacking = [
        arm
        for arm in arms
        if arm.is_command and any(getattr(r.record.totals, total) is None for r in arm.runs)
    ]
    if not lacking:
        return []
    with_quality = {variant.name for variant in study.variants if variant.figures[total]}
    names = [f"some runs of {a.name}" if a.name in with_quality else a.name for a in lacking]
    what = f"{study.quality} was read from {listed(names)}" if with_quality else "quality was read"
    alone = any(arm.name not in with_quality for arm in lacking) and len(arms) > 1
    text = f"No {what}{', so the comparison is of energy alone' if alone else ''}."
    commands = [run.record.command for arm in lacking for run in arm.runs]
    if any(command and command.quality for command in commands):
        return [f"{text} --quality matched no figure there: try it on a run's train.log."]
    return [
        f"{text} Add --quality REGEX to e2am compare, or print a line of JSON with an accuracy."
    ]


def of(study: Study) -> list[str]:
    if len(study.variants) == 1:
        return [_alone(study, study.variants[0])]
    diverged = [variant.name for variant in study.variants if variant.diverged]
    sentences = [f"Runs of {listed(diverged)} diverged."] if diverged else []
    sentences += _verdicts(study) + _target(study)
    if interactions := [effect for effect in study.effects if effect.is_interaction]:
        clear = [e.name for e in interactions if _is_clear(e.energy) or _is_clear(e.quality)]
        if clear:
            sentences.append(f"These settings seem to interact: {listed(clear)}.")
        elif any(effect.energy and effect.energy.p is not None for effect in interactions):
            sentences.append("No interaction between the settings can be told from noise.")
    return sentences
