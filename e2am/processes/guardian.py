"""Kills a scheduler's process groups if the scheduler dies, so that none stays suspended.

It runs as a script, in a new session, and reads a line for each change: the numbers of all the
groups to watch.
"""

import os
import signal
import sys
from contextlib import suppress

import psutil

if __name__ == "__main__":
    # A batch system signals every process, and the groups need their guard while they save.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    groups: set[int] = set()
    for line in sys.stdin:
        groups = set(map(int, line.split()))
    # The scheduler learns of a new group only when the turn in which it began is over.
    for leader in list(groups):
        with suppress(psutil.Error):
            for child in psutil.Process(leader).children(recursive=True):
                with suppress(OSError):
                    groups.add(os.getpgid(child.pid))
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
