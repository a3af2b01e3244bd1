"""Alternating flip (Jordan, 2024): any two epochs in a row show each image both ways."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from e2am.training.hooks import Technique
from e2am.training.state import Training


@dataclass
class AltFlip(Technique):
    def start(self, training: Training) -> None:
        batches = training.batches
        # Each image starts as the first epoch would have shown it anyway.
        order, _, flips = batches.draw(0)
        first = flips[np.argsort(order)]
        if batches.settings.flip:
            batches.flips_by_image = lambda epoch: first ^ bool(epoch % 2)

    def evidence(self, training: Training) -> dict[str, Any]:
        return {"acted": training.batches.settings.flip and len(training.progress.epochs) > 1}
