"""What a cohort's runs show. `report --json` prints each field of a `VariantResult`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from e2am.analysis.arms import Arm
from e2am.analysis.breakdown import Breakdown
from e2am.analysis.cohorts import Cohort
from e2am.analysis.comparison import Comparison
from e2am.analysis.effects import GridEffect
from e2am.analysis.lifetime import Lifetime
from e2am.analysis.means import Means
from e2am.analysis.noise import Noise
from e2am.analysis.prices import Money, Prices
from e2am.analysis.quality import Quality
from e2am.analysis.stats import Spread
from e2am.results.record import Kind


@dataclass
class VariantResult:
    name: str
    group: str
    runs: int
    seeds: int
    diverged: int
    inactive_techniques: list[str]
    figures: dict[str, Spread | None]
    # Mean (judged joules, the study's quality on validation) by epoch, while every run lasts.
    curve: list[tuple[float, float]]
    is_baseline: bool = False
    energy_to_target_j: Spread | None = None
    runs_at_target: int = 0
    vs_baseline: Comparison | None = None
    vs_previous: Comparison | None = None
    # The split of the total, if the study has `measured_parts`.
    measured_energy_j: Spread | None = None
    estimated_energy_j: Spread | None = None
    # Whether it clearly reached the target for less than its baseline did.
    cheaper_to_target: bool = False
    # Its means, in the published table's 16 columns.
    as_published: dict[str, Any] = field(default_factory=dict)
    # The seeds for which its command failed.
    failed: int = 0
    # What its change in energy is of: the total, less any parts that are not judged.
    judged_energy_j: Spread | None = None
    breakdown: Breakdown | None = None
    # Of the total.
    energy_per_sample_j: Spread | None = None
    energy_per_token_j: Spread | None = None
    # Of one run, if a price was given.
    money: Money | None = None
    lifetime: Lifetime | None = None
    # What people read in place of its name, which is this until a report chooses another.
    label: str = ""

    def __post_init__(self) -> None:
        self.label = self.label or self.name


@dataclass
class Study:
    cohort: Cohort
    # One for each arm, in the same order.
    variants: list[VariantResult]
    quality: Quality
    # Changes in energy within it are no difference.
    margin: float
    noise: Noise
    means: Means
    # Where counters gave some parts of the total and the rest is estimated, those parts.
    measured_parts: list[str]
    # The parts of the total that changes in energy are of. Empty if they are of all of it.
    judged_parts: list[str]
    comparisons: list[Comparison] = field(default_factory=list)
    effects: list[GridEffect] = field(default_factory=list)
    # In its quality, on validation.
    target: float | None = None
    cheapest: str | None = None
    prices: Prices = field(default_factory=Prices)
    # How many each variant's `lifetime` is for.
    inferences: int | None = None
    # Whether the user set the target, for the report or for the runs; and one that chance reaches.
    target_was_given: bool = False
    chance_target: float | None = None
    # A report sets these two: the names of the arms with a --label, and its one unit of energy.
    labelled_by_user: set[str] = field(default_factory=set)
    energy_unit: str = "J"

    @cached_property
    def _by_name(self) -> dict[str, VariantResult]:
        return {variant.name: variant for variant in self.variants}

    def label(self, name: str) -> str:
        return self._by_name[name].label

    @property
    def target_accuracy(self) -> float | None:
        return None if self.quality.lower_is_better else self.target

    @property
    def arms(self) -> list[Arm]:
        return self.cohort.arms

    @property
    def estimated(self) -> bool:
        return self.cohort.first.energy.estimated

    @property
    def paired(self) -> bool:
        """If not, its runs have no seeds, and each variant's `seeds` counts its runs."""
        return self.cohort.first.kind is not Kind.IMPORTED

    @property
    def has_trainer_runs(self) -> bool:
        """If not, its quality is whatever the user's code reported."""
        return any(arm.kind is Kind.TRAINER for arm in self.arms)
