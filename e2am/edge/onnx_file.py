"""ONNX files: reading, running, and making one with onnxruntime's quantizer."""

import json
import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from e2am.common.errors import UserError, first_line

try:
    import onnx
    import onnxruntime
    import onnxscript  # noqa: F401  (torch's exporter needs it)
    from onnxruntime import quantization
except ImportError as error:
    raise UserError(
        f"ONNX needs the edge extra ({error.name} is missing): "
        "pip install onnx onnxruntime onnxscript"
    ) from None

# The metadata entry that says how images were prepared.
_INPUT_KEY = "e2am_input"
_PRODUCTS = ("Conv", "Gemm", "MatMul")
# Where the products that work on integers take their weights.
_WEIGHT_AT = {
    "ConvInteger": 1,
    "MatMulInteger": 1,
    "QLinearConv": 3,
    "QLinearMatMul": 3,
    "QGemm": 3,
}
_BATCH_NORM_INPUTS = ("weight", "bias", "running_mean", "running_var")


def _label(node: Any) -> str:
    return node.name or node.output[0]


def read(path: Path) -> tuple[Any, dict[str, Tensor]]:
    """The model, and its layers' constants under the names that a state_dict would give them."""
    model = onnx.load(path)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    tensors = {}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            stored[node.output[0]] = node.attribute[0].t
        if node.op_type in ("DequantizeLinear", "Identity") and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
        inputs = []
        if node.op_type in (*_PRODUCTS, "BatchNormalization", "LayerNormalization"):
            inputs = node.input[1:]
        elif node.op_type in _WEIGHT_AT:
            inputs = [node.input[_WEIGHT_AT[node.op_type]]]
        for role, name in zip(_BATCH_NORM_INPUTS, inputs, strict=False):
            if name in stored:
                value = torch.tensor(onnx.numpy_helper.to_array(stored[name]))
                across = "MatMul" in node.op_type and value.ndim == 2
                tensors[f"{_label(node)}.{role}"] = value.T if across else value
    return model, tensors


def convolutions(model: Any) -> dict[str, dict[str, list[int]]]:
    """Each convolution's geometry, under torch's names."""
    names = {"strides": "stride", "pads": "padding", "dilations": "dilation", "group": "groups"}
    return {
        _label(node): {
            names[a.name]: list(a.ints) or [a.i] for a in node.attribute if a.name in names
        }
        for node in model.graph.node
        if node.op_type in ("Conv", "ConvInteger", "QLinearConv")
    }


def operations(model: Any) -> dict[str, str]:
    return {_label(node): node.op_type for node in model.graph.node}


def stated(model: Any) -> dict[str, Any]:
    """What e2am noted in a file that it made."""
    text = next((entry.value for entry in model.metadata_props if entry.key == _INPUT_KEY), "{}")
    return dict(json.loads(text))


def preparation(model: Any) -> dict[str, Any]:
    """The data settings that the file gives: its image size, and maybe its mean and std."""
    if not model.graph.input:
        raise UserError("the ONNX model takes no input.")
    settings = {key: value for key, value in stated(model).items() if key in ("mean", "std")}
    sides = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim][2:]
    return settings | ({"image_size": sides[0]} if sides and sides[0] > 3 else {})


class Session:
    """Runs a model on the CPU, on batches of torch images."""

    def __init__(self, model: Any) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        # Without VNNI, x86's fast int8 products saturate, and the accuracy would be the CPU's.
        options.add_session_config_entry("session.x64quantprecision", "1")
        # Threads that spin between calls would be billed as work.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:
            raise UserError(f"onnxruntime cannot load the model ({first_line(error)}).") from None
        self._input = self._session.get_inputs()[0]

    def __call__(self, images: Tensor) -> Tensor:
        fixed = self._input.shape[0]
        size = fixed if isinstance(fixed, int) and fixed > 0 else len(images)
        outputs = []
        for part in images.split(size):
            filled = part if len(part) == size else part[torch.arange(size) % len(part)]
            logits = self._session.run(None, {self._input.name: filled.numpy()})[0]
            outputs.append(torch.from_numpy(logits)[: len(part)])
        return torch.cat(outputs)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterable[Tensor]) -> None:
        self._batches = ({"images": batch.numpy()} for batch in batches)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._batches, None)


def _export(model: nn.Module, size: int, path: Path) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        torch.onnx.export(
            model,
            (torch.zeros(2, 3, size, size),),
            path,
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            external_data=False,
            verbose=False,
        )
    except Exception as error:
        reason = first_line(error.__cause__ or error)
        raise UserError(f"torch cannot export this model to ONNX ({reason}).") from None


def make(
    model: nn.Module, size: int, notes: dict[str, Any], calibration: Iterable[Tensor] | None
) -> bytes:
    """The model with BatchNorm folded: in int8 if there are images to calibrate on, else float."""
    with tempfile.TemporaryDirectory() as folder:
        exported, folded, quantized = (Path(folder, f"{n}.onnx") for n in range(3))
        _export(model, size, exported)
        quantization.quant_pre_process(exported, folded, skip_symbolic_shape=True)
        result = onnx.load(folded)
        if calibration is not None:
            # Beside LayerNorm, sums and GRN span too wide a range for 8 bits, and stay in float.
            kinds = operations(result)
            normed = "LayerNormalization" in kinds.values()
            # The quantizer writes a file that cannot load if two of these share their scales.
            unfolded = [name for name, kind in kinds.items() if kind == "BatchNormalization"]
            quantization.quantize_static(
                folded,
                quantized,
                _Calibration(calibration),
                per_channel=True,
                op_types_to_quantize=list(_PRODUCTS) if normed else None,
                nodes_to_exclude=unfolded,
            )
            result = onnx.load(quantized)
    # The exporter's notes hold stack traces, with the paths of this computer.
    graph: Any = result.graph
    for part in [
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ]:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    onnx.helper.set_model_props(result, {_INPUT_KEY: json.dumps(notes)})
    return result.SerializeToString()
