"""RandAugment, by torchvision: a few random changes of colour and geometry to each image."""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor
from torchvision.transforms import v2

from e2am.common.settings import Count, Whole
from e2am.training.draws import BatchDraws
from e2am.training.hooks import Technique
from e2am.training.state import Training


@dataclass
class Randaugment(Technique):
    operations: Annotated[Count, Field(le=14)]
    magnitude: Annotated[Whole, Field(le=30)]
    images_per_draw: Count

    def start(self, training: Training) -> None:
        transform, draws = v2.RandAugment(self.operations, self.magnitude), BatchDraws(training, 1)
        self.state["images"] = 0

        def augment(pixels: Tensor) -> Tensor:
            self.state["images"] += len(pixels)
            groups = pixels.permute(0, 3, 1, 2).contiguous().split(self.images_per_draw)
            with draws.seed_next_batch():
                return torch.cat([transform(group) for group in groups]).permute(0, 2, 3, 1)

        training.batches.augment = augment

    def evidence(self, training: Training) -> dict[str, Any]:
        return {"acted": self.state["images"] > 0, "images": self.state["images"]}
