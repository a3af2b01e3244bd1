"""The optimiser that a run starts with: any of torch's or timm's, by timm's name for it."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from e2am.common.errors import first_line, unknown
from e2am.common.settings import Settings


@dataclass
class OptimizerSettings(Settings):
    name: str = "adamw"
    args: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.name == "adamw" and not self.args:
            return
        import timm.optim  # Late, since a report imports techniques, and so this file.

        if self.name not in timm.optim.list_optimizers():
            raise unknown("optimizer", self.name, map(str, timm.optim.list_optimizers()))
        if {"lr", "weight_decay"} & set(self.args):
            raise ValueError("its lr and weight_decay are train.lr and train.weight_decay")
        try:  # One step shows wrong arguments, and those that need a closure or another package.
            with torch.random.fork_rng(devices=[]):
                layer = nn.Linear(2, 2)
                optimizer = build(layer, 1e-3, 0.0, self)
                layer(torch.ones(2)).sum().backward()
                optimizer.step()
        except Exception as error:
            raise ValueError(
                f"{self.name} cannot take a plain step ({first_line(error)})"
            ) from None
        if hasattr(optimizer, "eval"):
            raise ValueError(f"{self.name} keeps other weights for evaluation, which e2am does not")


def build(
    model: nn.Module, lr: float, weight_decay: float, settings: OptimizerSettings | None = None
) -> torch.optim.Optimizer:
    """With weight decay on matrices and kernels only."""
    settings = settings or OptimizerSettings()
    trained = [p for p in model.parameters() if p.requires_grad]
    groups: Any = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": weight_decay},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    if settings.name == "adamw":
        return torch.optim.AdamW(groups, lr=lr, **{"fused": True, **settings.args})
    import timm.optim

    return timm.optim.create_optimizer_v2(groups, settings.name, lr=lr, **settings.args)
