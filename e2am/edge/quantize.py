"""Turn a QAT checkpoint into MAX78000 integers, or a float one into int8 ONNX (--out FILE.onnx)."""

from __future__ import annotations

import io
import logging
from argparse import Namespace
from typing import TYPE_CHECKING

from e2am.edge import options
from e2am.errors import UserError
from e2am.paths import expand
from e2am.results import files

if TYPE_CHECKING:
    from e2am.edge.checkpoint import Checkpoint

log = logging.getLogger(__name__)


def _integers(found: Checkpoint, args: Namespace) -> tuple[bytes, str]:
    import torch

    from e2am.edge import checkpoint, integer, restore

    network = restore.max78000(found)
    assert network
    convention = args.bias or integer.faithful_convention(network)
    state, changed = integer.convert(network, convention)
    if changed:
        log.warning(
            "%d biases are rounded otherwise than in training. `e2am evaluate` shows the effect.",
            changed,
        )
    extras = checkpoint.plain(found.header.get("extras"))
    epoch = found.record.totals.best_epoch if found.record else found.header.get("epoch")
    content: dict = {
        "epoch": checkpoint.plain(epoch) or 0,
        "state_dict": state,
        "arch": checkpoint.plain(found.header.get("arch")) or network.arch,
        "extras": (extras if isinstance(extras, dict) else {})
        | {"clipping_method": "MAX_BIT_SHIFT"},
    }
    if found.dataset:
        content["extras"]["e2am_data"] = found.dataset
    torch.save(content, buffer := io.BytesIO())
    packed = network.packed_bytes()
    return buffer.getvalue(), f"{packed:,} bytes packed, in the {convention} bias convention"


def _onnx(found: Checkpoint, args: Namespace) -> tuple[bytes, str]:
    from e2am.edge import onnx_file, restore
    from e2am.models import stats

    data = restore.data_settings(found, args.data, args.data_root, train_limit=args.calibration)
    # Only a model that is named on the command line takes its class count from the data.
    unplaced = args.model and not found.record
    dataset = restore.open_data(data) if unplaced or not args.float else None
    classes = len(dataset.classes) if dataset else 0
    model = restore.model(found, args.model, classes, data.image_size)
    mean_std, batches, done = restore.normalisation(found, model, data), None, "float32"
    if dataset and not args.float:
        stats.count_macs(model, data.image_size, classes)
        batches = (x for x, _ in restore.images(dataset, data, mean_std, dataset.train, 32))
        done = f"int8, calibrated on {len(dataset.train):,} training images of {dataset.name}"
    log.info("Exporting to ONNX.")
    notes = {"mean": list(mean_std[0]), "std": list(mean_std[1]), "data": data.name}
    content = onnx_file.make(model, data.image_size, notes, batches)
    return content, f"{len(content):,} bytes, {done}"


def _check_route(found: Checkpoint, to_onnx: bool, args: Namespace) -> None:
    if found.kind in ("integer", "onnx"):
        raise UserError(f"{found.path} is already an {found.kind} model. Give its source.")
    if found.kind == "qat" and (to_onnx or args.float):
        raise UserError("a QAT checkpoint becomes MAX78000 integers. Write --out FILE.pth.tar.")
    if found.kind == "float" and (args.bias or not to_onnx):
        if found.record and "qat" in found.record.techniques:
            raise UserError("this run ended before qat began, so its model is float. Train longer.")
        raise UserError(
            f"{found.path} is a float model. For int8 ONNX, write --out FILE.onnx, without --bias. "
            "For the MAX78000, train with techniques.qat.enabled=true."
        )


def main(argv: list[str]) -> None:
    parser = options.parser("quantize", __doc__)
    parser.add_argument("--out", required=True, type=expand, metavar="FILE")
    parser.add_argument(
        "--calibration", type=options.count, default=512, metavar="N", help="images (default: 512)"
    )
    parser.add_argument("--float", action="store_true", help="ONNX: fold BatchNorm, and stop there")
    args = parser.parse_args(argv)

    from e2am.edge import checkpoint

    found, out = checkpoint.read(args.checkpoint), args.out
    to_onnx = out.suffix.lower() == ".onnx"
    _check_route(found, to_onnx, args)
    if out.is_dir() or (out.exists() and out.samefile(found.path)):
        raise UserError(f"--out {out} is a folder, or the checkpoint itself. Name a new file.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(out) as partial:
            partial.touch()  # Fails now, and not after the work.
            content, summary = (_onnx if to_onnx else _integers)(found, args)
            partial.write_bytes(content)
    except OSError as error:
        raise UserError(f"cannot write {out} ({error.strerror}).") from None
    print(f"Wrote {out}: {summary}.")
