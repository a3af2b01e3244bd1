"""Measure a float, QAT, integer or ONNX model on test images: accuracy, size, latency, energy."""

import json

from e2am import units
from e2am.edge import options


def main(argv: list[str]) -> None:
    parser = options.parser("evaluate", __doc__)
    parser.add_argument("--limit", type=options.count, metavar="N", help="default: all test images")
    parser.add_argument("--device", default="cpu", help="for float and QAT models (default: cpu)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_args(argv)

    from e2am.edge import checkpoint, measure

    subject = measure.prepare(checkpoint.read(args.checkpoint), args)
    found = measure.measure(subject)
    if args.json:
        print(json.dumps(found, indent=1))
        return
    convention = found["bias_convention"]
    joules = found["energy_j_per_image"]
    lines = {
        "model": found["kind"] + (f", {convention} bias convention" if convention else ""),
        "accuracy": f"{found['accuracy']:.2%} ({found['correct']:,} of {found['images']:,} "
        f"test images of {found['dataset']})",
        "size": f"{found['size_bytes']:,} bytes",
        "latency": f"{found['latency_ms']:.3g} ms for one image",
        "energy": f"{units.MISSING if joules is None else f'{1000 * joules:.3g} mJ'} an image, "
        f"in batches of {measure.BATCH} ({found['energy_source']})",
        "on": f"{found['hardware']}; an edge chip's latency and energy will differ",
    }
    print("\n".join(f"{name:<9} {text}" for name, text in lines.items()))
