"""Checking a search before Hydra's Optuna sweeper starts it."""

import hashlib
import logging
from typing import Any

from hydra.core.override_parser.types import Override

from e2am.common.errors import UserError
from e2am.common.overrides import key_of
from e2am.launch import tasks, until_decided
from e2am.overrides import arguments, compose
from e2am.results.record import Search
from e2am.results.store import Store


def _ends(override: Override) -> tuple[str, str]:
    """The override at its first value, and at its last."""
    values: Any = [override.get_value_element_as_str()] if not override.is_sweep_override() else []
    sweep: Any = override.value()
    if override.is_interval_sweep():
        values = [sweep.start, sweep.end]
    elif override.is_range_sweep():
        values = [sweep.start, sweep.stop]
    elif override.is_sweep_override():
        values = list(override.sweep_string_iterator())
    key = override.get_key_element()
    return f"{key}={values[0]}", f"{key}={values[-1]}"


def prepare(space: list[Override]) -> tuple[Search, list[compose.Request]]:
    """The search, and its two extreme jobs, whose settings have been checked."""
    swept = [override.key_or_group for override in space if override.is_sweep_override()]
    if not swept:
        raise UserError("a search needs a range, such as 'train.lr=tag(log,interval(1e-4,1e-2))'.")
    if fixed := {"seed", "train.target_accuracy", "search.objective", "results_dir"} & set(swept):
        raise UserError(f"a search cannot choose its own {fixed.pop()}. Give it one value.")
    ends = zip(*map(_ends, space), strict=True)
    requests = compose.requests([list(job) for job in ends])
    until_decided.refuse(requests, "in a search")
    Store(requests[0].config["results_dir"]).check_writable()
    tasks.load_trainer()
    from e2am.runs.config import parse

    config, _ = (parse(request.config) for request in requests)
    objective = config.search.objective
    if objective.endswith("_to_target") and config.train.target_accuracy is None:
        raise UserError(
            f"search.objective={objective} needs a validation accuracy to reach, such as "
            "train.target_accuracy=0.9. Or use search.objective=val_error."
        )
    typed = arguments.shareable([override.input_line or "" for override in space])
    # More trials of one search are still that search.
    defining = sorted(text for text in typed if not text.startswith("hydra.sweeper.n_"))
    name = hashlib.sha256(str(defining).encode()).hexdigest()[:10]
    import optuna

    optuna.logging.set_verbosity(logging.WARNING)
    return Search(name=name, objective=objective), requests


def with_defaults(overrides: list[str]) -> list[str]:
    """A seeded sampler asks for the same trials again, so the same command resumes a search."""
    keys = {key_of(text) for text in overrides}
    seeded = "hydra.sweeper.sampler.seed" in keys or "hydra/sweeper/sampler=grid" in overrides
    return overrides if seeded else [*overrides, "++hydra.sweeper.sampler.seed=0"]
