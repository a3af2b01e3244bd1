"""A run's total energy for each sample or token that it trained on."""

from e2am.analysis.arms import Arm
from e2am.analysis.means import Means
from e2am.analysis.pairing import Measure, total
from e2am.analysis.stats import Spread
from e2am.results.record import Kind
from e2am.results.store import Run
from e2am.results.table import per_unit


def per_sample(run: Run) -> float | None:
    totals = run.record.totals
    samples: float | None = totals.trained_samples
    if samples is None and run.record.kind is Kind.TRAINER:  # An older one has them in its curve.
        images = [epoch["images"] for epoch in run.epochs if epoch.get("images")]
        samples = sum(images) if len(images) == totals.epochs_run else None
    return per_unit(totals.total_energy_j, samples)


def per_token(run: Run) -> float | None:
    return per_unit(run.record.totals.total_energy_j, run.record.totals.trained_tokens)


def mean(arm: Arm, means: Means, measure: Measure) -> Spread | None:
    return means.cost(arm, measure, total("total_energy_j"))
