"""How much RAM this process and its children may still take."""

from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# The folder, and the names of the limit, the use and the reclaimable cache, in each version.
_V2 = "", "memory.max", "memory.current", "inactive_file"
_V1 = "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"


def available_bytes() -> int:
    """A container's or a Slurm job's limit counts, and so does that of any group above it."""
    room = [psutil.virtual_memory().available]
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, own = line.split(":", 2)
        mount, limit, used, cache = _V1 if controllers else _V2
        for group in (Path(own), *Path(own).parents) if mount in controllers else ():
            folder = CGROUPS / mount / group.relative_to("/")
            with suppress(OSError, ValueError):  # Without a limit there is no file, or it says max.
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                free = int((folder / limit).read_text()) - int((folder / used).read_text())
                room.append(free + int(stats.get(cache, 0)))
    return min(room)
