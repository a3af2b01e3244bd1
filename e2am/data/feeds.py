"""Ways to get a data set's pixels to the device. All give the same uint8 batches."""

import atexit
import os
import signal
import threading
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from e2am.data.dataset import Dataset
from e2am.data.scratch import Scratch

# From an order and a batch size, those images as (batch, height, width, 3) on the device.
Feed = Callable[[Tensor, int], Iterator[Tensor]]


def _stack(images: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(images))


def _start_worker(_: int) -> None:
    # A new interpreter takes most of a second to unload torch, and only a run whose cache ends the
    # workers early would be billed for it.
    atexit.register(os._exit, 0)
    _outlive_signals()


def _outlive_signals() -> None:
    """Terminals and schedulers signal every process, and the trainer needs its workers to save."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if not hasattr(signal, "sigwaitinfo"):
        return
    trainer = os.getppid()

    def obey_the_trainer_alone() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != trainer:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=obey_the_trainer_alone, daemon=True).start()


def _send(batch: Tensor, device: torch.device) -> Tensor:
    if device.type == "cuda":
        return batch.pin_memory().to(device, non_blocking=True)
    return batch.to(device)


class DecodingFeed:
    """An ordinary DataLoader, which decodes each image from its source every time."""

    def __init__(self, dataset: Dataset, device: torch.device, workers: int) -> None:
        self._device = device
        self._batches: list[list[int]] = []
        self._loader: DataLoader = DataLoader(
            dataset,  # type: ignore[arg-type]
            batch_sampler=self._batches,
            collate_fn=_stack,
            num_workers=workers,
            persistent_workers=workers > 0,
            worker_init_fn=_start_worker,
            pin_memory=device.type == "cuda",
            # A separate generator: drawing from the global one would change the run's dropout.
            generator=torch.Generator(),
        )

    def start_workers(self) -> None:
        """Returns once each of them has delivered an image."""
        if workers := self._loader.num_workers:
            self._batches[:] = [[0]] * workers
            list(self._loader)

    def __call__(self, order: Tensor, batch_size: int) -> Iterator[Tensor]:
        self._batches[:] = [batch.tolist() for batch in order.split(batch_size)]
        return (_send(batch, self._device) for batch in self._loader)


class TensorFeed:
    """Decoded images in one tensor, on the device or in RAM."""

    def __init__(self, pixels: Tensor, device: torch.device) -> None:
        self._pixels, self._device = pixels, device

    def __call__(self, order: Tensor, batch_size: int) -> Iterator[Tensor]:
        for indices in order.to(self._pixels.device).split(batch_size):
            batch = self._pixels.index_select(0, indices)
            yield _send(batch, self._device) if batch.is_cpu else batch


class DiskFeed:
    """Decoded images in a file."""

    def __init__(self, pixels: Scratch, image_size: int, device: torch.device) -> None:
        self._pixels, self._size, self._device = pixels, image_size, device

    def __call__(self, order: Tensor, batch_size: int) -> Iterator[Tensor]:
        length = 3 * self._size**2
        for indices in order.split(batch_size):
            blobs = (self._pixels.read(i * length, (i + 1) * length) for i in indices.tolist())
            batch = torch.frombuffer(bytearray().join(blobs), dtype=torch.uint8)
            yield _send(batch.view(-1, self._size, self._size, 3), self._device)
