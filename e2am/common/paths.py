"""Paths as users type them."""

import os
from pathlib import Path


def expand(path: str | Path) -> Path:
    """With ~ expanded. Path.expanduser would raise on a name such as `~data` that is no user's."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
