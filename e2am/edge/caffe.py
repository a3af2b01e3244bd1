"""A float model as the Caffe files and the int8 calibration table that NVDLA's compiler reads."""

import json
import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn
from torch.fx.passes.shape_prop import ShapeProp
from torch.nn.utils.fusion import fuse_conv_bn_eval

from e2am.common.errors import UserError, first_line

INPUT = "data"
_RELUS = (nn.ReLU, F.relu, torch.relu, "relu", "relu_")
_SUMS = (operator.add, operator.iadd, torch.add, "add", "add_")
# They change no value. Caffe's InnerProduct flattens its input by itself.
_PASSED = (nn.Identity, nn.Dropout, nn.Flatten, torch.flatten, "flatten", "contiguous")


@dataclass
class Layer:
    name: str
    kind: str
    inputs: list[str]
    parameters: str = ""
    blobs: list[Tensor] = field(default_factory=list)


class Network:
    """BatchNorm is folded into the convolution before it."""

    def __init__(self, model: nn.Module, image_size: int) -> None:
        try:
            self._graph = fx.symbolic_trace(model.eval())
            ShapeProp(self._graph).propagate(torch.zeros(1, 3, image_size, image_size))
        except Exception as error:
            raise UserError(f"torch cannot trace this model ({first_line(error)}).") from None
        shape = f"shape {{ dim: 1 dim: 3 dim: {image_size} dim: {image_size} }}"
        self.layers = {INPUT: Layer(INPUT, "Input", [], f"input_param {{ {shape} }}")}
        # For each of torch's nodes, the layer whose output it is.
        self._outputs: dict[fx.Node, str] = {}
        refused: dict[str, str] = {}
        for node in self._graph.graph.nodes:
            if reason := self._add(node):
                refused.setdefault(
                    reason, str(node.target) if node.op == "call_module" else node.name
                )
                self._outputs[node] = INPUT
        if refused:
            listed = "; ".join(f"{name} ({reason})" for reason, name in list(refused.items())[:8])
            raise UserError(f"NVDLA's int8 compiler has no layer for {listed}.")

    def _add(self, node: fx.Node) -> str | None:
        """Or says what it is, if it cannot be added."""
        if node.op in ("placeholder", "output"):
            self._outputs[node] = INPUT
            return None
        module: Any = (
            self._graph.get_submodule(str(node.target)) if node.op == "call_module" else None
        )
        kind = node.target if module is None else type(module)
        inputs = [self._outputs[other] for other in node.args if isinstance(other, fx.Node)]
        layer = Layer(node.name if node.name != INPUT else f"{INPUT}_layer", "", inputs)
        if kind in _PASSED:
            self._outputs[node] = inputs[0]
            return None
        if kind is nn.BatchNorm2d:
            return self._fold(node, module)
        if kind in _RELUS:
            layer.kind = "ReLU"
        elif kind in _SUMS and len(inputs) == 2 and not node.kwargs and _same_shapes(node):
            layer.kind, layer.parameters = "Eltwise", "eltwise_param { operation: SUM }"
        elif kind is nn.Linear and len(_shape(node)) == 2:
            layer.kind, layer.blobs = "InnerProduct", _weights(module)
            layer.parameters = f"inner_product_param {{ num_output: {module.out_features} }}"
        elif kind is nn.Conv2d:
            if (
                module.groups > 1
                or module.padding_mode != "zeros"
                or isinstance(module.padding, str)
            ):
                return "a grouped convolution, or one with another padding than zeros"
            layer.kind, layer.parameters = "Convolution", _convolution(module)
            layer.blobs = _weights(module)
        elif kind in (nn.AdaptiveAvgPool2d, nn.MaxPool2d):
            if not (pooling := _pooling(node, module)):
                return f"a {kind.__name__} whose output would have another size in Caffe"
            layer.kind, layer.parameters = "Pooling", f"pooling_param {{ {pooling} }}"
        else:
            return "a constant" if node.op == "get_attr" else getattr(kind, "__name__", str(kind))
        self.layers[layer.name], self._outputs[node] = layer, layer.name
        return None

    def _fold(self, node: fx.Node, norm: nn.BatchNorm2d) -> str | None:
        before: Any = node.args[0]
        conv = self._graph.get_submodule(before.target) if before.op == "call_module" else None
        if type(conv) is not nn.Conv2d or len(before.users) > 1 or norm.running_mean is None:
            return "a BatchNorm2d that cannot be folded into a convolution"
        if before.name in self.layers:  # Or the convolution was refused.
            self.layers[before.name].blobs = _weights(fuse_conv_bn_eval(conv, norm))
        # The convolution's values are now those after the norm.
        self._outputs[node] = self._outputs.pop(before)
        return None

    def prototxt(self, remark: str) -> str:
        blocks = [f"# {remark}", 'name: "e2am"']
        for layer in self.layers.values():
            lines = [f'name: "{layer.name}"', f'type: "{layer.kind}"']
            lines += [*(f'bottom: "{name}"' for name in layer.inputs), f'top: "{layer.name}"']
            body = "".join(f"  {line}\n" for line in [*lines, layer.parameters] if line)
            blocks.append(f"layer {{\n{body}}}")
        return "\n".join(blocks) + "\n"

    def caffemodel(self) -> bytes:
        """A NetParameter with the layers' names and weights, by caffe.proto's field numbers."""

        def blob(values: Tensor) -> bytes:
            shape = _field(7, _field(1, b"".join(map(_varint, values.shape))))
            return _field(7, shape + _field(5, values.numpy().astype("<f4").tobytes()))

        layers = (
            _field(1, layer.name.encode())
            + _field(2, layer.kind.encode())
            + b"".join(map(blob, layer.blobs))
            for layer in self.layers.values()
            if layer.blobs
        )
        return _field(1, b"e2am") + b"".join(_field(100, layer) for layer in layers)

    @torch.no_grad()
    def calibration_table(self, batches: Iterable[Tensor]) -> str:
        """For the input and each layer, the symmetric scale that just holds its largest value."""
        largest = dict.fromkeys(self.layers, 0.0)
        outputs = {node: name for node, name in self._outputs.items() if node.op != "output"}

        class Watcher(fx.Interpreter):
            def run_node(self, node: fx.Node) -> Any:
                values = super().run_node(node)
                if name := outputs.get(node):
                    largest[name] = max(largest[name], float(values.abs().max()))
                return values

        for batch in batches:
            Watcher(self._graph).run(batch)
        table = {
            name: {"scale": (top or 1.0) / 127, "min": -top, "max": top, "offset": 0}
            for name, top in largest.items()
        }
        return json.dumps(table, indent=1) + "\n"


def _shape(node: Any) -> torch.Size:
    return node.meta["tensor_meta"].shape


def _same_shapes(node: fx.Node) -> bool:
    return all(
        "tensor_meta" in other.meta and _shape(other) == _shape(node)
        for other in node.all_input_nodes
    )


def _weights(layer: Any) -> list[Tensor]:
    bias = torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias
    return [layer.weight.detach(), bias.detach()]


def _sides(name: str, sides: Any) -> str:
    return f"{name}_h: {sides[0]} {name}_w: {sides[1]}"


def _convolution(conv: nn.Conv2d) -> str:
    sides = map(_sides, ("kernel", "stride", "pad"), (conv.kernel_size, conv.stride, conv.padding))
    dilation = "".join(f" dilation: {n}" for n in conv.dilation) if conv.dilation != (1, 1) else ""
    return f"convolution_param {{ num_output: {conv.out_channels} {' '.join(sides)}{dilation} }}"


def _pooling(node: fx.Node, pool: Any) -> str | None:
    side, pooled = _shape(node.args[0])[2:], _shape(node)[2:]
    if isinstance(pool, nn.AdaptiveAvgPool2d):
        return f"pool: AVE {_sides('kernel', side)}" if pooled == (1, 1) else None
    if not all(isinstance(n, int) for n in (pool.kernel_size, pool.stride, pool.padding)):
        return None
    # Caffe rounds the output's size up, and torch down.
    caffes = [math.ceil((n + 2 * pool.padding - pool.kernel_size) / pool.stride) + 1 for n in side]
    geometry = f"kernel_size: {pool.kernel_size} stride: {pool.stride} pad: {pool.padding}"
    return f"pool: MAX {geometry}" if caffes == list(pooled) and pool.dilation == 1 else None


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited field of a protocol buffer."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content
