"""The one loop behind `until_decided` and `--until-decided`: which runs each look needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice

from e2am.analysis.arms import Arm
from e2am.analysis.comparison import can_use_more_seeds
from e2am.analysis.findings import Study
from e2am.analysis.looks import LOOKS, Question, has_verdict

FEWEST_SEEDS, MOST_SEEDS = LOOKS[0].seeds, LOOKS[-1].seeds


@dataclass
class Round:
    # All that the next look needs. Runs that are finished are to be skipped.
    seeds: list[int]
    # The arms that go on. None stands for all.
    arms: list[Arm] | None


def look_sizes(limit: int) -> list[int]:
    return [look.seeds for look in LOOKS if look.seeds <= limit]


def rounds(
    limit: int,
    first_seeds: Sequence[int],
    analyse: Callable[[], list[Study]],
    question: Question = has_verdict,
) -> Iterator[Round]:
    """Run each round before asking for the next. They end when nothing is open, or at `limit`.

    `analyse` gives the studies of all runs so far, from `analyse_all` with the same `question`.
    Their records must hold `LOOKS`. A study that resumes goes through the rounds again from the
    first, and so needs no state of its own.

    `question` gets a comparison as it stood at one look, and says whether that is an answer.
    The comparison's intervals of energy and time have that look's level, `alpha`, so a question
    that rests on them keeps the 5% for each comparison: `lambda pair: pair.energy.high < 0.05`,
    say. It is also asked where there is no `energy`, or no interval, or a `reason` against a
    verdict. More seeds go only to comparisons that `can_use_more_seeds`.
    """
    known = list(first_seeds)
    seeds = known + list(islice(count(max(known) + 1), MOST_SEEDS))
    arms = None
    for size in look_sizes(limit):
        yield Round(seeds[:size], arms)
        arms = [arm for study in analyse() for arm in _open_arms(study, size, question)]
        if not arms:
            return


def _open_arms(study: Study, seeds: int, question: Question) -> list[Arm]:
    """Both sides of each open comparison, and their baselines."""
    names = {
        name
        for variant in study.variants
        for pair in filter(None, (variant.vs_baseline, variant.vs_previous))
        # One with fewer seeds had a run that failed.
        if pair.seeds >= seeds and not question(pair) and can_use_more_seeds(pair)
        for name in (variant.name, pair.reference)
    }
    names |= {v.vs_baseline.reference for v in study.variants if v.name in names and v.vs_baseline}
    return [arm for arm in study.arms if arm.name in names]
