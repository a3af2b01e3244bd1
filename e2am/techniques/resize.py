"""Progressive resizing: small images early in training, and full size late."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from e2am.common.settings import Share
from e2am.models import stats
from e2am.training.budget import share_done
from e2am.training.hooks import Stages, Technique
from e2am.training.state import Training


@dataclass
class Resize(Technique):
    start_scale: Share
    until_fraction: Share
    stages: Stages

    work_follows = ("share",)

    def start(self, training: Training) -> None:
        self._full = full = training.batches.dataset.image_size
        growth = (1 - self.start_scale) / self.stages
        wanted = [round(full * (self.start_scale + growth * n)) for n in range(self.stages)]
        allowed = [size for size in wanted if stats.takes_size(training.model, size)]
        # In place of a size that the model refuses comes the next one that it takes.
        self._sizes = [min((s for s in allowed if s >= size), default=full) for size in wanted]
        self.state["updates_by_size"] = {}

    def before_step(self, training: Training) -> None:
        stage = int(self.stages * share_done(training) / self.until_fraction)
        self._size = self._sizes[stage] if stage < self.stages else self._full

    def adjust_batch(
        self, training: Training, images: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self._size == self._full:
            return images, labels
        small = F.interpolate(images, self._size, mode="bilinear")
        layout = torch.contiguous_format if images.is_contiguous() else torch.channels_last
        return small.contiguous(memory_format=layout), labels

    def after_update(self, training: Training) -> None:
        counts = self.state["updates_by_size"]
        counts[str(self._size)] = counts.get(str(self._size), 0) + 1

    def evidence(self, training: Training) -> dict[str, Any]:
        acted = bool(self.state["updates_by_size"].keys() - {str(self._full)})
        return {"acted": acted, **self.state}

    def work_signature(self) -> int:
        return self._size
