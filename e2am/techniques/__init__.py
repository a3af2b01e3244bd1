"""One file a technique, named as its entry under `techniques` in the config."""

import importlib
from typing import Any

from e2am.common import usercode
from e2am.common.errors import UserError, unknown
from e2am.common.settings import check
from e2am.training.hooks import Technique

# Each one's class, in the order in which their hooks run. Users' techniques come after these.
BUILT_IN = {
    "cache": "Cache",  # First, so that the others read their images from it.
    "amp": "Amp",  # It unscales the gradients before any other sees them.
    "grad_accum": "GradAccum",
    "adaptive_lr": "AdaptiveLr",
    "l1": "L1",
    "eag": "Eag",
    "whiten": "Whiten",
    "identity_init": "IdentityInit",
    "grow": "Grow",
    "muon": "Muon",  # After whiten, which freezes a layer.
    "bias_lr": "BiasLr",
    "alt_flip": "AltFlip",
    "budget_lr": "BudgetLr",
    "unfreeze": "Unfreeze",
    "randaugment": "Randaugment",
    "mixup": "Mixup",
    "resize": "Resize",
    "ema": "Ema",  # After l1, whose step it averages; before qat, which then rounds the average.
    "qat": "Qat",
    "compile": "Compile",  # Late, since it must know whether gradients are accumulated.
    "cuda_graph": "CudaGraph",
}


def in_order(names: list[str]) -> list[str]:
    return [n for n in BUILT_IN if n in names] + [n for n in names if n not in BUILT_IN]


def built_in(name: str) -> type[Technique]:
    """Imported late, as it needs torch. Any other name gets the base, which says nothing."""
    if name not in BUILT_IN:
        return Technique
    return getattr(importlib.import_module(f"{__name__}.{name}"), BUILT_IN[name])


def build(name: str, entry: dict[str, Any]) -> Technique:
    """The technique of one config entry, with its settings checked."""
    if "_target_" in entry:
        kind = usercode.find(str(entry["_target_"]))
    elif name in BUILT_IN:
        kind = built_in(name)
    else:
        raise unknown("technique", name, BUILT_IN)
    if not (isinstance(kind, type) and issubclass(kind, Technique)):
        raise UserError(f"{entry['_target_']} should be a dataclass that extends e2am.Technique.")
    if kind.evidence is Technique.evidence:
        raise UserError(f"{kind.__name__} needs an evidence() method, to say whether it acted.")
    settings = {k: v for k, v in entry.items() if k not in ("enabled", "_target_", "source_hash")}
    return check(kind, settings, prefix=f"techniques.{name}.")
