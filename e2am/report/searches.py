"""A search's trials and outcome, in words."""

from e2am.analysis.searches import MISSED, Outcome
from e2am.common import units


def trial_result(name: str, value: float, joules: units.Quantity = units.joules) -> str:
    if value >= MISSED:
        return "it did not reach the target" if value <= 2 * MISSED else "it failed"
    if name in ("energy_to_target", "time_to_target"):
        cost = joules(value) if name == "energy_to_target" else units.duration(value)
        return f"{cost} to the target"
    return (
        f"validation error {value:.2%}" if name == "val_error" else f"validation loss {value:.4g}"
    )


def search_sentences(outcome: Outcome, joules: units.Quantity = units.joules) -> list[str]:
    cost = f"A search of {units.counted(outcome.trials, 'trial')} cost "
    cost += f"{joules(outcome.energy_j)} and {units.duration(outcome.time_sec)} in all"
    if outcome.best_value is None:
        return [f"{cost}. None of them reached the target."]
    if outcome.energy_j and outcome.best_energy_j:
        cost += f", {outcome.energy_j / outcome.best_energy_j:.1f} times its best trial"
    best = trial_result(outcome.objective, outcome.best_value, joules)
    return [
        f"{cost}.",
        f"The best trial had {best}, on one seed. "
        "The best of many is partly luck, so repeat it with other seeds before you quote it:",
        str(outcome.best_command),
    ]
