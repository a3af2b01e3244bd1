"""Which of a trainer's metrics are the run's accuracy, loss, perplexity and F1."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_WORDS = {
    "accuracy": {"accuracy", "acc", "top1"},
    "loss": {"loss"},
    "perplexity": {"perplexity", "ppl"},
    "final_f1_score": {"f1"},
}
# These say when a metric was taken, or that it is the whole, and make it no other metric.
_NEUTRAL = {"train", "val", "valid", "validation", "eval", "test", "predict", "epoch", "total"}


@dataclass
class ReportedScores:
    figures: dict[str, Any] = field(default_factory=dict)
    # Why they may not be the ones that were meant.
    doubts: list[str] = field(default_factory=list)


def _words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name).lower()
    return set(re.findall(r"[a-z0-9]+", re.sub(r"(top|acc)[_@-]?(\d)", r"acc top\2", spaced)))


def is_training(name: str) -> bool:
    """Whether the name says that the metric is on the training data."""
    return bool(_words(name) & {"train", "training", "trainset", "trn"})


def _candidates(figure: str, names: list[str]) -> list[str]:
    """Those with the fewest other words, as `val_loss` beside `val_kl_loss`."""
    others = {}
    for name in names:
        words = _words(name)
        if words & _WORDS[figure] and not any(re.fullmatch(r"top(?!1$)\d+", w) for w in words):
            others[name] = len(words - _WORDS[figure] - _NEUTRAL)
    return [name for name in others if others[name] == min(others.values())]


def read(metrics: Mapping[str, Any], named: Mapping[str, str | None]) -> ReportedScores:
    """`named` has, by figure, how the user says that its metric's name ends."""
    scores = ReportedScores()
    for figure in _WORDS:
        if ending := named.get(figure):
            names = sorted((name for name in metrics if name.endswith(ending)), key=len)[:1]
        else:
            names = _candidates(figure, list(metrics))
        if names:
            scores.figures[figure] = metrics[names[0]]
        if len(names) > 1 and figure in named:
            doubt = f"of several metrics, the first was taken; see {figure}_metric"
            scores.doubts.append(f"{doubt} ({', '.join(names)})")
        if ending and metrics and not names:
            scores.doubts.append(f"no metric's name ends as {figure}_metric says ({ending})")
    return scores
