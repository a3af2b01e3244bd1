"""Energy-aware training experiments. The names here are the public Python interface."""

import importlib
from typing import TYPE_CHECKING, Any

from e2am.common import VERSION
from e2am.common.errors import UserError

if TYPE_CHECKING:
    from e2am.api import Meter, load_model, load_results, run
    from e2am.training.hooks import Lever, Technique

__version__ = VERSION
__all__ = ["Lever", "Meter", "Technique", "UserError", "load_model", "load_results", "run"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that the commands start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'e2am' has no attribute '{name}'")
    module = "e2am.training.hooks" if name in ("Lever", "Technique") else "e2am.api"
    return getattr(importlib.import_module(module), name)
