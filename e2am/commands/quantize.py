"""Turn a QAT checkpoint into MAX78000 integers, or a float one into int8 ONNX (--out FILE.onnx)
or into Caffe files with a calibration table for NVDLA (--out FILE.prototxt)."""

from __future__ import annotations

from argparse import Namespace
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

from e2am.commands import edge_flags
from e2am.common import files
from e2am.common.errors import UserError
from e2am.common.paths import expand

if TYPE_CHECKING:
    from e2am.edge.checkpoint import Checkpoint


def _check_route(saved: Checkpoint, from_float: bool, args: Namespace) -> None:
    from e2am.techniques import BUILT_IN, built_in

    if saved.kind in ("integer", "onnx"):
        raise UserError(f"{saved.path} is already an {saved.kind} model. Give its source.")
    if saved.kind == "qat" and (from_float or args.float):
        raise UserError("a QAT checkpoint becomes MAX78000 integers. Write --out FILE.pth.tar.")
    if saved.kind == "float" and (args.bias or not from_float):
        name = next(name for name in BUILT_IN if built_in(name).quantizes_model)
        if saved.record and name in saved.record.techniques:
            raise UserError(
                f"this run ended before {name} began, so its model is float. Train longer."
            )
        raise UserError(
            f"{saved.path} is a float model. Write --out FILE.onnx or FILE.prototxt, without "
            f"--bias. For the MAX78000, train with techniques.{name}.enabled=true."
        )


def main(argv: list[str]) -> None:
    parser = edge_flags.parser("quantize", __doc__)
    parser.add_argument("--out", required=True, type=expand, metavar="FILE")
    parser.add_argument(
        "--calibration",
        type=edge_flags.count,
        default=512,
        metavar="N",
        help="images (default: 512)",
    )
    parser.add_argument("--float", action="store_true", help="fold BatchNorm, and stop there")
    args = parser.parse_args(argv)

    from e2am.edge import checkpoint, convert

    saved, out = checkpoint.read(args.checkpoint), args.out
    _check_route(saved, out.suffix.lower() in (".onnx", ".prototxt"), args)
    if out.is_dir() or (out.exists() and out.samefile(saved.path)):
        raise UserError(f"--out {out} is a folder, or the checkpoint itself. Name a new file.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=out.parent).close()  # Fails now, and not after the work.
        if saved.kind == "qat":
            content, summary = convert.to_integers(saved, args.bias)
            made = {out: content}
        else:
            needs_images = convert.needs_images(saved, args.model, not args.float)
            with edge_flags.chosen_data(args, saved, needs_images) as data:
                data.train_limit = args.calibration
                made, summary = convert.from_float(saved, data, args.model, not args.float, out)
        for path, content in made.items():
            files.write_bytes(path, content)
    except OSError as error:
        raise UserError(f"cannot write {out} ({error.strerror}).") from None
    print(f"Wrote {', '.join(map(str, made))}: {summary}.")
