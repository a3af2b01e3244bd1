"""What a sweep tells one of its jobs, and what the job tells it back."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Slot:
    # Where the job writes its JobProgress.
    note: Path
    # Whether it prints a line an epoch. On a terminal, the sweep's display stands for them.
    epoch_lines: bool
    # Names this start of the group. A group that resumes keeps its name, and gets another launch.
    launch: str
    turn_group: str | None = None
    control: bool = False
    followed_by: list[str] = field(default_factory=list)
    prints_summary: bool = True


@dataclass
class JobProgress:
    share_done: float = 0.0
    # On the job's own clock. None until it has made an update.
    seconds_left: float | None = None
    text: str = "starting"
