"""One MAX78000 layer, in float or fake-quantized, with the vendor's state_dict layout."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from e2am.models.max78000.arithmetic import fitting_shift, round_half_up, to_grid

# The one-element tensors beside each layer's weights, and their values in float training.
FIELDS = {
    "output_shift": 0.0,
    "weight_bits": 0.0,
    "bias_bits": 0.0,
    "quantize_activation": 0.0,
    "adjust_output_shift": 0.0,
    "shift_quantile": 1.0,
}
# BatchNorm's output is divided by this, so that four deviations fit in the chip's range.
NORM_DIVISOR = 4


class Layer(nn.Module):
    """A `wide` layer is the last: its sums go out as they are."""

    def __init__(self, op: nn.Conv2d | nn.Linear, pool: bool = False, wide: bool = False) -> None:
        super().__init__()
        self.op, self.pool, self.wide = op, pool, wide
        self.bn = None if wide else nn.BatchNorm2d(len(op.weight))
        for name, value in FIELDS.items():
            self.register_buffer(name, torch.tensor([value]))
        # The same as numbers, since reading a buffer would wait for the device.
        self.fields = dict(FIELDS)
        self.register_load_state_dict_pre_hook(Layer._take_saved_form)

    @property
    def bits(self) -> int:
        return int(self.fields["weight_bits"])

    def shift(self) -> Tensor:
        return fitting_shift(list(self.op.parameters()), self.fields["shift_quantile"])

    def weigh(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if isinstance(self.op, nn.Linear):
            return F.linear(x.flatten(1), weight, bias)
        x = F.max_pool2d(x, 2) if self.pool else x
        return F.conv2d(x, weight, bias, padding=self.op.padding)

    def forward(self, x: Tensor) -> Tensor:
        if self.bits:
            # Sixteen-bit sums would not be the chip's.
            with torch.autocast(x.device.type, enabled=False):
                x = self.weigh(x.float(), *self._quantized())
        else:
            x = self.weigh(x, self.op.weight, self.op.bias)
        if self.bn is not None:
            x = self.bn(x) / NORM_DIVISOR
        if self.wide:
            return x
        x = F.hardtanh(x, 0, 127 / 128)
        return round_half_up(x, 128) if self.fields["quantize_activation"] else x

    def _quantized(self) -> tuple[Tensor, Tensor | None]:
        shift = self.shift()
        self.get_buffer("output_shift").copy_(shift)
        scale, bias = shift.exp2(), self.op.bias
        weight = to_grid(self.op.weight, self.bits, scale)
        return weight, None if bias is None else to_grid(bias, int(self.fields["bias_bits"]), scale)

    @torch.no_grad()
    def fold(self) -> None:
        """Move BatchNorm into the weights, and remove it."""
        if (bn := self.bn) is not None:
            assert bn.running_mean is not None and bn.running_var is not None
            assert self.op.bias is not None
            gain = bn.weight / (NORM_DIVISOR * (bn.running_var + bn.eps).sqrt())
            self.op.weight.mul_(gain.view(-1, 1, 1, 1))
            self.op.bias.sub_(bn.running_mean).mul_(gain).add_(bn.bias / NORM_DIVISOR)
            self.bn = None

    def quantize(self, bits: int, bias_bits: int, quantile: float) -> None:
        self.fold()
        values = {"weight_bits": bits, "bias_bits": bias_bits, "shift_quantile": quantile}
        for name, value in {**values, "quantize_activation": 1, "adjust_output_shift": 1}.items():
            # Read back, so that it is rounded as it will be in a checkpoint.
            self.fields[name] = self.get_buffer(name).fill_(value).item()

    @torch.no_grad()
    def settle(self) -> None:
        """Round the biases for good. Conversion can keep more bits than training used."""
        before = None
        # Rounding may lower the shift, and never raises it.
        while self.op.bias is not None and (shift := self.shift().item()) != before:
            self.op.bias.copy_(to_grid(self.op.bias, int(self.fields["bias_bits"]), 2.0**shift))
            if not self.op.bias.isfinite().all():
                return
            before = shift

    def _take_saved_form(self, state: dict[str, Any], prefix: str, *_: Any) -> None:
        """Take the form of the saved layer: folded or not, with or without its optional parts."""
        if f"{prefix}bn.running_mean" not in state:
            self.bn = None
        elif self.bn is not None and f"{prefix}bn.weight" not in state:
            state |= {f"{prefix}bn.{name}": value for name, value in self.bn.named_parameters()}
        if f"{prefix}op.bias" not in state:
            self.op.register_parameter("bias", None)
        for name, value in FIELDS.items():
            self.fields[name] = state.setdefault(prefix + name, torch.tensor([value])).item()
