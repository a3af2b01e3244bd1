"""The planned looks of a study that runs until it is decided, and its comparisons at them.

Each look has a fixed share of the 5%. So all of a comparison's intervals hold together, and it
does not matter at which look a study stops, why it does, or whether it goes on later.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from e2am.analysis import comparison, pairing
from e2am.analysis.arms import Arm
from e2am.analysis.comparison import Comparison, Reason, Verdict
from e2am.analysis.noise import Noise
from e2am.analysis.pairing import Seed
from e2am.analysis.quality import Quality
from e2am.results.record import Look

# The same whatever limit a command sets, so that raising the limit spends nothing twice.
_ALPHAS = {3: 0.01, 5: 0.01, 8: 0.01, 12: 0.0075, 20: 0.005, 30: 0.0035, 50: 0.0025, 100: 0.0015}
LOOKS = [Look(seeds=seeds, alpha=alpha) for seeds, alpha in _ALPHAS.items()]

# Whether a comparison, as it stood at one look, answers what the study asks.
Question = Callable[[Comparison], bool]
_CHANGES = (Verdict.SAVES, Verdict.LESS_ACCURATE, Verdict.COSTS)


def has_verdict(pair: Comparison) -> bool:
    return pair.verdict in (*_CHANGES, Verdict.NO_DIFFERENCE)


def stored_plan(arm: Arm) -> list[Look]:
    return next((record.looks for record in arm.records if record.looks), [])


def _with_seeds(arm: Arm, seeds: Iterable[Seed]) -> Arm:
    kept = set(seeds)
    return replace(
        arm,
        runs=[run for run in arm.runs if run.record.seed in kept],
        controls=[run for run in arm.controls if run.record.seed in kept],
        blocks={seed: blocks for seed, blocks in arm.blocks.items() if seed in kept},
    )


def _first_starts(arm: Arm) -> dict[Seed, float]:
    latest_first = sorted(arm.runs, key=pairing.start_sec, reverse=True)
    return {run.record.seed: pairing.start_sec(run) for run in latest_first}


def _common_seeds(arm: Arm, reference: Arm) -> list[Seed]:
    """By when both had them, so that a later seed never displaces one that was looked at."""
    ours, theirs = _first_starts(arm), _first_starts(reference)
    return sorted(ours.keys() & theirs.keys(), key=lambda s: (max(ours[s], theirs[s]), s or 0))


def _noise_at(look: Look, pairs: Sequence[tuple[Arm, Arm]], common: list[list[Seed]]) -> Noise:
    """From the runs that there were by then, so that later ones change no verdict."""
    used: dict[Arm, set[Seed]] = defaultdict(set)
    for (arm, reference), seeds in zip(pairs, common, strict=True):
        for side in (reference, arm):
            used[side].update(seeds[: look.seeds])
    return Noise([_with_seeds(arm, seeds) for arm, seeds in used.items()], look.alpha)


def compare_at_looks(
    pairs: Sequence[tuple[Arm, Arm]], quality: Quality, margin: float, question: Question
) -> dict[int, Comparison]:
    """By their place in `pairs`, those with a plan: each at the last look that answered it.

    One that is still open stands as at its last look. Seeds beyond that wait for the next.
    """
    planned = {n: plan for n, (arm, _) in enumerate(pairs) if (plan := stored_plan(arm))}
    if not planned:
        return {}
    plan, common = next(iter(planned.values())), [_common_seeds(*pair) for pair in pairs]
    standing: dict[int, Comparison] = {}
    changed: set[int] = set()
    for look in plan:
        due = [n for n in planned if len(common[n]) >= look.seeds or look is plan[0]]
        if not due:
            break
        noise, found = _noise_at(look, pairs, common), {}
        for n in due:
            arm, reference = (_with_seeds(side, common[n][: look.seeds]) for side in pairs[n])
            found[n] = pair = comparison.compare(arm, reference, noise, quality)
            pair.alpha = look.alpha
            if pair.seeds < look.seeds and not pair.reason:
                pair.reason, pair.more_seeds = Reason.BEFORE_FIRST_LOOK, look.seeds - pair.seeds
        # As in Holm's correction, only a change that was found passes its share on.
        family = comparison.Family(len(pairs), absent=len(pairs) - len(changed.union(due)))
        kind = pairs[due[0]][0].kind
        comparison.judge(list(found.values()), noise, margin, quality, kind, family)
        changed.update(n for n, pair in found.items() if pair.verdict in _CHANGES)
        for n, pair in found.items():
            if n not in standing or question(pair) or not question(standing[n]):
                standing[n] = pair
    return standing
