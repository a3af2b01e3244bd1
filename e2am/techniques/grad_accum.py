"""One optimiser update for several batches."""

from dataclasses import dataclass
from typing import Any

from e2am.common.settings import Count
from e2am.training.hooks import Technique
from e2am.training.state import Training


@dataclass
class GradAccum(Technique):
    steps: Count

    out_of_memory_advice = "With smaller batches, techniques.grad_accum keeps the effective batch."

    def start(self, training: Training) -> None:
        training.batches_per_update = self.steps

    def evidence(self, training: Training) -> dict[str, Any]:
        several_batches = len(training.batches.dataset.train) > training.settings.batch_size
        return {"acted": self.steps > 1 and several_batches, "updates": training.progress.updates}
