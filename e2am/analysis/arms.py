"""One variant with one set of settings, and how arms are named and ordered."""

from dataclasses import dataclass, field
from typing import Any

from natsort import natsort_key

from e2am.common.grouping import grouped
from e2am.results.record import Kind, Record
from e2am.results.store import Run

INDIVIDUAL, CUMULATIVE, RECIPES = "individual_methods", "cumulative_ablation", "recipes"


@dataclass(eq=False)
class Arm:
    """One variant with one set of settings, over its seeds."""

    group: str
    variant: str
    name: str
    # Dotted keys, of the techniques that are on and of the run itself.
    settings: dict[str, Any]
    techniques: frozenset[str]
    # Of any one of its runs.
    record: Record
    runs: list[Run] = field(default_factory=list)
    diverged: int = 0
    # The seeds for which its command failed.
    failed: int = 0
    # Further runs, made only so that another group had this arm to compare with.
    controls: list[Run] = field(default_factory=list)
    # By seed and block, its runs that took turns. `pairing` fills it in.
    blocks: dict[int | None, dict[tuple[str, int], Run]] = field(default_factory=dict)

    @property
    def kind(self) -> Kind:
        return self.record.kind

    @property
    def records(self) -> list[Record]:
        return [run.record for run in self.runs]

    @property
    def runs_and_controls(self) -> list[Run]:
        return self.runs + self.controls

    def differences(self, other: "Arm") -> list[str]:
        """Settings that differ, apart from which techniques are on."""
        switched = tuple(f"techniques.{name}." for name in self.techniques ^ other.techniques)
        keys = sorted(
            key for key in {*self.settings, *other.settings} if not key.startswith(switched)
        )
        return [key for key in keys if self.settings.get(key) != other.settings.get(key)]


def varying_keys(arms: list[Arm]) -> list[str]:
    keys = sorted({key for arm in arms for key in arm.settings})
    return [key for key in keys if len({str(arm.settings.get(key)) for arm in arms}) > 1]


def shown(value: Any) -> str:
    """A search's values have 17 digits."""
    return f"{value:.4g}" if isinstance(value, float) and len(str(value)) > 8 else str(value)


def leading_keys(arms: list[Arm], keys: list[str]) -> list[str]:
    """Without those that only follow from another, as a rate may from the optimiser."""

    def count(*some: str) -> int:
        return len({tuple(str(arm.settings.get(key)) for key in some) for arm in arms})

    endings = (".name", ".enabled", "_images", "hardware", "revision")
    leaders = [key for key in keys if key.endswith(endings)]
    kept: list[str] = []
    for key in sorted(keys, key=lambda key: (key not in leaders, not key.endswith("train_images"))):
        if not any(count(leader, key) == count(leader) for leader in kept if leader in leaders):
            kept.append(key)
    return sorted(kept)


def name_apart(arms: list[Arm]) -> None:
    """Where a variant was run with different settings, its name says which."""
    by_variant = grouped(arms, lambda arm: arm.variant)
    several_models = len({arm.settings.get("model.name") for arm in arms}) > 1
    for same in (same for same in by_variant.values() if len(same) > 1 or several_models):
        varying = varying_keys(same)
        keys = ["model.name"] if len(same) == 1 else leading_keys(same, varying)
        for write in (shown, str):  # All the digits, if fewer do not tell them apart.
            for arm in same:
                parts = [_named(key, write(arm.settings.get(key))) for key in keys]
                arm.name = f"{arm.variant} ({', '.join(parts) or arm.group})"
            if len({arm.name for arm in same}) == len(same):
                break


def _named(key: str, value: str) -> str:
    return value if key in ("model.name", "optimizer.name", "data.name") else f"{key}={value}"


def by_value(value: Any) -> tuple:
    """A key that sorts numbers as numbers."""
    is_number = isinstance(value, int | float)
    return (0, value, ()) if is_number else (1, 0, natsort_key(str(value)))


def in_order(arms: list[Arm]) -> list[Arm]:
    keys = (
        leading_keys(arms, varying_keys(arms)) if len({a.variant for a in arms}) < len(arms) else []
    )

    def place(arm: Arm) -> tuple:
        group = arm.group != INDIVIDUAL, arm.group != CUMULATIVE, arm.group
        values = [by_value(arm.settings.get(key)) for key in keys]
        if arm.kind in (Kind.COMMAND, Kind.IMPORTED):
            return group, arm.record.position, natsort_key(arm.name), values
        return group, arm.variant != "custom_none", natsort_key(arm.variant), values

    return sorted(arms, key=place)
