"""The limits of chips and their compilers, as their documents and sources give them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from torch import nn

from e2am.common.errors import UserError
from e2am.edge import restore
from e2am.edge.checkpoint import Checkpoint
from e2am.edge.statistics import StoredLayer
from e2am.models.max78000 import networks
from e2am.models.max78000.arithmetic import BIT_WIDTHS, MAX_SHIFT, misfits

WEIGHT_BYTES, BIAS_BYTES, BIASED_CHANNELS, LAYERS, CHANNELS = 442_368, 2048, 512, 32, 1024
LOWEST_MEAN = {"int8": -127, "int16": -32_767, "fp16": -65_504}
WHOLE = "all layers"
_GEOMETRY = {
    "stride": (1, "use stride 1, after a pooling layer"),
    "padding": (2, "pad by 0, 1 or 2"),
    "dilation": (1, "use an ordinary convolution"),
    "groups": (1, "use an ordinary convolution"),
}
# Parts of the names, in torch, timm and ONNX, of activations and norms that the chip lacks.
_MISSING = (
    *("gelu", "erf", "silu", "swish", "sigmoid", "tanh", "mish", "leaky", "prelu", "softplus"),
    *("relu6", "layernorm", "groupnorm", "instancenorm", "responsenorm"),
)


@dataclass
class Failure:
    layer: str
    quantity: str
    value: float | str
    limit: float | str
    cure: str


def _over(layer: str, quantity: str, value: int, limit: int, cure: str) -> Iterator[Failure]:
    if value > limit:
        yield Failure(layer, quantity, value, limit, cure)


def _layer_limits(layer: StoredLayer) -> Iterator[Failure]:
    assert layer.kernel is not None
    name, (outputs, inputs, *sides) = layer.name, layer.kernel.shape
    kind = "channels" if sides else "features"
    yield from _over(name, f"input {kind}", inputs, CHANNELS, "narrow or pool the layer before it")
    yield from _over(name, f"output {kind}", outputs, CHANNELS, "narrow it")
    cure = "narrow it, or train it without a bias"
    yield from _over(name, "biased channels", layer.biases, BIASED_CHANNELS, cure)
    if len(sides) > 1 and sides not in ([1, 1], [3, 3]):
        size = "×".join(map(str, sides))
        yield Failure(name, "kernel", size, "1×1 or 3×3", "use one or more 3×3 layers")
    if not layer.bits:
        return
    if layer.bits not in BIT_WIDTHS:
        yield Failure(name, "weight bits", layer.bits, "1, 2, 4 or 8", "train it at one of these")
        return
    shift = layer.fields.get("output_shift", 0) + 8 - layer.bits
    if abs(shift) > MAX_SHIFT:
        cure = "its weights are too " + ("large" if shift > 0 else "small") + "; rescale them"
        yield Failure(name, "output_shift + 8 − bits", shift, f"±{MAX_SHIFT}", cure)
    if layer.fields.get("adjust_output_shift") == 0 and layer.kernel.numel():
        top, wrong = 2 ** (int(layer.bits) - 1), misfits(layer.kernel.float(), int(layer.bits))
        if len(wrong):
            allowed, cure = f"whole, {-top} to {top - 1}", "convert it again with e2am quantize"
            yield Failure(name, "a weight", f"{wrong[0].item():g}", allowed, cure)


def _totals(weighted: list[StoredLayer]) -> Iterator[Failure]:
    sizes = {
        layer.name: math.ceil(layer.tensors["weight"].numel() * (layer.bits or 8) / 8)
        for layer in weighted
    }
    largest = max(sizes, key=sizes.__getitem__)
    cure = f"use fewer bits or channels, first in {largest} ({sizes[largest]:,} bytes)"
    yield from _over(WHOLE, "weight bytes", sum(sizes.values()), WEIGHT_BYTES, cure)
    widest = max(weighted, key=lambda layer: layer.biases)
    cure = f"train some layers without a bias, first {widest.name} ({widest.biases:,})"
    yield from _over(WHOLE, "bias bytes", sum(layer.biases for layer in weighted), BIAS_BYTES, cure)
    yield from _over(WHOLE, "layers", len(weighted), LAYERS, "use fewer layers")


def _structure(
    saved: Checkpoint, named: str | None, classes: int
) -> tuple[dict[str, dict], dict[str, str]]:
    """Each convolution's geometry, and each operation's kind."""
    if saved.onnx is not None:
        from e2am.edge import onnx_file

        return onnx_file.convolutions(saved.onnx), onnx_file.operations(saved.onnx)
    modules = dict(restore.model(saved, named, classes).named_modules())
    geometry = {
        name.removesuffix(".op"): {
            "stride": conv.stride,
            "padding": () if isinstance(conv.padding, str) else conv.padding,
            "dilation": conv.dilation,
            "groups": [conv.groups],
        }
        for name, conv in modules.items()
        if isinstance(conv, nn.Conv2d)
    }
    return geometry, {name: type(module).__name__ for name, module in modules.items()}


def max78000(
    saved: Checkpoint, stored: list[StoredLayer], named: str | None
) -> tuple[list[Failure], list[str]]:
    """The failures, and notes on what the check could not see."""
    weighted = [layer for layer in stored if layer.kernel is not None]
    if not weighted:
        raise UserError(f"{saved.path} has no convolution or linear layer to check.")
    failures = [*_totals(weighted), *(f for layer in weighted for f in _layer_limits(layer))]
    notes = ["Fitting in weight memory is necessary, not sufficient: placement matters too."]
    if not all(layer.bits for layer in weighted):
        notes.append("Float weights are counted at 8 bits. They must still be quantized.")
    if others := [
        f"{layer.name}.{role}"
        for layer in stored
        for role, tensor in layer.tensors.items()
        if tensor.ndim > 1 and role != "weight"
    ]:
        cure = "keep to convolutions and linear layers, each with one `weight`"
        failures.append(Failure(others[0], "tensors of no known layer", len(others), 0, cure))
    try:
        geometry, operations = _structure(saved, named, len(weighted[-1].tensors["weight"]))
    except UserError as error:
        if networks.recognise(saved.tensors) and not failures:
            raise  # A known network that cannot be run is damaged.
        notes.append(f"Strides, padding, groups and activations are unchecked: {error}")
        return failures, notes
    for name, settings in geometry.items():
        for key, values in settings.items():
            failures += _over(name, key, max(values, default=0), *_GEOMETRY[key])
    for name, kind in operations.items():
        if kind.lower() in ("elu", "selu", "celu") or any(p in kind.lower() for p in _MISSING):
            cure = "train with ReLU and BatchNorm"
            failures.append(Failure(name, "operation", kind, "ReLU, Abs or none", cure))
    return failures, notes


def nvdla(stored: list[StoredLayer], precision: str) -> tuple[list[Failure], list[str]]:
    """The compiler's check is one-sided, and comes before calibration."""
    cure = "fold BatchNorm into the convolution (e2am quantize does), or normalise the input"
    means = {
        layer.name: layer.tensors["running_mean"].double()
        for layer in stored
        if "running_mean" in layer.tensors
    }
    failures, limit = [], LOWEST_MEAN[precision]
    for name, values in means.items():
        if values.isnan().any():
            failures.append(Failure(name, "running mean", "nan", limit, "train it again"))
        elif (values < limit).any():
            lowest = max(values.min().item(), -1e300)
            failures.append(
                Failure(name, f"running mean {int(values.argmin())}", lowest, limit, cure)
            )
    return failures, [f"Checked the means of {len(means)} BatchNorm layers, and nothing else."]
