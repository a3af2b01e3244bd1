"""Splits a stretch of work among labels, without making a card wait."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from time import perf_counter, process_time
from typing import Any

import torch


class Stopwatch:
    """On a CUDA card its seconds are the card's, so host work that hides behind kernels is free."""

    def __init__(self, device: torch.device) -> None:
        self._device_type = device.type
        # By label, without the spans inside it.
        self.seconds: Any = Counter()
        self.cpu_seconds: Any = Counter()
        self.entered: Counter = Counter()
        self._open: list[Hashable] = [None]
        self._marks: list[tuple[Hashable, Any, float]] = []

    @property
    def current(self) -> Hashable:
        return self._open[-1]

    def charge(self, label: Hashable) -> None:
        """The time since the last call goes to this label, or to nobody if it is None."""
        if self._device_type == "cuda":
            if torch.cuda.is_current_stream_capturing():
                return
            stamp: Any = torch.cuda.Event(enable_timing=True)
            stamp.record()
        else:
            if self._device_type == "mps":
                torch.mps.synchronize()
            stamp = perf_counter()
        self._marks.append((label, stamp, process_time()))

    def enter(self, label: Hashable) -> None:
        self.charge(self.current)
        self._open.append(label)
        self.entered[label] += 1

    def leave(self) -> None:
        self.charge(self._open.pop())

    @contextmanager
    def span(self, label: Hashable) -> Iterator[None]:
        self.enter(label)
        try:
            yield
        finally:
            self.leave()

    def add_up(self) -> None:
        """Call it once the device has caught up."""
        marks, self._marks = self._marks, []
        for (_, began, cpu_began), (label, ended, cpu_ended) in pairwise(marks):
            if label is not None:
                on_card = self._device_type == "cuda"
                self.seconds[label] += began.elapsed_time(ended) / 1e3 if on_card else ended - began
                self.cpu_seconds[label] += cpu_ended - cpu_began
