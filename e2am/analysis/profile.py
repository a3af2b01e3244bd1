"""What `e2am profile` finds. Each energy is the one that a report would judge."""

from dataclasses import dataclass, field

from e2am.analysis.stats import Effect


@dataclass
class Stage:
    name: str
    energy_j: float
    # Of the whole step, which is measured apart. So the shares need not add up to 1.
    share: float
    time_sec: float


@dataclass
class Layer:
    """Without the layers inside it. Its energy is an estimate: its share of each pass's time."""

    name: str
    kind: str
    energy_j: float
    share: float
    time_sec: float
    forward_j: float
    backward_j: float


@dataclass
class Step:
    """One update, as a mean over the run."""

    images: int
    energy_j: float
    time_sec: float
    stages: list[Stage]
    # The costliest first.
    layers: list[Layer]
    # Whether the two passes ran as one graph, and were split as the eager passes' time is.
    passes_are_fused: bool

    @property
    def stages_share(self) -> float:
        return sum(stage.share for stage in self.stages)


@dataclass
class Trial:
    """Some overrides, and how they change the whole run."""

    overrides: list[str]
    changes_training: bool
    energy: Effect | None = None
    time_change: float | None = None
    # Why it has no figures: in fixed wording, and then in words that may be the user's.
    reason: str | None = None
    detail: str | None = None
    lacked_time: bool = False

    @property
    def saves(self) -> bool:
        return bool(self.energy and self.energy.excludes_zero and self.energy.change < 0)


@dataclass
class Profile:
    # The model, the data set and the variant, as they may be shared.
    names: list[str]
    device: str
    energy_source: str
    is_estimated: bool
    step: Step
    levers: list[Trial] = field(default_factory=list)
    # The levers that saved, measured again and together.
    combinations: list[Trial] = field(default_factory=list)
    run_energy_j: float | None = None
    run_time_sec: float | None = None
    took_turns: bool = True
    ends_by_budget: bool = False

    def advice(self, changes_training: bool = False) -> Trial | None:
        """One that changes what is trained must clearly beat the advice that does not."""
        rival = self.advice() if changes_training else None
        to_beat = rival.energy.change if rival and rival.energy else 0
        saving = [
            (trial.energy.change, number, trial)
            for number, trial in enumerate(self.combinations)
            if trial.energy and trial.saves and trial.changes_training == changes_training
            if (trial.energy.high or 0) < to_beat
        ]
        return min(saving)[2] if saving else None
