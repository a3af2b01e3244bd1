"""The planned looks of a study that runs until it is decided, and its comparisons at them.

Each look has a fixed share of the 5%. So all of a comparison's intervals hold together, and it
does not matter at which look a study stops, why it does, or whether it goes on later.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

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


def _arms_at(
    look: Look, pairs: Sequence[tuple[Arm, Arm]], common: list[list[Seed]]
) -> dict[Arm, Arm]:
    """Each with the runs that it had by then, so that later ones change no verdict."""
    used: dict[Arm, set[Seed]] = defaultdict(set)
    for (arm, reference), seeds in zip(pairs, common, strict=True):
        for side in (reference, arm):
            used[side].update(seeds[: look.seeds])
    return {arm: replace(_with_seeds(arm, seeds), blocks={}) for arm, seeds in used.items()}


@dataclass
class Standings:
    """Comparisons by their place in `pairs`, each at the last look that answered it.

    One that is still open stands as at its last look. Seeds beyond that wait for the next.
    """

    pairs: Sequence[tuple[Arm, Arm]]
    quality: Quality
    margin: float
    question: Question
    found: dict[int, Comparison] = field(default_factory=dict)
    # Those that have shown a change. As in Holm's correction, they pass their share on.
    _changed: set[int] = field(default_factory=set)

    def take(self, look: Look) -> bool:
        """Looks are taken in order. False if no comparison with a plan has this one's seeds."""
        pairs, common = self.pairs, [_common_seeds(*pair) for pair in self.pairs]
        due = [
            n
            for n, (arm, _) in enumerate(pairs)
            if stored_plan(arm) and (len(common[n]) >= look.seeds or n not in self.found)
        ]
        if not due:
            return False
        arms = _arms_at(look, pairs, common)
        noise, now = Noise(list(arms.values()), look.alpha), {}
        for n in due:
            arm, reference = (_with_seeds(arms[side], common[n][: look.seeds]) for side in pairs[n])
            now[n] = pair = comparison.compare(arm, reference, noise, self.quality)
            pair.alpha = look.alpha
            if pair.seeds < look.seeds and not pair.reason:
                pair.reason, pair.more_seeds = Reason.BEFORE_FIRST_LOOK, look.seeds - pair.seeds
        family = comparison.Family(len(pairs), absent=len(pairs) - len(self._changed.union(due)))
        kind = pairs[due[0]][0].kind
        comparison.judge(list(now.values()), noise, self.margin, self.quality, kind, family)
        self._changed.update(n for n, pair in now.items() if pair.verdict in _CHANGES)
        for n, pair in now.items():
            if n not in self.found or self.question(pair) or not self.question(self.found[n]):
                self.found[n] = pair
        return True


def compare_at_looks(
    pairs: Sequence[tuple[Arm, Arm]], quality: Quality, margin: float, question: Question
) -> dict[int, Comparison]:
    """By their place in `pairs`, those that have a stored plan."""
    standings = Standings(pairs, quality, margin, question)
    for look in next(filter(None, (stored_plan(arm) for arm, _ in pairs)), []):
        if not standings.take(look):
            break
    return standings.found
