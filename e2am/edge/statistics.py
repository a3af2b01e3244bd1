"""What each layer of a checkpoint holds."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from natsort import natsorted
from torch import Tensor

from e2am.edge import per_channel
from e2am.edge.checkpoint import Checkpoint, plain
from e2am.models.max78000 import arithmetic
from e2am.models.max78000.layer import FIELDS


@dataclass
class StoredLayer:
    name: str
    fields: dict[str, float] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    @property
    def kernel(self) -> Tensor | None:
        """The weight of a convolution or a linear layer."""
        weight = self.tensors.get("weight")
        return weight if weight is not None and weight.ndim > 1 else None

    @property
    def bits(self) -> float:
        """0 for float."""
        in_bytes = self.kernel is not None and self.kernel.dtype in (torch.int8, torch.uint8)
        return self.fields.get("weight_bits", 8 if in_bytes else 0)

    @property
    def biases(self) -> int:
        return self.tensors["bias"].numel() if "bias" in self.tensors else 0


def layers(saved: Checkpoint) -> list[StoredLayer]:
    # A safetensors file keeps no order.
    unordered = saved.path.suffix == ".safetensors"
    by_name: dict[str, StoredLayer] = {}
    for key in natsorted(saved.tensors) if unordered else saved.tensors:
        name, _, role = key.rpartition(".")
        name, value = name.removesuffix(".op") or "(top)", saved.tensors[key]
        layer = by_name.setdefault(name, StoredLayer(name))
        if role in FIELDS and value.numel() == 1 and value.isfinite():
            # Through float32's shortest text, so that 0.985 stays 0.985.
            layer.fields[role] = float(str(np.float32(value.item()))) + 0.0
        elif role != "num_batches_tracked":
            layer.tensors[role] = value
    return [layer for layer in by_name.values() if layer.tensors or layer.fields]


def packed_bytes(stored: list[StoredLayer]) -> int | None:
    """Of the weights and biases, or None unless they are in the MAX78000 layout."""
    if not any("weight_bits" in layer.fields for layer in stored):
        return None
    return sum(
        arithmetic.packed_bytes(layer.kernel.numel(), layer.biases, int(layer.bits))
        for layer in stored
        if layer.kernel is not None
    )


def _describe(tensor: Tensor) -> dict[str, Any]:
    values = (tensor.abs() if tensor.is_complex() else tensor).double().flatten().numpy()
    summary = [plain(f(values)) if len(values) else None for f in (np.min, np.max, np.mean)]
    return {
        "elements": len(values),
        "shape": list(tensor.shape),
        "unique": len(np.unique(values)),
        **dict(zip(("min", "max", "mean"), summary, strict=True)),
    }


def describe(layer: StoredLayer) -> dict[str, Any]:
    tensors = {role: _describe(value) for role, value in layer.tensors.items()}
    kernel = layer.kernel
    if kernel is not None and kernel.numel() and kernel.is_floating_point() and not layer.bits:
        tensors["weight"]["int8_error"] = plain(per_channel.relative_error(kernel))
    return {"name": layer.name, **layer.fields, "tensors": tensors}
