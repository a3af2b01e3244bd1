"""Paths as users type them, and where e2am keeps its own configs."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has conf/ and experiments/ inside the package, and a checkout has them beside it.
HOME = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent


def expand(path: str | Path) -> Path:
    """With ~ expanded. Path.expanduser would raise on a name such as `~data` that is no user's."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
