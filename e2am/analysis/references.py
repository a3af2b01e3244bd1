"""Which arm each arm is set against."""

from collections import defaultdict

from e2am.analysis.cohorts import RECIPES, Arm


def baselines(arms: list[Arm], named: str | None = None) -> list[Arm]:
    plain = [arm for arm in arms if not arm.techniques]
    chosen = (
        [arm for arm in arms if named in (arm.variant, arm.name)]
        or [arm for arm in arms if arm.group == RECIPES and "baseline" in arm.variant]
        or [a for a in plain if "baseline" in a.variant.lower() or a.variant == "custom_none"]
        or plain[:1]
        or [arm for arm in arms if "baseline" in arm.variant.lower()]
    )
    if len({arm.variant for arm in arms}) == 1 and len(chosen) != 1:
        return arms[:1]  # A sweep over settings: the others are set against the first.
    return chosen


class Nearest:
    """Finds the candidate whose settings are most like an arm's; of those, one in its group."""

    def __init__(self, candidates: list[Arm]) -> None:
        self._all = [arm for arm in candidates if arm.runs]
        self._by_settings = defaultdict(list)
        for arm in self._all:
            self._by_settings[self._key(arm)].append(arm)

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
