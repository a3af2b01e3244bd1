"""What a cohort's runs show. `report --json` prints these dataclasses."""

from dataclasses import dataclass, field
from typing import Any

from e2am.analysis.comparison import Comparison
from e2am.analysis.effects import GridEffect
from e2am.analysis.quality import BY_NAME, Quality
from e2am.analysis.stats import Spread


@dataclass
class Variant:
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


@dataclass
class Study:
    title: str
    conditions: dict[str, str]
    variants: list[Variant]
    estimated: bool
    noise_floor: float | None
    twins: list[tuple[str, str]]
    target_accuracy: float | None = None
    cheapest: str | None = None
    notes: list[str] = field(default_factory=list)
    # Where counters gave some parts of the total and the rest is estimated, those parts.
    measured_parts: list[str] = field(default_factory=list)
    # In plain sentences.
    conclusion: list[str] = field(default_factory=list)
    effects: list[GridEffect] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    # The keys that it compares across.
    by: list[str] = field(default_factory=list)
    # What its runs are scored by: accuracy, perplexity or loss.
    quality: str = "accuracy"
    # If not, its runs have no seeds, and each variant's `seeds` counts its runs.
    paired: bool = True
    # The parts of the total that changes in energy are of. Empty if they are of all of it.
    judged_parts: list[str] = field(default_factory=list)

    @property
    def scored_by(self) -> Quality:
        return BY_NAME[self.quality]

    @property
    def judged(self) -> str:
        """What its changes in energy are of, to begin a heading. Only counters are named."""
        parts = " and ".join(part.upper() for part in self.measured_parts)
        return f"{parts} energy" if parts else "Energy"
