"""Reading anyone's weights, as tensors and plain values only."""

import pickle
import re
import zipfile
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from e2am.common.errors import UserError, first_line
from e2am.common.paths import expand
from e2am.models import torch_adapter
from e2am.results import record as records
from e2am.training.checkpoint import BEST_FILE

# A small file can describe far larger tensors than it holds.
MAX_VALUES = 2**31
_STATE_KEYS = ("state_dict", "model_state_dict", "model", "net")
# Left on every name by DataParallel and torch.compile.
_WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+")
_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
_ALLOWED: list[Any] = [
    *(torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD, Namespace, np.dtype),
    *((_NUMPY_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *{type(np.dtype(code)) for code in "?bhilqBHILQefdU"},
]


@dataclass
class Checkpoint:
    path: Path
    tensors: dict[str, Tensor]
    # The file's top-level entries, where the tensors are only one of them.
    header: dict[str, Any] = field(default_factory=dict)
    # Of the run whose folder holds the file.
    record: records.Record | None = None
    # The onnx.ModelProto of an ONNX file.
    onnx: Any = None
    # The `data=` that it was trained on, if it is from e2am.
    dataset: str | None = None
    # In the order of its outputs, if it tells.
    class_names: list[str] | None = None

    def field_values(self, name: str) -> list[float]:
        """One MAX78000 field, of each layer that has it."""
        saved = (value for key, value in self.tensors.items() if key.endswith(f".{name}"))
        return [value.item() for value in saved if value.numel() == 1]

    def recorded(self, section: str) -> dict[str, Any]:
        """A section of its run's config. Empty if it is from no run."""
        return self.record.config.get(section, {}) if self.record else {}

    def set_training_data(self, name: Any, classes: Any) -> None:
        """From whatever a file states."""
        self.dataset = str(name) if name else None
        self.class_names = list(map(str, classes)) if isinstance(classes, list) else None

    @property
    def data_fingerprint(self) -> str | None:
        return self.record.data.get("fingerprint") if self.record else None

    @property
    def kind(self) -> str:
        if self.onnx is not None:
            return "onnx"
        if not any(self.field_values("weight_bits")):
            return "float"
        return "qat" if any(self.field_values("adjust_output_shift")) else "integer"


def plain(value: Any, depth: int = 0) -> Any:
    """As JSON can hold it, and as any program can load it."""
    if isinstance(value, np.generic) or (isinstance(value, Tensor) and value.numel() == 1):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return None
    if isinstance(value, Mapping) and depth < 3:
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth < 3:
        return [plain(item, depth + 1) for item in value]
    return value if isinstance(value, int | float | str | None) else f"<{type(value).__name__}>"


def _unpickle(path: Path, zipped: bool) -> Any:
    if zipped:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > 8 * MAX_VALUES:
                raise UserError(f"{path} unpacks to over 16 GiB, which is the limit.")
            names = archive.namelist()
            if not any(name.endswith("/data.pkl") for name in names):
                raise UserError(f"{path} is a zip archive, but no checkpoint. Unpack it first.")
            if any(name.endswith("/constants.pkl") for name in names):
                raise _needs_code(path, "TorchScript")
            if archive.testzip():  # Torch writes checksums but never checks them.
                raise ValueError("its checksum is wrong")
    try:
        with torch.serialization.safe_globals(_ALLOWED):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if wanted := torch_adapter.refused_global(error):
            raise _needs_code(path, wanted) from None
        if torch_adapter.refused_protocol(error):
            raise UserError(
                f"{path} has a pickle protocol that torch cannot load safely. "
                "Save it with torch.save's default."
            ) from None
        raise ValueError("it is not a pickle of tensors and plain values") from None


def _needs_code(path: Path, what: str) -> UserError:
    return UserError(
        f"{path} needs code to load ({what}), and e2am runs none from a file. "
        "Save the model's state_dict() alone."
    )


def _tensors(state: Mapping) -> dict[str, Tensor]:
    tensors: dict[str, Any] = {}
    for key, value in ((str(key), value) for key, value in state.items()):
        # Torch's pruning and quantization keep weights under other names.
        if key.endswith("_packed_params._packed_params") and isinstance(value, tuple):
            stem = key.removesuffix("_packed_params._packed_params")
            tensors |= {stem + role: v for role, v in zip(("weight", "bias"), value, strict=False)}
        elif key.endswith("_orig") and (mask := f"{key[:-5]}_mask") in state:
            tensors[key[:-5]] = value * state[mask] if value.numel() <= MAX_VALUES else value
        elif not (key.endswith("_mask") and f"{key[:-5]}_orig" in state):
            tensors[key] = value
    return {key: value for key, value in tensors.items() if isinstance(value, Tensor)}


def _from_torch(path: Path, zipped: bool) -> Checkpoint:
    content = _unpickle(path, zipped)
    top = content if isinstance(content, Mapping) else {}
    nested = {key: value for key, value in top.items() if isinstance(value, Mapping)}
    state = next((nested[key] for key in _STATE_KEYS if key in nested), None) or max(
        [top, *nested.values()], key=lambda m: sum(t.numel() for t in _tensors(m).values())
    )
    header = {} if state is top else {str(key): value for key, value in top.items()}
    saved, extras = Checkpoint(path, _tensors(state), header), nested.get("extras", {})
    saved.set_training_data(extras.get("e2am_data"), extras.get("e2am_classes"))
    return saved


def _by_content(path: Path) -> Checkpoint:
    with path.open("rb") as file:
        start = file.read(64)
    if start[8:10] == b'{"':
        return Checkpoint(path, load_file(path))
    if start.startswith((b"PK", b"\x80")):
        return _from_torch(path, zipped=start.startswith(b"PK"))
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, and no checkpoint. Run `git lfs pull`.")
    if start and path.suffix.lower() == ".onnx":
        from e2am.edge import onnx_file

        model, tensors = onnx_file.read(path)
        saved, stated = Checkpoint(path, tensors, onnx=model), onnx_file.stated(model)
        saved.set_training_data(stated.get("data"), stated.get("classes"))
        return saved
    raise UserError(
        f"{path} is {'not a checkpoint' if start else 'empty'}. "
        "Give a torch, safetensors or .onnx file, or a run's folder."
    )


def _record_beside(path: Path) -> records.Record | None:
    stored = path.with_name("run.json")
    if path.name != BEST_FILE or not stored.is_file():
        return None
    try:
        return records.parse(stored.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"cannot use {stored}: {error}.") from None


def _weights_file(given: str) -> Path:
    path = expand(given)
    if not path.is_dir():
        return path
    if (path / BEST_FILE).exists():
        return path / BEST_FILE
    if (path / "run.json").exists():
        raise UserError(f"the run {path} has no weights: it is unfinished, or none were kept.")
    inside = sorted(str(best.parent) for best in path.glob(f"runs/*/{BEST_FILE}"))
    hint = f" Choose one, such as {inside[-1]}." if inside else ""
    raise UserError(f"{path} is a folder, but not a run's.{hint}")


def read(given: str) -> Checkpoint:
    path = _weights_file(given)
    try:
        saved = _by_content(path)
    except UserError:
        raise
    except Exception as error:  # The parsers raise nearly every type.
        if isinstance(error, OSError) and error.filename:
            raise UserError(f"cannot read {path} ({error.strerror}).") from None
        raise UserError(f"{path} is truncated or damaged ({first_line(error)[:120]}).") from None
    tensors = {key: value for key, value in saved.tensors.items() if not value.is_meta}
    if not tensors:
        raise UserError(f"{path} is not a checkpoint: it holds no weights.")
    if sum(value.numel() for value in tensors.values()) > MAX_VALUES:
        raise UserError(f"{path} holds over {MAX_VALUES:,} values, which is the limit.")
    saved.tensors = {
        _WRAPPERS.sub("", key): (value.dequantize() if value.is_quantized else value.to_dense())
        for key, value in ((key, value.detach()) for key, value in tensors.items())
    }
    saved.record = _record_beside(path)
    if saved.record:
        saved.set_training_data(saved.recorded("data").get("name"), saved.record.class_names)
    return saved
