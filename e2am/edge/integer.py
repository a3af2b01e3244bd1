"""From a quantization-aware network to integers, and exact inference on those."""

import torch
from torch import Tensor, nn

from e2am.models.max78000.arithmetic import round_half_up, to_integers
from e2am.models.max78000.layer import Layer
from e2am.models.max78000.networks import Network


def faithful_convention(network: Network) -> str:
    """The vendor's current convention keeps only as many bits of a bias as of a weight."""
    biased = [layer for layer in network.layers().values() if layer.op.bias is not None]
    fits = all(layer.fields["bias_bits"] <= layer.bits for layer in biased)
    return "adi" if fits else "accumulator"


def stated_convention(network: Network) -> str:
    """Of an integer network. At 8 bits the two are read alike."""
    layers = network.layers().values()
    signalled = any(layer.bits < 8 == layer.fields["bias_bits"] for layer in layers)
    return "accumulator" if signalled else "adi"


def _bias_gain(bits: int, convention: str) -> int:
    return 2 ** (8 - bits) if convention == "adi" else 1


@torch.no_grad()
def convert(network: Network, convention: str) -> tuple[dict[str, Tensor], int]:
    """The integer state_dict, and how many of its biases are rounded otherwise than in training."""
    state, changed = dict(network.state_dict()), 0
    for name, layer in network.layers().items():
        shift, bits = layer.shift(), layer.bits
        state[f"{name}.op.weight"] = to_integers(layer.op.weight / shift.exp2(), bits).contiguous()
        state[f"{name}.output_shift"] = shift.view(1)
        state[f"{name}.adjust_output_shift"] = torch.zeros(1)
        state[f"{name}.quantize_activation"] = torch.ones(1)
        state[f"{name}.bias_bits"] = torch.tensor([float(bits if convention == "adi" else 8)])
        if layer.op.bias is None:
            continue
        bias, trained_bits = layer.op.bias / shift.exp2(), int(layer.fields["bias_bits"])
        if convention == "adi":
            stored = to_integers(bias, bits) * 2 ** (bits - 1)
        else:
            stored = to_integers(bias, bits + 7)
        state[f"{name}.op.bias"] = stored
        trained = to_integers(bias, trained_bits) * 2.0 ** (bits + 7 - trained_bits)
        changed += int((stored * _bias_gain(bits, convention) != trained).sum())
    return state, changed


class IntegerNetwork(nn.Module):
    """What the chip computes, on a CPU. The logits are the last layer's raw sums."""

    pixel_mean_std = Network.pixel_mean_std

    def __init__(self, network: Network, convention: str) -> None:
        super().__init__()
        self._steps = [self._prepare(layer, convention) for layer in network.layers().values()]

    @staticmethod
    def _prepare(layer: Layer, convention: str) -> tuple[Layer, Tensor, Tensor, float]:
        weight = layer.op.weight.detach().double()
        bias = torch.zeros(len(weight)) if layer.op.bias is None else layer.op.bias.detach()
        bias = bias.double() * _bias_gain(layer.bits, convention)
        scale = 2.0 ** (layer.fields["output_shift"] - layer.bits + 1)
        # Float32 is exact while no partial sum can pass 2^24, in whatever order it is added.
        reach = (128 * weight.abs().flatten(1).sum(1) + bias.abs()).max() + 0.5 / scale
        dtype = torch.float32 if reach < 2**24 else torch.float64
        return layer, weight.to(dtype), bias.to(dtype), scale

    def forward(self, images: Tensor) -> Tensor:
        x = to_integers(images, 8)
        with torch.backends.nnpack.flags(enabled=False):  # Its Winograd transform rounds.
            for layer, weight, bias, scale in self._steps:
                x = layer.weigh(x.to(weight.dtype), weight, bias)
                if not layer.wide:
                    x = round_half_up(x * scale).clamp_(0, 127)
        return x.flatten(1)
