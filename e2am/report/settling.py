"""What is said of a study that adds seeds until it is decided."""

from e2am.analysis.rounds import Round, look_sizes


def _in_words(numbers: list[int]) -> str:
    *others, last = map(str, numbers)
    return f"{', '.join(others)} and {last}" if others else last


def announcement(limit: int) -> str:
    sizes = _in_words(look_sizes(limit))
    return f"Until decided: it looks at {sizes} seeds, and stops once it can tell."


def next_round(step: Round) -> str:
    names = "; ".join(arm.name for arm in step.arms or [])
    return f"Not all is decided. Going on to {len(step.seeds)} seeds: {names}"
