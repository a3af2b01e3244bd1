"""Which arm each arm is set against."""

import math

from e2am.analysis.arms import RECIPES, Arm, varying_keys
from e2am.common.grouping import grouped
from e2am.common.overrides import key_of
from e2am.results import defaults
from e2am.results.record import Kind


def _when_given(arm: Arm) -> tuple[float, str]:
    records = arm.records
    if all(record.position is None and record.kind is Kind.TRAINER for record in records):
        return math.inf, ""  # Older sweeps were shuffled, and did not note their order.
    return min(r.position or 0 for r in records), min(r.started_at for r in records)


def first_given(arms: list[Arm]) -> Arm:
    """The one with the default settings, or else with the first value that was given."""
    typed = {key_of(text) for arm in arms for text in arm.record.overrides}
    keys = [k for k in varying_keys(arms) if not typed or typed & {k, k.removesuffix(".name")}]
    has_defaults = all(arm.kind is Kind.TRAINER for arm in arms)

    def distance(arm: Arm) -> tuple:
        usual = defaults.when_it_ran(arm.record) if has_defaults else {}
        changed = sum(key in usual and arm.settings.get(key) != usual[key] for key in keys)
        return not arm.runs, len(arm.techniques), changed, _when_given(arm)

    return min(arms, key=distance)


def _first_command(arms: list[Arm]) -> list[Arm]:
    """What the latest `compare` began with. If that never ran, nothing takes its place."""
    firsts = [
        (run.record.started_at, number)
        for number, arm in enumerate(arms)
        for run in arm.runs_and_controls
        if run.record.position == 0
    ]
    return [arms[max(firsts)[1]]] if firsts else []


def _last_start(arm: Arm) -> str:
    return max((run.record.started_at for run in arm.runs_and_controls), default="")


def _command_baselines(arms: list[Arm], named: str | None) -> list[Arm]:
    """Each version of that command, the latest first. A version that is named stands alone."""
    if exact := [arm for arm in arms if arm.name == named]:
        return exact[:1]
    chosen = [arm for arm in arms if arm.variant == named] or _first_command(arms)
    if not chosen:
        return []

    def without_version(arm: Arm) -> tuple:
        return arm.variant, arm.settings | {"version": None}

    versions = [arm for arm in arms if without_version(arm) == without_version(chosen[0])]
    return sorted(versions, key=_last_start, reverse=True)


def contemporary(arm: Arm, versions: list[Arm]) -> Arm | None:
    """The version of the baseline that ran with a command's arm, or else last before it."""

    def closeness(other: Arm) -> tuple:
        ours, theirs = ([run.record for run in side.runs_and_controls] for side in (arm, other))
        groups = {r.turn_group for r in ours} - {None}
        seeds_together = len({r.seed for r in theirs if r.turn_group in groups})
        manifests = [{r.command.version for r in side if r.command} for side in (ours, theirs)]
        began = min(record.started_at for record in theirs)
        is_earlier = began <= _last_start(arm)
        return seeds_together, manifests[0] == manifests[1], is_earlier, is_earlier and began

    return max((other for other in versions if other.runs), key=closeness, default=None)


def baselines(arms: list[Arm], named: str | None = None) -> list[Arm]:
    """Several, if the variant was run with several settings. The first is the main one."""
    if arms[0].kind is Kind.COMMAND:
        return _command_baselines(arms, named)
    plain = [arm for arm in arms if not arm.techniques]
    one_sweep = len({arm.record.position for arm in arms}) > 1
    chosen = (
        [arm for arm in arms if named in (arm.variant, arm.name)]
        or [arm for arm in arms if arm.group == RECIPES and "baseline" in arm.variant]
        or [a for a in plain if "baseline" in a.variant.lower() or a.variant == "custom_none"]
        or ([first_given(plain)] if plain else [])
        or [arm for arm in arms if "baseline" in arm.variant.lower()]
        or ([min(arms, key=_when_given)] if one_sweep else [])
    )
    if len({arm.variant for arm in arms}) == 1 and not (named and len(chosen) == 1):
        return [first_given(arms)]  # A sweep over settings.
    if not chosen:
        return []
    main = first_given([arm for arm in chosen if arm.variant == chosen[0].variant])
    return [main, *(arm for arm in chosen if arm is not main)]


class Nearest:
    """Finds the candidate whose settings are most like an arm's; of those, one in its group."""

    def __init__(self, candidates: list[Arm]) -> None:
        self._all = [arm for arm in candidates if arm.runs]
        self._by_settings = grouped(self._all, self._key)

    @staticmethod
    def _key(arm: Arm) -> str:
        return str(sorted(i for i in arm.settings.items() if not i[0].startswith("techniques.")))

    def to(self, arm: Arm) -> Arm | None:
        model = arm.settings.get("model.name")
        candidates = self._by_settings.get(self._key(arm)) or [
            other for other in self._all if other.settings.get("model.name") == model
        ]
        return min(
            candidates,
            key=lambda other: (len(arm.differences(other)), other.group != arm.group),
            default=None,
        )
