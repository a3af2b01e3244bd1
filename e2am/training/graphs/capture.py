"""Capturing a function of tensors as a CUDA graph, and replaying it."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

# None stands for the gradient of a weight that has none.
Results = Sequence[Tensor | None]
Pass = Callable[..., Results]


@contextmanager
def on_side_stream(stream: torch.cuda.Stream) -> Iterator[None]:
    """Its work follows all that came before, and precedes all that comes after."""
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        torch.cuda.current_stream().wait_stream(stream)


class Graph:
    """It has a memory pool to itself, so no other graph's replay overwrites its results."""

    def __init__(self, function: Pass, inputs: Sequence[Tensor], stream: torch.cuda.Stream) -> None:
        """This runs the function's Python, and computes nothing."""
        self._inputs = [tensor.clone() for tensor in inputs]
        self._graph = torch.cuda.CUDAGraph()
        generator = torch.cuda.default_generators[inputs[0].device.index]
        generator_before, was_collecting = generator.clone_state(), gc.isenabled()
        gc.disable()  # Collecting an earlier run's graph would spoil this capture.
        try:
            # A capture that fails does not leave its stream, so an outer context must.
            # The loader's pinning thread calls CUDA meanwhile, which only thread_local allows.
            with (
                on_side_stream(stream),
                torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"),
            ):
                self._results = function(*self._inputs)
        except BaseException:
            # Its state may still be marked as capturing, and would then refuse every draw.
            generator.graphsafe_set_state(generator_before)
            raise
        finally:
            if was_collecting:
                gc.enable()

    def replay(self, inputs: Sequence[Tensor]) -> Results:
        """The next replay overwrites these results."""
        for slot, tensor in zip(self._inputs, inputs, strict=True):
            slot.copy_(tensor)
        self._graph.replay()
        return self._results
