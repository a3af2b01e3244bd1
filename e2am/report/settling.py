"""What is said of a study that runs until it is decided, and the command that makes one."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from e2am.analysis import looks
from e2am.analysis.findings import Study
from e2am.analysis.rounds import MOST_SEEDS, Round, look_sizes
from e2am.common.overrides import key_of
from e2am.results import stand_ins
from e2am.results.commands import as_one_sweep
from e2am.results.record import Kind

# A study stops by itself, so a generous limit costs nothing, and a few seeds estimate little.
_LEAST_LIMIT = 30


@dataclass
class Advice:
    sentence: str
    command: str | None = None


@dataclass
class Typed:
    """What a terminal may show to the user who typed it, although no report has it."""

    results_dir: str = "THIS_FOLDER"
    # The arguments of `e2am compare`, or the overrides of `e2am train` that records leave out.
    words: Sequence[str] = ()


def _in_words(texts: Sequence[object]) -> str:
    *others, last = map(str, texts)
    return f"{', '.join(others)} and {last}" if others else last


def announcement(limit: int) -> str:
    sizes = _in_words(look_sizes(limit))
    return f"Until decided: it looks at {sizes} seeds, and stops once it can tell."


def next_round(step: Round) -> str:
    names = "; ".join(arm.name for arm in step.arms or []) or "all variants"
    return f"Going on to {len(step.seeds)} seeds: {names}"


def method(study: Study) -> str:
    """A sentence or two for the methods, with a space before them, if the study has a plan."""
    if not (reached := [pair.seeds for pair in study.comparisons if pair.alpha]):
        return ""
    plan = next(filter(None, map(looks.stored_plan, study.arms)))
    taken = [look for look in plan if look.seeds <= max(reached)] or plan[:1]
    sizes = _in_words([look.seeds for look in taken])
    shares = _in_words([f"{100 * look.alpha:g}%" for look in taken])
    return (
        f" Seeds were added until a comparison was decided. The planned looks at {sizes} seeds "
        f"spent {shares} of the 5%, and each interval of a cost has its look's level, so that "
        "they hold at 95% wherever the study stopped."
    )


def advice(study: Study, typed: Typed | None = None) -> Advice | None:
    """For the comparisons that cannot tell, if more seeds can help. One seed has its own note."""
    open_pairs = [pair for pair in study.comparisons if pair.more_seeds and pair.seeds > 1]
    if not open_pairs or any(arm.record.searches for arm in study.arms):
        return None
    kind, typed = study.cohort.first.kind, typed or Typed()
    if kind not in (Kind.TRAINER, Kind.COMMAND):
        return Advice(
            "More runs of each variant may settle what these cannot tell. Choose their number "
            "beforehand, since stopping at the first verdict makes false ones."
        )
    if min(pair.seeds for pair in open_pairs) >= MOST_SEEDS:
        return Advice("No further look is planned. Longer runs or a wider --margin may settle it.")
    needed = max(_LEAST_LIMIT, *(pair.seeds + (pair.more_seeds or 0) for pair in open_pairs))
    limit = next((size for size in look_sizes(MOST_SEEDS) if size >= needed), MOST_SEEDS)
    if kind is Kind.TRAINER:
        setting, words = f"until_decided={limit}", _train_words(study, typed)
    else:
        setting, words = f"--until-decided={limit}", _compare_words(study, typed)
    if not words or any(map(stand_ins.PATTERN.search, words)):
        return Advice(f"To settle what these runs cannot tell, add {setting} to their command.")
    return Advice(
        "To settle what these runs cannot tell, add seeds until it is decided:",
        shlex.join(["e2am", *words, setting]),
    )


def _train_words(study: Study, typed: Typed) -> list[str]:
    if not (overrides := as_one_sweep([arm.records for arm in study.arms if arm.runs])):
        return []
    folder = typed.results_dir
    # Hydra reads few characters without quotation marks.
    is_plain = folder.isascii() and shlex.quote(folder) == folder and not {",", "="} & set(folder)
    local = [*typed.words, f"results_dir={folder if is_plain else repr(folder)}"]
    return ["train", *{key_of(text): text for text in overrides + local}.values()]


def _compare_words(study: Study, typed: Typed) -> list[str]:
    records = [record for arm in study.arms for record in arm.records]
    latest = max(records, key=lambda record: record.started_at).command
    if not (arguments := typed.words or (latest.arguments if latest else [])):
        return []
    # A gate stops once its limit is decided, whatever a report cannot tell.
    dropped = ("--until-decided=", *([] if typed.words else ["--fail-above="]))
    kept = [word for word in arguments if not word.startswith(dropped)]
    return ["compare", *kept, f"--results-dir={typed.results_dir}"]
