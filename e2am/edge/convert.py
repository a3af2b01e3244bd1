"""A checkpoint as the bytes of integer, ONNX or Caffe files, each with a line that describes it."""

import io
import logging
from pathlib import Path

import torch

from e2am.data import DataSettings, open_dataset
from e2am.edge import caffe, checkpoint, integer, restore
from e2am.edge.checkpoint import Checkpoint
from e2am.models import stats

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


def from_float(
    saved: Checkpoint, data: DataSettings, model_name: str | None, int8: bool, out: Path
) -> tuple[dict[Path, bytes], str]:
    """ONNX or Caffe, by the suffix of `out`. Int8 is calibrated on the training images."""
    dataset = None
    if needs_images(saved, model_name, int8):
        dataset = open_dataset(data, saved.data_fingerprint)
    classes = len(dataset.classes) if dataset else 0
    model = restore.model(saved, model_name, classes, data.image_size)
    data = restore.normalised_for(model, saved, data)
    mean, std, batches, done = list(data.mean), list(data.std), None, "float32"
    if dataset and int8:
        stats.count_macs(model, data.image_size, len(saved.class_names or dataset.classes))
        batches = (x for x, _ in restore.images(dataset, data, dataset.train, 32))
        done = f"int8, calibrated on {len(dataset.train):,} training images of {dataset.name}"
    if out.suffix.lower() == ".onnx":
        from e2am.edge import onnx_file

        log.info("Exporting to ONNX.")
        notes = {"mean": mean, "std": std, "data": data.name}
        if saved.class_names:
            notes["classes"] = saved.class_names
        content = onnx_file.make(model, data.image_size, notes, batches)
        return {out: content}, f"{len(content):,} bytes, {done}"
    network = caffe.Network(model, data.image_size)
    remark = f"The input is (RGB / 255 - mean) / std, with mean {mean} and std {std}."
    files = {".prototxt": network.prototxt(remark).encode(), ".caffemodel": network.caffemodel()}
    if batches:
        files[".calibration.json"] = network.calibration_table(batches).encode()
    summary = f"{len(network.layers) - 1} layers, for {done}"
    return {out.with_suffix(suffix): content for suffix, content in files.items()}, summary


def needs_images(saved: Checkpoint, model_name: str | None, int8: bool) -> bool:
    """Without calibration, only a model that the user names needs the data, for its class count."""
    return int8 or bool(model_name and not saved.record)
