"""Global response normalisation with a hand-written backward pass and few full-size temporaries."""

from typing import Any

import torch
from timm.layers.grn import GlobalResponseNorm
from torch import Tensor


class _Grn(torch.autograd.Function):
    """x · (1 + weight · norm / (mean norm + eps)) + bias, for x of (batch, pixels, channels)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        scratch = x * x
        norm = _pixel_sum(scratch).to(weight.dtype).sqrt()
        inverse_mean = (norm.mean(2, keepdim=True) + eps).reciprocal_()
        relative = norm * inverse_mean
        scale = (relative * weight).add_(1).to(x.dtype)
        ctx.save_for_backward(x, weight, norm, inverse_mean, relative, scale)
        return torch.addcmul(bias.to(x.dtype), x, scale, out=scratch)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, norm, inverse_mean, relative, scale = ctx.saved_tensors
        scratch = grad * x
        d_scale = _pixel_sum(scratch).to(weight.dtype)
        d_weight = d_scale * relative
        through_mean = (d_weight * weight).mean(2, keepdim=True)
        d_norm = (d_scale * weight).sub_(through_mean).mul_(inverse_mean)
        # Torch gives an all-zero channel's norm the subgradient 0.
        slope = d_norm.div_(norm).nan_to_num_(0.0, 0.0, 0.0).to(x.dtype)
        d_x = torch.mul(grad, scale, out=scratch).addcmul_(x, slope)
        return d_x, d_weight.sum((0, 1)), grad.sum((0, 1)).to(weight.dtype), None


def _pixel_sum(x: Tensor) -> Tensor:
    return x if x.shape[1] == 1 else x.sum(1, keepdim=True)


class FastGrn(GlobalResponseNorm):
    def forward(self, x: Tensor) -> Tensor:
        if x.dtype == torch.float16:
            x = x.float()  # Squares overflow float16 from 256 on.
        channels_first = self.channel_dim == 1
        if channels_first:
            x = x.permute(0, 2, 3, 1)
        with torch.autocast(x.device.type, enabled=False):
            out = _Grn.apply(x.flatten(1, 2), self.weight, self.bias, self.eps).view(x.shape)
        return out.permute(0, 3, 1, 2) if channels_first else out
