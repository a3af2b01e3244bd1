"""The user's own classes and functions, named in a config by Hydra's `_target_`."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from e2am.common.errors import UserError, first_line


def find(target: str) -> Callable:
    """Modules in the working directory count, as they do under `python -m`."""
    from hydra.utils import get_object

    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        factory = get_object(target)
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        raise UserError(
            f"cannot load _target_ {target} ({type(cause).__name__}: {first_line(cause)}). "
            "Write it as module.name, for a module that is installed or in the working directory."
        ) from None
    if not callable(factory):
        raise UserError(f"_target_ {target} is not a class or a function.")
    return factory


def fingerprint(target: str) -> str | None:
    """Of the file that defines it, so that a run is not skipped after that file was edited."""
    return _hash_source(find(target))


@cache  # Once for each import: a later edit of the file is not what this process runs.
def _hash_source(factory: Callable) -> str | None:
    try:
        source = inspect.getsource(inspect.getmodule(factory) or factory)
    except (OSError, TypeError):  # Defined in a notebook, which has no file.
        try:
            source = inspect.getsource(factory)
        except (OSError, TypeError):
            return None
    return hashlib.sha256(source.encode()).hexdigest()[:12]
