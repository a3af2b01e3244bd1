"""One display of a sweep: its running jobs, and the time left."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from e2am.common import console, units
from e2am.common.text_table import one_line

REDRAW_SEC, PLAIN_LINE_SEC = 1.0, 120.0


@dataclass
class JobProgress:
    share_done: float = 0.0
    # On the job's clock, which stands still outside its turns. None until it has made an update.
    seconds_left: float | None = None
    text: str = "starting"


class Dashboard:
    """It is redrawn in place on a terminal, and is a line now and then anywhere else."""

    def __init__(self, total: int) -> None:
        self.total, self.done = total, 0
        # Those that any run has printed. Runs of one study mostly have the same.
        self.warnings: set[str] = set()
        self.on_terminal = sys.stderr.isatty()
        self._began_at = self._shown_at = time.monotonic()
        # Without a drawing thread, which would take time from the job whose turn it is.
        self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)

    def __enter__(self) -> "Dashboard":
        if self.on_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with console.unless_closed(sys.__stderr__ or sys.stderr):
            self._live.stop()

    @property
    def due(self) -> bool:
        every = REDRAW_SEC if self.on_terminal else PLAIN_LINE_SEC
        return time.monotonic() - self._shown_at >= every

    def show(self, running: Sequence[tuple[str, JobProgress]]) -> None:
        self._shown_at = time.monotonic()
        status = f"{self.done} of {self.total} runs done, {len(running)} running"
        if (left := self._seconds_left([progress for _, progress in running])) is not None:
            status += f", about {units.duration(left)} left"
        if not self.on_terminal:
            console.say(f"{status}.")
            return
        table = Table.grid(padding=(0, 2))
        table.title, table.title_justify, table.title_style = status, "left", "bold"
        for name, progress in running:
            bar = ProgressBar(total=1, completed=progress.share_done, width=16)
            table.add_row(Text(one_line(name)), bar, Text(progress.text))
        with console.unless_closed(sys.stderr):
            self._live.update(table, refresh=True)

    def _seconds_left(self, running: list[JobProgress]) -> float | None:
        """What the running jobs say they need, and for each later one the mean so far."""
        left = [progress.seconds_left for progress in running if progress.seconds_left is not None]
        if not running or len(left) < len(running):
            return None
        started = self.done + len(running)
        each = (time.monotonic() - self._began_at + sum(left)) / started
        return sum(left) + each * (self.total - started)
