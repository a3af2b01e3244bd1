"""Depthwise convolution of a small feature map, as one matrix a channel."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

# A channel's matrix has pixels² entries, so past this size it costs more than it saves.
MAX_PIXELS = 256


@cache
def _spread(height: int, width: int, kernel: int, device: torch.device) -> Tensor:
    """The 0/1 matrix from a kernel's taps to the (input pixel, output pixel) pairs they join."""
    with torch.inference_mode(False):  # The cached tensor also serves later training steps.
        y, x = torch.arange(height).repeat_interleave(width), torch.arange(width).repeat(height)
        dy, dx = y[:, None] - y + kernel // 2, x[:, None] - x + kernel // 2
        reached = (dy >= 0) & (dy < kernel) & (dx >= 0) & (dx < kernel)
        taps = torch.where(reached, dy * kernel + dx, -1).flatten()
        return (taps == torch.arange(kernel**2)[:, None]).float().to(device)


class _Transpose(torch.autograd.Function):
    """A transposed copy in both directions: torch's blocked 2-D copy is much the fastest."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.t().contiguous()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad.t().contiguous()


class SmallDepthwise(nn.Conv2d):
    """Skips the taps that would only meet padding. Its output is channels-last."""

    @staticmethod
    def fits(conv: nn.Conv2d) -> bool:
        kernel = conv.kernel_size[0]
        return (
            conv.groups == conv.in_channels == conv.out_channels
            and conv.kernel_size == (kernel, kernel)
            and kernel % 2 == 1
            and conv.padding == (kernel // 2, kernel // 2)
            and conv.padding_mode == "zeros"
            and conv.stride == conv.dilation == (1, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        pixels, kernel = height * width, self.kernel_size[0]
        if pixels > MAX_PIXELS:
            return super().forward(x)
        rows = x.permute(0, 2, 3, 1).reshape(-1, channels)
        if pixels == 1:
            out = rows * self.weight[:, 0, kernel // 2, kernel // 2]
        else:
            spread = _spread(height, width, kernel, x.device).to(self.weight.dtype)
            matrices = (self.weight.flatten(1) @ spread).view(channels, pixels, pixels)
            planes = _Transpose.apply(rows).view(channels, batch, pixels)
            out = _Transpose.apply(torch.bmm(planes, matrices).view(channels, -1))
        if self.bias is not None:
            out = out + self.bias
        return out.view(batch, height, width, channels).permute(0, 3, 1, 2)
