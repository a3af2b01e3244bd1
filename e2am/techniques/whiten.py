"""A frozen first convolution that whitens the training images' patches."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from e2am.common.settings import Positive
from e2am.training.hooks import Technique
from e2am.training.state import Training

# Enough for the covariance of a small patch.
SAMPLE_PIXELS = 2**21


def whitening_filters(patches: Tensor, count: int, eps: float) -> Tensor:
    """The strongest `count` directions of (samples, features), each scaled to unit power."""
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    return (directions / (variances.clamp(min=0) + eps).sqrt()).T.flip(0)[:count]


@dataclass
class Whiten(Technique):
    eps: Positive

    @torch.no_grad()
    def start(self, training: Training) -> None:
        self._filters = 0
        conv = next((m for m in training.model.modules() if isinstance(m, nn.Conv2d)), None)
        if training.pretrained or conv is None or conv.weight.shape[1] != 3 or len(conv.weight) < 2:
            return
        data = training.batches.dataset
        count = max(1, SAMPLE_PIXELS // data.image_size**2)
        # Evenly spread, since a folder's images come class by class.
        sample = data.train[:: max(1, len(data.train) // count)]
        images = torch.cat([batch.cpu() for batch, _ in training.batches.plain(sample, 256)])
        patches = F.unfold(images, conv.kernel_size, stride=conv.kernel_size).mT.flatten(0, 1)
        filters = whitening_filters(patches.double(), len(conv.weight) // 2, self.eps)
        # With its negative beside it, a filter loses nothing to the activation that follows.
        both = torch.cat([filters, -filters])
        conv.weight[: len(both)] = both.view(-1, *conv.weight.shape[1:]).float()
        # Filters left over are still random, and have to learn.
        conv.weight.requires_grad_(len(both) < len(conv.weight))
        self._filters = len(both)

    def evidence(self, training: Training) -> dict[str, Any]:
        return {"acted": self._filters > 0, "filters": self._filters}
