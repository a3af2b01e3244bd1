"""What a study's runs are scored by: accuracy, or a perplexity or loss, where lower is better."""

from collections.abc import Sequence
from dataclasses import dataclass

from e2am.analysis.arms import Arm
from e2am.analysis.pairing import by_seed, total
from e2am.analysis.stats import Effect

# A mean change for the worse beyond this is remarked on, even where the seeds cannot confirm it:
# a point of accuracy, or this share of a loss.
NOTABLE = 0.01


@dataclass(frozen=True)
class Quality:
    name: str
    # Its names among a record's totals, and in a run's curve.
    total: str
    column: str
    lower_is_better: bool = False

    @property
    def factor(self) -> int:
        """From its stored value to the one that people read."""
        return 1 if self.lower_is_better else 100

    def is_worse(self, change: Effect | None) -> bool:
        if change is None or change.low is None or change.high is None:
            return False
        return change.low > 0 if self.lower_is_better else change.high < 0

    def is_unchanged(self, change: Effect, reference_mean: float) -> bool:
        """Whether its whole interval is too small to be notable."""
        limit = NOTABLE * (abs(reference_mean) if self.lower_is_better else 1)
        return max(abs(change.low or 0), abs(change.high or 0)) <= limit

    def may_be_worse(self, change: Effect | None, reference_mean: float) -> bool:
        if change is None:
            return False
        if self.lower_is_better:
            return change.change > NOTABLE * abs(reference_mean)
        return change.change < -NOTABLE


ACCURACY = Quality("accuracy", "best_accuracy", "val_accuracy")
_LOSSES = (
    Quality("perplexity", "perplexity", "val_perplexity", lower_is_better=True),
    Quality("loss", "loss", "val_loss", lower_is_better=True),
)


def most_reported(arms: Sequence[Arm]) -> Quality:
    """The one that most arms have. Among equals, the first above."""

    def arms_with(quality: Quality) -> int:
        return sum(bool(by_seed(arm, total(quality.total))) for arm in arms)

    return max([ACCURACY, *_LOSSES], key=arms_with)
