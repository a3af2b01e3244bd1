"""Measure a float, QAT, integer or ONNX model on test images: accuracy, size, latency, energy."""

import json

from e2am.commands import edge_flags
from e2am.common import units


def main(argv: list[str]) -> None:
    parser = edge_flags.parser("evaluate", __doc__)
    parser.add_argument(
        "--limit", type=edge_flags.count, metavar="N", help="default: the whole test split"
    )
    parser.add_argument("--device", default="cpu", help="for float and QAT models (default: cpu)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_args(argv)

    from e2am.edge import checkpoint, measure

    saved = checkpoint.read(args.checkpoint)
    with edge_flags.chosen_data(args, saved) as data:
        subject = measure.prepare(saved, data, args.limit, args.device, args.model, args.bias)
    result = measure.measure(subject)
    if args.json:
        print(json.dumps(result, indent=1))
        return
    convention = result["bias_convention"]
    joules = result["energy_j_per_image"]
    lines = {
        "model": result["kind"] + (f", {convention} bias convention" if convention else ""),
        "accuracy": f"{result['accuracy']:.2%} ({result['correct']:,} of {result['images']:,} "
        f"test images of {result['dataset']})",
        "size": f"{result['size_bytes']:,} bytes",
        "latency": f"{result['latency_ms']:.3g} ms for one image",
        "energy": f"{units.MISSING if joules is None else f'{1000 * joules:.3g} mJ'} an image, "
        f"in batches of {measure.BATCH} ({result['energy_source']})",
        "on": f"{result['hardware']}; an edge chip's latency and energy will differ",
    }
    print("\n".join(f"{name:<9} {text}" for name, text in lines.items()))
