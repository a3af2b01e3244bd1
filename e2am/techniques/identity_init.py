"""Convolutions start close to passing their input through."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from e2am.common.settings import Positive
from e2am.training.hooks import Technique
from e2am.training.state import Training


@dataclass
class IdentityInit(Technique):
    depthwise_std: Positive
    depthwise_width: Positive

    @torch.no_grad()
    def start(self, training: Training) -> None:
        self._layers = 0
        convs = [m for m in training.model.modules() if isinstance(m, nn.Conv2d)]
        for conv in [] if training.pretrained else convs[1:]:
            size = conv.kernel_size[0]
            if conv.kernel_size != (size, size) or size % 2 == 0 or size == 1:
                continue
            if conv.groups == 1:
                nn.init.dirac_(conv.weight[: conv.in_channels])
            elif conv.groups == conv.in_channels:
                # Random, and large only near the centre: a small map meets no other taps.
                offsets = torch.arange(size) - size // 2
                bell = torch.exp(-(offsets**2) / (2 * self.depthwise_width**2))
                spread = self.depthwise_std * bell[:, None] * bell
                conv.weight.copy_(torch.randn(conv.weight.shape) * spread)
            else:
                continue
            self._layers += 1

    def evidence(self, training: Training) -> dict[str, Any]:
        return {"acted": self._layers > 0, "layers": self._layers}
