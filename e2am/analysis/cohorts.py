"""Which runs are repeats of one another (an arm), and which arms may be compared (a cohort)."""

import copy
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from e2am.analysis import conditions
from e2am.analysis.arms import RECIPES, Arm, in_order, name_apart
from e2am.analysis.conditions import Conditions, group_of, topics_of
from e2am.results.commands import failed_commands
from e2am.results.identity import file_hashes, likely_source_hashes
from e2am.results.record import Record
from e2am.results.store import Run

# A recipe chooses these for itself, so they tell its arms apart and not its cohort.
_CHOSEN_BY_RECIPES = ("model", "budget", "engine")


@dataclass
class Cohort:
    conditions: Conditions
    arms: list[Arm]
    first: Record
    # The keys that it is asked to compare across.
    by: tuple[str, ...] = ()


def _by_reached_code(runs: list[Run], same_code: bool) -> list[Run]:
    """Each `source_hash` becomes that of the code reached, which unrelated edits leave alone."""
    # An older record has only its file's hash. A newer one may tell what code that file held.
    known: dict[tuple, str | None] = {}
    for record, _ in runs:
        for part, file_hash in file_hashes(record).items():
            if file_hash and part in record.code:
                known.setdefault((part, record.model_name, file_hash), record.code[part])
    changed, likely = [], likely_source_hashes(record for record, _ in runs)
    for record, epochs in runs:
        files = file_hashes(record)
        if files or record.code:
            record = record.model_copy(update={"config": copy.deepcopy(record.config)})
        for part in {*files, *record.code}:
            section = record.config.setdefault("model", {})
            if part != "model":
                section = record.config.get("techniques", {}).get(part.partition(".")[2], {})
            inferred = known.get((part, record.model_name, files.get(part)), files.get(part))
            reached = record.code.get(part, inferred) or ""
            section["source_hash"] = None if same_code else likely.get(reached, reached) or None
        changed.append(Run(record, epochs))
    return changed


def _edited_commands(runs: list[Run]) -> set[str]:
    """The variants that have results of more than one version."""
    versions = {(r.variant_name, r.command.version) for r, _ in runs if r.command and r.finished}
    return {name for name, count in Counter(name for name, _ in versions).items() if count > 1}


def _command(record: Record) -> tuple | None:
    """What ties a failure to its arm. It may not have got as far as the same hardware."""
    command = record.command
    if command is None:
        return None
    return record.variant_name, command.baseline, command.version, command.start, command.git_state


def gather(
    runs: Iterable[Run],
    same_code: bool = False,
    by: tuple[str, ...] = (),
    with_unfinished: bool = False,
) -> list[Cohort]:
    """Finished runs in cohorts, the largest first. `same_code` overlooks the user's edits.

    `with_unfinished` is for planning, which needs the arms that runs will be in.
    """
    cohorts: dict[str, tuple[Cohort, dict[str, Arm]]] = {}
    runs = _by_reached_code(list(runs), same_code)
    edited = set() if same_code else _edited_commands(runs)
    failures = Counter(map(_command, failed_commands(run.record for run in runs)))
    for run in runs:
        record = run.record
        is_usable = record.status == "completed" if record.control else record.finished
        if not (is_usable or with_unfinished):
            continue
        shared = conditions.shared_by(record)
        topics = {topic for key in by for topic in topics_of(key)}
        topics |= set(_CHOSEN_BY_RECIPES) if group_of(record) == RECIPES else set()
        cohort = Cohort(shared | dict.fromkeys(topics), [], record, by)
        _, arms = cohorts.setdefault(conditions.key_of_set(cohort.conditions), (cohort, {}))
        settings, techniques = conditions.settings_of(record)
        settings |= conditions.as_settings(record, shared, topics)
        group, variant = group_of(record), record.variant_name
        if record.command and variant in edited:
            settings["version"] = record.command.version
        key = json.dumps([group, variant, settings], sort_keys=True)
        arm = arms.setdefault(key, Arm(group, variant, variant, settings, techniques, record))
        if record.seed is None:  # Unseeded runs are independent, and any pairing of them is fair.
            run = Run(record.model_copy(update={"seed": -1 - len(arm.runs)}), run.epochs)
        if record.status != "diverged":
            (arm.controls if record.control else arm.runs).append(run)
        else:
            arm.diverged += 1
    for cohort, arms in cohorts.values():
        for arm in arms.values():
            # Where the run that a control repeats is not at hand, the control stands in for it.
            seeds = {record.seed for record in arm.records}
            arm.runs += [run for run in arm.controls if run.record.seed not in seeds]
            arm.controls = [run for run in arm.controls if run.record.seed in seeds]
            arm.failed = failures[_command(arm.record)]
        name_apart(list(arms.values()))
        cohort.arms = in_order(list(arms.values()))
    ordered = [cohort for cohort, _ in cohorts.values()]
    return sorted(ordered, key=lambda cohort: -sum(len(arm.runs) for arm in cohort.arms))
