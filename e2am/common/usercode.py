"""The user's classes and functions, named in a config by Hydra's `_target_`."""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from e2am.common.errors import UserError, first_line

_REMOVED_MODULE = "e2am.techniques.base"


def find(target: str) -> Callable:
    """Modules in the working directory count, as they do under `python -m`."""
    from hydra.utils import get_object

    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        factory = get_object(target)
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        cure = "Write it as module.name, for one that is installed or in the working directory."
        if getattr(cause, "name", None) == _REMOVED_MODULE:
            cure = "Change that line, and nothing else, to `from e2am import Technique`."
        reason = f"{type(cause).__name__}: {first_line(cause)}"
        raise UserError(f"cannot load _target_ {target} ({reason}). {cure}") from None
    if not callable(factory):
        raise UserError(f"_target_ {target} is not a class or a function.")
    return factory


def fingerprint(target: str) -> str | None:
    """Of the file that defines it, so that a run is not skipped after that file was edited."""
    return _hash(_source(find(target)))


def fingerprint_before_upgrade(target: str) -> str | None:
    """What it was while the file still imported `Technique` from a module that has gone."""
    today = r"from e2am(\.training\.hooks)? import Technique"
    earlier = f"from {_REMOVED_MODULE} import Technique"
    return _hash(re.sub(today, earlier, _source(find(target))))


def _hash(source: str) -> str | None:
    return hashlib.sha256(source.encode()).hexdigest()[:12] if source else None


@cache  # Once for each import: a later edit of the file is not what this process runs.
def _source(factory: Callable) -> str:
    for holder in (inspect.getmodule(factory) or factory, factory):  # A notebook has no file.
        with suppress(OSError, TypeError):
            return inspect.getsource(holder)
    return ""
