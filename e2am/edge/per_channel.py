"""Per-channel quantization to bytes, in place of torch's deprecated `quantize_per_channel`."""

import numpy as np
import torch
from torch import Tensor

# Values handled at a time, so that every pass after the first stays in the cache.
_CHUNK = 2**18
# Below this, a call's overhead counts for more than its speed, and NumPy's is the lower.
_SMALL = 2**13


def quantize(values: Tensor, scales: Tensor, zero_points: Tensor, axis: int) -> Tensor:
    """Float32 on a CPU to uint8 in the same memory layout, rounding ties to even."""
    shape = [-1] + [1] * (values.ndim - axis - 1)
    if values.numel() < _SMALL:
        few = values.numpy() * np.reciprocal(scales.numpy()).reshape(shape)
        np.rint(few, out=few)
        few += zero_points.numpy().astype(np.float32).reshape(shape)
        np.minimum(np.maximum(few, 0, out=few), 255, out=few)
        return torch.from_numpy(few.astype(np.uint8))
    gains, offsets = scales.reciprocal().view(shape), zero_points.float().view(shape)
    if axis == 0 or values.numel() <= _CHUNK:
        return (values * gains).round_().add_(offsets).clamp_(0, 255).to(torch.uint8)
    result = torch.empty_like(values, dtype=torch.uint8)
    rows = max(1, _CHUNK // values[0].numel())
    scratch = torch.empty_like(values[:rows])
    for part, out in zip(values.split(rows), result.split(rows), strict=True):
        scaled = torch.mul(part, gains, out=scratch[: len(part)])
        out.copy_(scaled.round_().add_(offsets).clamp_(0, 255))
    return result


def relative_error(weight: Tensor) -> float:
    """The RMS error of symmetric int8 with a scale for each output, over the weight's RMS."""
    rows = weight.float().flatten(1)
    scales = rows.abs().amax(1).clamp(min=1e-30) / 127
    stored = quantize(rows, scales, torch.full((len(rows),), 128), 0)
    return float(((stored.float() - 128) * scales[:, None] - rows).norm() / rows.norm())
