"""Rules that end a run before its epochs do: a budget, or a target accuracy."""

from e2am.energy import Meter, Usage
from e2am.errors import UserError
from e2am.training.state import Training, TrainSettings

# Scoring an image costs about a third of training on it. This errs on the safe side.
SCORING_SHARE = 0.4
# The first updates load or compile kernels, and say nothing of what later ones cost.
WARM_UP_UPDATES = 3
# The reserve is at most this many times what its estimate rests on, since early readings are noisy.
MAX_EXTRAPOLATION = 4


def shares(settings: TrainSettings, meter: Meter, usage: Usage) -> dict[str, float | None]:
    """The share of each budget that `usage` takes, or None where the meter cannot tell."""
    co2_kg = meter.co2_kg(usage)
    spent = {
        "max_energy_j": usage.energy_j,
        "max_co2_g": co2_kg and 1000 * co2_kg,
        "max_minutes": usage.time_sec / 60,
    }
    limits = {name: limit for name in spent if (limit := getattr(settings, name))}
    return {name: (value := spent[name]) and value / limit for name, limit in limits.items()}


def check(settings: TrainSettings, meter: Meter) -> None:
    if (settings.max_energy_j or settings.max_co2_g) and "unavailable" in meter.source:
        raise UserError(
            f"a budget in joules or CO2 needs an energy reading, but it is {meter.source}. "
            "Change energy.scope, or use train.max_minutes."
        )


def has_budget(settings: TrainSettings) -> bool:
    return bool(settings.max_energy_j or settings.max_co2_g or settings.max_minutes)


def watch_budget(training: Training, meter: Meter, spent: Usage) -> None:
    """Update `budget_used`, and stop while enough is left for the last validation and the test."""
    data, progress = training.batches.dataset, training.progress
    images = training.epochs_done * len(data.train)
    now = shares(training.settings, meter, spent)
    if progress.updates <= WARM_UP_UPDATES:
        progress.warmed_up = {"images": images, **now}
    since = images - progress.warmed_up["images"]
    scored = len(data.val) + len(data.test) * (2 if progress.epochs else 1)
    # With the next update, which must fit too.
    to_come = SCORING_SHARE * scored + training.settings.batch_size * training.batches_per_update
    for name, share in now.items():
        if share is None:
            progress.stopped_by = f"{name} (the meter failed)"
            continue
        start = progress.warmed_up[name]
        reserve = (share - start) * min(to_come / max(since, 1), MAX_EXTRAPOLATION)
        if share + reserve >= 1:
            progress.stopped_by = name
        else:
            progress.budget_used = max(
                progress.budget_used, (share - start) / (1 - start - reserve)
            )


def end_epoch(training: Training) -> None:
    progress, target = training.progress, training.settings.target_accuracy
    last = progress.epochs[-1]
    if target is not None and last["val_accuracy"] >= target and not last.get("provisional"):
        progress.stopped_by = "target_accuracy"
    if progress.stopped_by:
        progress.last_epoch = len(progress.epochs)
