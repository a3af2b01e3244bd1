"""Ending a run so that all of it fits a budget in joules, CO2 or time."""

from e2am.training.state import Training, TrainSettings

# Scoring an image costs about a third of training on it. This errs on the safe side.
SCORING_SHARE = 0.4
# The first updates load or compile kernels, and say nothing of what later ones cost.
WARM_UP_UPDATES = 3
# The reserve is at most this many times what its estimate rests on, since early readings are noisy.
MAX_EXTRAPOLATION = 4

# By its setting's name, the share of each budget that is spent. None where no meter can tell.
Shares = dict[str, float | None]


def shares(
    settings: TrainSettings, seconds: float, joules: float | None, co2_kg: float | None
) -> Shares:
    budgets = {
        "max_energy_j": (joules, settings.max_energy_j),
        "max_co2_g": (co2_kg and 1000 * co2_kg, settings.max_co2_g),
        "max_minutes": (seconds / 60, settings.max_minutes),
    }
    return {name: spent and spent / limit for name, (spent, limit) in budgets.items() if limit}


def share_done(training: Training, updates_ahead: int = 0) -> float:
    """Of the run: by its epochs, or by its budget if that will end first."""
    epochs = training.epochs_done + updates_ahead / training.epoch_updates
    return max(epochs / training.progress.last_epoch, training.progress.budget_used)


def used_after(training: Training, updates: int) -> float:
    """The share of the budget that will be used after so many more updates, at the pace so far."""
    progress = training.progress
    return progress.budget_used * (1 + updates / max(progress.updates - WARM_UP_UPDATES, 1))


def is_set(settings: TrainSettings) -> bool:
    return bool(settings.max_energy_j or settings.max_co2_g or settings.max_minutes)


def watch(training: Training, spent: Shares) -> None:
    """Call after each update. Stops while enough is left for the last validation and the test."""
    data, progress = training.batches.dataset, training.progress
    images = training.epochs_done * len(data.train)
    if progress.updates <= WARM_UP_UPDATES:
        progress.warmed_up = {"images": images, **spent}
    since = images - progress.warmed_up["images"]
    scored = len(data.val) + len(data.test) * (2 if progress.epochs else 1)
    # With the next update, which must fit too.
    to_come = SCORING_SHARE * scored + training.settings.batch_size * training.batches_per_update
    for name, share in spent.items():
        if share is None:
            training.request_stop(f"{name} (the meter failed)")
            continue
        start = progress.warmed_up[name]
        reserve = (share - start) * min(to_come / max(since, 1), MAX_EXTRAPOLATION)
        if share + reserve >= 1:
            training.request_stop(name)
        else:
            training.use_budget((share - start) / (1 - start - reserve))
