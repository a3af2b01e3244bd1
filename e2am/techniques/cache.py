"""Decode every image once, and keep the bytes."""

from dataclasses import dataclass
from typing import Any, Literal

import torch

from e2am.common import limits
from e2am.common.settings import NonNegative
from e2am.data import Dataset
from e2am.data.feeds import DiskFeed, TensorFeed
from e2am.data.scratch import Scratch
from e2am.training.hooks import Lever, Technique
from e2am.training.state import Training

# The model needs the rest.
SHARE_OF_FREE_VRAM = 0.25


@dataclass
class Cache(Technique):
    place: Literal["auto", "device", "ram", "disk"]
    max_memory_mb: NonNegative | None

    out_of_memory_advice = "techniques.cache.place=disk keeps the images out of memory."
    waiting_gpu_advice = "techniques.cache.enabled=true takes data loading out of the step."
    lever = Lever(changes_training=False, purpose="loading")

    def start(self, training: Training) -> None:
        batches, device = training.batches, training.device
        count, size = len(batches.dataset), batches.dataset.image_size
        self._bytes = self.memory_bytes(batches.dataset)
        self._place = self._choose_place(device, training.ranks.local_size)
        # The run's loader does the decoding, so its workers help.
        chunks = batches.feed(torch.arange(count), training.settings.batch_size)
        if self._place == "disk":
            scratch = Scratch(ram_bytes=0)
            for chunk in chunks:
                scratch.append(chunk.cpu().numpy().tobytes())
            batches.feed = DiskFeed(scratch.seal(), size, device)
        else:
            home = device if self._place == "device" else "cpu"
            pixels = torch.empty((count, size, size, 3), dtype=torch.uint8, device=home)
            for chunk, slot in zip(chunks, pixels.split(training.settings.batch_size), strict=True):
                slot.copy_(chunk)
            batches.feed = TensorFeed(pixels, device)

    def _choose_place(self, device: torch.device, copies: int) -> str:
        if self.place != "auto":
            return "ram" if self.place == "device" and device.type == "cpu" else self.place
        limited = self.max_memory_mb is not None
        if limited and self._bytes > (self.max_memory_mb or 0) * 2**20:
            return "disk"
        if device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
            if self._bytes <= SHARE_OF_FREE_VRAM * free:
                return "device"
        if not limited and copies * self._bytes > limits.available_bytes() / 2:
            return "disk"
        return "device" if device.type == "mps" else "ram"

    def evidence(self, training: Training) -> dict[str, Any]:
        return {"acted": True, "bytes": self._bytes, "place": self._place}

    def memory_bytes(self, dataset: Dataset) -> int:
        return len(dataset) * 3 * dataset.image_size**2
