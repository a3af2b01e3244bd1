"""Pretend CUDA graphs, with the traps of real ones, on the CPU or on the pretend card.

A capture records the operators and leaves every tensor as it was. A replay runs those operators on
the same memory, and no Python. Reading a value spoils a capture, which then leaves its stream
current and the generator unusable. There are no memory pools, cuDNN or other threads.
"""

import weakref
from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
READS = {aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default}
alive = weakref.WeakSet()


class Stream:
    def wait_stream(self, other):
        pass


class Generator:
    is_capturing = False

    def clone_state(self):
        return Generator()

    def graphsafe_set_state(self, other):
        self.is_capturing = other.is_capturing


DEFAULT_STREAM, generator = Stream(), Generator()
streams = [DEFAULT_STREAM]


@contextmanager
def on_stream(stream):
    depth = len(streams)
    streams.append(stream)
    try:
        yield
    finally:
        del streams[depth:]


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _memory(tensor):
    return tensor.untyped_storage().data_ptr()


def _on_host(leaf):
    """The same memory, without autograd's history or the pretend card's wrapping."""
    if isinstance(leaf, torch.Tensor):
        return vars(leaf).get("inner", leaf).detach()
    return torch.device("cpu") if isinstance(leaf, torch.device) else leaf


class MeteredTraining(TorchDispatchMode):
    def __init__(self, device_type):
        super().__init__()
        self.device_type, self.is_spoilt = device_type, False
        self.tape, self.made, self.earlier = [], {}, {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        devices = {tensor.device.type for tensor in _tensors((args, kwargs))}
        devices |= {kwargs["device"].type} if kwargs.get("device") else set()
        if self.device_type not in devices or operator.is_view:
            return operator(*args, **kwargs)
        is_copy = operator in (aten.copy_.default, aten._to_copy.default)
        if operator in READS or (is_copy and len(devices) > 1):
            self.is_spoilt = True
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        with _disable_current_modes():
            inputs = tree_map(_on_host, (args, kwargs))
            for tensor in _tensors(inputs):
                if _memory(tensor) not in self.made and _memory(tensor) not in self.earlier:
                    storage = tensor.untyped_storage()
                    self.earlier[_memory(tensor)] = storage, storage.clone()
        result = operator(*args, **kwargs)
        if torch.Tag.inplace_view not in operator.tags:
            with _disable_current_modes():
                outputs = [_on_host(tensor) for tensor in _tensors(result)]
            self.made |= {_memory(t): t for t in outputs if _memory(t) not in self.earlier}
            self.tape.append((operator, inputs, outputs))
        return result

    def undo(self):
        with _disable_current_modes():
            for storage, saved in self.earlier.values():
                storage.copy_(saved)
            for tensor in self.made.values():
                if tensor.is_floating_point():
                    tensor.fill_(torch.nan)  # Nothing has been computed yet.


class Graph:
    device_type = "cpu"
    # Inside it, the CPU's generator is the device's.
    drawing = staticmethod(nullcontext)

    def __init__(self):
        alive.add(self)

    def replay(self):
        no_autocast = torch.autocast("cpu", enabled=False)
        with _disable_current_modes(), self.drawing(), torch.no_grad(), no_autocast:
            for operator, (args, kwargs), outputs in self.tape:
                for slot, value in zip(outputs, _tensors(operator(*args, **kwargs)), strict=True):
                    if _memory(slot) != _memory(value):
                        slot.copy_(value)


@contextmanager
def capturing(graph, stream=None, capture_error_mode="global"):
    assert stream is not DEFAULT_STREAM, "CUDA graphs must be captured on a non-default stream"
    streams.append(stream)
    generator.is_capturing, recorder = True, MeteredTraining(graph.device_type)
    with graph.drawing():
        draws = torch.get_rng_state()
    try:
        with recorder:
            yield
    finally:
        recorder.undo()
        with graph.drawing():
            torch.set_rng_state(draws)
        if recorder.is_spoilt:
            raise RuntimeError(
                "CUDA error: operation failed due to a previous error during capture"
            )
        graph.tape, generator.is_capturing = recorder.tape, False
        streams.pop()


def install(patch=setattr):
    """With `monkeypatch.setattr` as `patch`, for one test."""
    replacements = {
        "CUDAGraph": Graph,
        "graph": capturing,
        "Stream": Stream,
        "stream": on_stream,
        "current_stream": lambda *_: streams[-1],
        "default_generators": {None: generator, 0: generator},
    }
    for name, replacement in replacements.items():
        patch(torch.cuda, name, replacement)
