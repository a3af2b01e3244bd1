"""What a sweep tells one of its jobs."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class SweepContext:
    # Where the job writes its JobProgress.
    progress_file: Path
    # Whether it prints a line an epoch. They are in its log either way.
    epoch_lines: bool
    # Names this start of the group. A group that resumes keeps its name, and gets another launch.
    launch: str
    turn_group: str | None = None
    control: bool = False
    followed_by: list[str] = field(default_factory=list)
    # Whether it is the only job that its command names, and so is shown as a single run is.
    prints_summary: bool = True
