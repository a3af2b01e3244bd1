"""What a pass may change beside its results: tensors, random generators and Python's values."""

import gc
import pickle
import random
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
# How far below a module or a technique values are watched, and how many items of a collection.
DEPTH, ITEMS = 3, 100


def generator_state(device: torch.device) -> Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


class Snapshot:
    """Of the global generators and of some tensors, so that a pass can be undone."""

    def __init__(self, device: torch.device, tensors: Iterable[Tensor] = ()) -> None:
        self._device, self.device_generator = device, generator_state(device)
        self._host = random.getstate(), np.random.get_state(), torch.get_rng_state()
        self.tensors: list[Tensor] = []
        self.values: list[Tensor] = []
        for tensor in tensors:
            self.add(tensor)

    def add(self, tensor: Tensor) -> None:
        self.tensors.append(tensor.detach())
        self.values.append(self.tensors[-1].clone())

    def restore(self) -> None:
        # Backwards, so that of two copies of the same memory the earlier one stays.
        for tensor, value in zip(self.tensors[::-1], self.values[::-1], strict=True):
            tensor.copy_(value)
        random.setstate(self._host[0])
        np.random.set_state(self._host[1])
        torch.set_rng_state(self._host[2])
        if self._device.type == "cuda":
            torch.cuda.set_rng_state(self.device_generator, self._device)


def find_generators() -> list[Any]:
    """Every one in this process, since a model may reach one through any global or closure."""
    found = (item for item in gc.get_objects() if issubclass(type(item), GENERATORS))
    return [item for item in found if not isinstance(item, random.SystemRandom)]


def host_generators(device: torch.device, others: Iterable[Any]) -> dict[str, object]:
    """The states of those that a replay would not draw from."""
    states: dict[str, object] = {
        "Python's random": random.getstate(),
        "numpy.random": pickle.dumps(np.random.get_state()),
    }
    if device.type != "cpu":
        states["torch's generator on the CPU"] = torch.get_rng_state().numpy().tobytes()
    for number, generator in enumerate(others, 1):
        states[f"{type(generator).__name__} no. {number}"] = pickle.dumps(generator)
    return states


def attributes(owners: Iterable[object]) -> dict[tuple[int, str, str], object]:
    """By owner and name, a summary that stays equal while the attribute stays as it is."""
    return {
        (id(owner), type(owner).__name__, name): _summary(value, DEPTH)
        for owner in owners
        for name, value in vars(owner).items()
        if not (isinstance(value, dict | set) and not value)  # A module has a dozen such.
    }


def _summary(value: Any, depth: int) -> object:
    if isinstance(value, int | float | str | np.generic | None):
        return repr(value)
    if isinstance(value, random.SystemRandom):
        return object()  # It has no state to watch.
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes()
    if isinstance(value, np.ndarray) and value.size <= ITEMS:
        return value.tobytes()
    if depth and isinstance(value, dict | list | tuple | set):
        items = list(value.values() if isinstance(value, dict) else value)
        return len(items), [_summary(item, depth - 1) for item in items[-ITEMS:]]
    if depth and hasattr(value, "__dict__") and not isinstance(value, Tensor | nn.Module | type):
        return _summary(vars(value), depth - 1)
    return id(value), value  # Held, so that no other object can take its id.
