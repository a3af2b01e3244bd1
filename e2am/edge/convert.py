"""A checkpoint as the bytes of integer, ONNX or Caffe files, each with a line that describes it."""

import io
import logging
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from e2am.data import DataSettings, open_dataset
from e2am.edge import caffe, checkpoint, integer, restore
from e2am.edge.checkpoint import Checkpoint
from e2am.models import MeanStd, stats

log = logging.getLogger(__name__)


def to_integers(saved: Checkpoint, convention: str | None) -> tuple[bytes, str]:
    network = restore.max78000(saved)
    assert network
    convention = convention or integer.faithful_convention(network)
    state, changed = integer.convert(network, convention)
    if changed:
        log.warning(
            "%d biases are rounded otherwise than in training. `e2am evaluate` shows the effect.",
            changed,
        )
    extras = checkpoint.plain(saved.header.get("extras"))
    epoch = saved.record.totals.best_epoch if saved.record else saved.header.get("epoch")
    content: dict = {
        "epoch": checkpoint.plain(epoch) or 0,
        "state_dict": state,
        "arch": checkpoint.plain(saved.header.get("arch")) or network.arch,
        "extras": (extras if isinstance(extras, dict) else {})
        | {"clipping_method": "MAX_BIT_SHIFT"},
    }
    if saved.dataset:
        content["extras"]["e2am_data"] = saved.dataset
    if saved.class_names:
        content["extras"]["e2am_classes"] = saved.class_names
    torch.save(content, buffer := io.BytesIO())
    packed = network.packed_bytes()
    return buffer.getvalue(), f"{packed:,} bytes packed, in the {convention} bias convention"


def _for_calibration(
    saved: Checkpoint, data: DataSettings, model_name: str | None, int8: bool
) -> tuple[nn.Module, MeanStd, Iterator[Tensor] | None, str]:
    """The model, its normalisation, the images to calibrate on, and words for the result."""
    # Only a model that is named on the command line takes its class count from the data.
    unplaced = model_name and not saved.record
    dataset = open_dataset(data, saved.data_fingerprint) if unplaced or int8 else None
    model = restore.model(
        saved, model_name, len(dataset.classes) if dataset else 0, data.image_size
    )
    mean_std = restore.normalisation(saved, model, data)
    if not (dataset and int8):
        return model, mean_std, None, "float32"
    stats.count_macs(model, data.image_size, len(saved.class_names or dataset.classes))
    batches = (x for x, _ in restore.images(dataset, data, mean_std, dataset.train, 32))
    done = f"int8, calibrated on {len(dataset.train):,} training images of {dataset.name}"
    return model, mean_std, batches, done


def to_onnx(
    saved: Checkpoint, data: DataSettings, model_name: str | None, int8: bool
) -> tuple[bytes, str]:
    from e2am.edge import onnx_file

    model, (mean, std), batches, done = _for_calibration(saved, data, model_name, int8)
    log.info("Exporting to ONNX.")
    notes = {"mean": list(mean), "std": list(std), "data": data.name}
    if saved.class_names:
        notes["classes"] = saved.class_names
    content = onnx_file.make(model, data.image_size, notes, batches)
    return content, f"{len(content):,} bytes, {done}"


def to_caffe(
    saved: Checkpoint, data: DataSettings, model_name: str | None, int8: bool
) -> tuple[dict[str, bytes], str]:
    """The files by their suffixes."""
    model, (mean, std), batches, done = _for_calibration(saved, data, model_name, int8)
    network = caffe.Network(model, data.image_size)
    remark = f"The input is (RGB / 255 - mean) / std, with mean {list(mean)} and std {list(std)}."
    files = {".prototxt": network.prototxt(remark).encode(), ".caffemodel": network.caffemodel()}
    if batches:
        files[".calibration.json"] = network.calibration_table(batches).encode()
    return files, f"{len(network.layers) - 1} layers, for {done}"
