"""Paths as users type them, and where e2am keeps its configs."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has conf/ and experiments/ inside the package, and a checkout has them beside it.
HOME = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent


def expand(path: str | Path) -> Path:
    """With ~ expanded. Path.expanduser would raise on a name such as `~data` that is no user's."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def config_file(group: str, name: str) -> str:
    """The file that `group=name` chooses, under e2am's home or the working directory."""
    group = group.partition("@")[0]
    folder = "experiments" if group == "experiment" else f"conf/{group}"
    return f"{folder}/{name.removesuffix('.yaml')}.yaml"
