"""Mixup and CutMix, by timm: each image is blended or patched with another, and so is its label."""

from dataclasses import dataclass
from typing import Any

import timm.data
import torch
import torch.nn.functional as F
from torch import Tensor

from e2am.common.settings import NonNegative, Share
from e2am.training.draws import BatchDraws
from e2am.training.hooks import Technique
from e2am.training.state import Training


@dataclass
class Mixup(Technique):
    alpha: NonNegative
    cutmix_alpha: NonNegative
    probability: Share

    def __post_init__(self) -> None:
        if not (self.alpha or self.cutmix_alpha):
            raise ValueError("alpha and cutmix_alpha cannot both be 0")

    def start(self, training: Training) -> None:
        self._classes, self._draws = len(training.batches.dataset.classes), BatchDraws(training, 0)
        self._mix = timm.data.Mixup(
            mixup_alpha=self.alpha,
            cutmix_alpha=self.cutmix_alpha,
            prob=self.probability,
            label_smoothing=0,  # The trainer smooths the labels.
            num_classes=self._classes,
        )
        self.state["mixed_labels"] = torch.zeros((), dtype=torch.int64, device=training.device)

    def adjust_batch(
        self, training: Training, images: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        paired = len(images) // 2 * 2  # The last image of an odd batch has no partner.
        targets = F.one_hot(labels, self._classes).float()
        if paired:
            with self._draws.seed_next_batch():
                _, targets[:paired] = self._mix(images[:paired], labels[:paired])
        mixed = (targets.amax(1) < 0.999).sum()
        self.state["mixed_labels"] = self.state["mixed_labels"].to(mixed.device) + mixed
        return images, targets

    def evidence(self, training: Training) -> dict[str, Any]:
        mixed = int(self.state["mixed_labels"])
        return {"acted": mixed > 0, "mixed_labels": mixed}
