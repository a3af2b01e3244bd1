"""Running any kind of model over a test set, metered."""

import logging
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from e2am.common.errors import UserError, first_line
from e2am.common.settings import check
from e2am.data import Dataset, DataSettings, open_dataset
from e2am.data.dataset import USER_DATA
from e2am.edge import integer, restore
from e2am.edge.checkpoint import Checkpoint
from e2am.energy import Meter
from e2am.results.table import hardware_name
from e2am.training import device as devices

log = logging.getLogger(__name__)

BATCH = 64
LATENCY_CALLS = 30
# Images are decoded this many values at a time, outside the metered windows.
_DECODED_VALUES = 2**24
# Energy counters and CPU clocks tick coarsely, so a short test set is run again to fill this.
_LEAST_SEC = 0.5


@dataclass
class Subject:
    run: Callable[[Tensor], Tensor]
    device: torch.device
    dataset: Dataset
    data: DataSettings
    kind: str
    size_bytes: int
    bias_convention: str | None = None


def prepare(
    saved: Checkpoint,
    data: DataSettings,
    limit: int | None,
    device_name: str,
    model_name: str | None,
    bias: str | None,
) -> Subject:
    device, kind = devices.choose(device_name), saved.kind
    if kind in ("integer", "onnx") and device.type != "cpu":
        raise UserError(f"{kind} models are evaluated on the CPU. Leave out --device.")
    if bias and kind != "integer":
        raise UserError(f"--bias is for integer checkpoints, and this is a {kind} model.")
    stated: dict[str, Any] = {}
    network = None
    if kind == "onnx":
        from e2am.edge import onnx_file

        stated = onnx_file.preparation(saved.onnx)
    elif network := restore.max78000(saved):
        stated = {"image_size": 32, "crop_padding": 0}
    # Beyond a run's limit on the user's data, there may be copies of its training images.
    if limit or data.name not in USER_DATA:
        stated["test_limit"] = limit
    data = check(DataSettings, vars(data) | stated, "data.")
    dataset = restore.in_models_classes(_open_as_trained(saved, data), saved)
    if kind == "onnx":
        if "mean" not in stated:
            log.warning(
                "the file does not say how to normalise images, so %s's way is used.", data.name
            )
        session, size = onnx_file.Session(saved.onnx), saved.onnx.ByteSize()
        return Subject(session, device, dataset, data, kind, size)
    model = network or restore.model(saved, model_name, len(dataset.classes), data.image_size)
    size = sum(tensor.nbytes for tensor in saved.tensors.values())
    data = restore.normalised_for(model, saved, data)
    subject = Subject(model.to(device), device, dataset, data, kind, size)
    if network:
        subject.size_bytes = network.packed_bytes()
        if kind == "integer":
            subject.bias_convention = bias or integer.stated_convention(network)
            subject.run = integer.IntegerNetwork(network, subject.bias_convention)
    return subject


def _open_as_trained(saved: Checkpoint, data: DataSettings) -> Dataset:
    dataset = open_dataset(data, saved.data_fingerprint)
    if data.name in USER_DATA and saved.data_fingerprint not in (None, dataset.fingerprint):
        log.warning(
            "these images or their splits are not the run's, so the test split may hold images "
            "that it was trained on."
        )
    return dataset


def _latency_ms(subject: Subject, image: Tensor, sync: Callable[[], None]) -> float:
    seconds = []
    for _ in range(LATENCY_CALLS):
        start = time.perf_counter()
        subject.run(image)
        sync()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)


@torch.no_grad()
def measure(subject: Subject) -> dict[str, Any]:
    dataset, device, side = subject.dataset, subject.device, subject.data.image_size
    gpus, sync = devices.metered(device)
    count = BATCH * max(1, _DECODED_VALUES // (BATCH * 3 * side**2))
    chunks = restore.images(dataset, subject.data, dataset.test, count)
    correct = metered = 0
    with devices.prepared(device, None), Meter(None, gpus, sync) as meter:
        for images, labels in chunks:
            batches = images.to(device).split(BATCH)
            if not metered:
                try:  # This is also the warm-up.
                    logits = subject.run(batches[0])
                except Exception as error:
                    reason = f"cannot take {side}×{side} RGB images ({first_line(error)})"
                    raise UserError(f"the model {reason}.") from None
                restore.check_classes(logits, dataset)
            with meter.window("test"):
                began, again = time.perf_counter(), True
                while again:
                    guesses = torch.cat([subject.run(batch).argmax(1) for batch in batches]).cpu()
                    metered += len(images)
                    again = len(dataset.test) <= count and time.perf_counter() - began < _LEAST_SEC
            correct += int((guesses == labels).sum())
        latency = _latency_ms(subject, batches[0][:1], sync)
    joules, hardware = meter.windows["test"].energy_j, devices.describe(device)
    return {
        "kind": subject.kind,
        "dataset": dataset.name,
        "accuracy": correct / len(dataset.test),
        "correct": correct,
        "images": len(dataset.test),
        "size_bytes": subject.size_bytes,
        "latency_ms": latency,
        "energy_j_per_image": None if joules is None else joules / metered,
        "energy_source": meter.source,
        "hardware": hardware_name(hardware),
        "bias_convention": subject.bias_convention,
    }
