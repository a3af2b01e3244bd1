"""The optimiser that every run starts with."""

import torch
from torch import nn


def build(model: nn.Module, lr: float, weight_decay: float) -> torch.optim.Optimizer:
    """AdamW, with weight decay on matrices and kernels only."""
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": weight_decay},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=lr, fused=True)
