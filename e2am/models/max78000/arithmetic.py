"""The MAX78000's rounding and scales. Nothing here waits for a device."""

import math
from typing import Any

import torch
from torch import Tensor

BIT_WIDTHS = (1, 2, 4, 8)
MAX_SHIFT = 15


class _Round(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, steps: float) -> Tensor:
        return (values * steps).add_(0.5).floor_().div_(steps)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def round_half_up(values: Tensor, steps: float = 1) -> Tensor:
    """To a multiple of 1/steps. Ties go up, unlike torch.round's. Gradients pass straight on."""
    return _Round.apply(values, steps)


def to_integers(values: Tensor, bits: int) -> Tensor:
    """The range from -1 to 1 as signed integers of this width, still in a float tensor."""
    top = 2 ** (bits - 1)
    return round_half_up(values * top).clamp(-top, top - 1)


def misfits(values: Tensor, bits: int) -> Tensor:
    """Those of the values that are no signed integer of this width."""
    top = 2 ** (bits - 1)
    return values[(values < -top) | (values >= top) | (values != values.round())]


def to_grid(values: Tensor, bits: int, scale: Tensor | float = 1.0) -> Tensor:
    """What integers of this width can hold of the values, at the values' scale."""
    return to_integers(values / scale, bits) * (scale / 2 ** (bits - 1))


@torch.no_grad()
def fitting_shift(parameters: list[Tensor], quantile: float) -> Tensor:
    """The least power of two that holds this share of the magnitudes."""
    sizes = torch.cat([parameter.flatten() for parameter in parameters]).abs()
    place = quantile * (len(sizes) - 1)
    # As torch.quantile, which would sort everything at every step.
    largest = sizes.topk(len(sizes) - math.floor(place)).values
    size = largest[-1].lerp(largest[-2:][0], place % 1)
    return size.log2().ceil().clamp(-MAX_SHIFT, MAX_SHIFT)


def packed_bytes(weights: int, biases: int, bits: int) -> int:
    """Weights packed, and a byte a bias. With 0 bits, all are float32."""
    return math.ceil(weights * bits / 8) + biases if bits else 4 * (weights + biases)
