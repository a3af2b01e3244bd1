"""Dense layers and patch convolutions as plain matrix products."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from e2am.energy.codecarbon_adapter import cpu_name
from e2am.models.torch_adapter import onednn_has_linear, onednn_linear


@cache
def _onednn_beats_mkl() -> bool:
    """MKL, torch's float32 default, leaves AVX-512 unused on AMD processors. oneDNN does not."""
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and "AMD" in (cpu_name() or "")
        and onednn_has_linear()
    )


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        grad = grad.contiguous()
        return (
            onednn_linear(grad, weight.t()) if for_x else None,
            _weight_gradient(grad, x) if for_weight else None,
            grad.sum(0) if for_bias else None,
        )


def _weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    # oneDNN copies a transposed left operand, so the narrower of the two goes there,
    # unless transposing the result back would cost more than that saves.
    rows, inputs = x.shape
    if grad.shape[1] > inputs and rows > 2 * inputs:
        return onednn_linear(x.t(), grad.t()).t().contiguous()
    return onednn_linear(grad.t(), x.t())


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`, on the faster of the CPU's matrix libraries."""
    plain_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if x.is_cpu and plain_float32 and not torch.compiler.is_compiling() and _onednn_beats_mkl():
        rows = _OneDnnLinear.apply(x.reshape(-1, x.shape[-1]), weight, bias)
        return rows.view(*x.shape[:-1], -1)
    return F.linear(x, weight, bias)


class FastLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class PatchConv(nn.Conv2d):
    """A convolution whose windows do not overlap, 1×1 included. Its output is channels-last."""

    @staticmethod
    def fits(conv: nn.Conv2d) -> bool:
        plain = conv.groups == 1 and conv.dilation == (1, 1) and conv.padding == (0, 0)
        return plain and conv.kernel_size == conv.stride

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        kh, kw = self.kernel_size
        rows, columns = height // kh, width // kw
        if rows == 0 or columns == 0:
            return super().forward(x)  # For torch's error message.
        if (rows * kh, columns * kw) != (height, width):
            x = x[:, :, : rows * kh, : columns * kw]
        patches = x.reshape(batch, channels, rows, kh, columns, kw).permute(0, 2, 4, 1, 3, 5)
        out = linear(patches.reshape(batch, rows, columns, -1), self.weight.flatten(1), self.bias)
        return out.permute(0, 3, 1, 2)
