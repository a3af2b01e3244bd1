"""Show what each layer of a checkpoint holds, and whether it keeps to a target's limits."""

import json
from dataclasses import asdict
from typing import Any

from e2am.commands.flags import Parser
from e2am.common.text_table import Table, one_line, print_table
from e2am.common.units import counted


def _number(value: Any) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else value if isinstance(value, str) else f"{value:.6g}"


def _rows(layers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    rows = []
    for layer in layers:
        first = {
            "Bits": layer.get("weight_bits"),
            "Bias bits": layer.get("bias_bits"),
            "Shift": layer.get("output_shift"),
            "Adjusts": layer.get("adjust_output_shift"),
            "Rounds": layer.get("quantize_activation"),
            "Quantile": layer.get("shift_quantile"),
        }
        for role, tensor in sorted(layer["tensors"].items(), key=lambda item: item[0] != "weight"):
            row = {
                "Layer": layer["name"],
                "Tensor": role,
                "Shape": "×".join(map(str, tensor["shape"])),
            }
            row |= {k.title(): tensor[k] for k in ("elements", "unique", "min", "max", "mean")}
            error = tensor.get("int8_error")
            rows.append(row | first | {"Int8 error": None if error is None else f"{error:.2%}"})
            first = dict.fromkeys(first)
    return rows


def _print(answer: dict[str, Any]) -> None:
    for key, value in answer.items():
        if key not in ("layers", "target") and value not in (None, []):
            shown = json.dumps(value) if isinstance(value, dict | list) else _number(value)
            print(one_line(f"{key}: {shown}"))
    if rows := _rows(answer["layers"]):
        columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
        cells = [[_number(row[name]) for name in columns] for row in rows]
        print_table(Table("", columns, cells, ("Tensor",)))
    if target := answer.get("target"):
        for failure in target["failures"]:
            text = "FAIL {layer}: {quantity} is {value}, and the limit is {limit}. Cure: {cure}."
            print(one_line(text.format(**{key: _number(v) for key, v in failure.items()})))
        count = len(target["failures"])
        verdict = counted(count, "failure") if count else "passes"
        print(f"{target['name']}: {verdict}.", *map(one_line, target["notes"]))


def main(argv: list[str]) -> int:
    parser = Parser("inspect", __doc__)
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a file, or a run's folder")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument("--target", choices=["max78000", "nvdla"], help="exit with 1 if it fails")
    parser.add_argument("--model", metavar="NAME", help="for a state_dict that e2am cannot place")
    parser.add_argument(
        "--precision", choices=["int8", "int16", "fp16"], default="int8", help="NVDLA's"
    )
    args = parser.parse_args(argv)

    from e2am.edge import checkpoint, statistics, targets
    from e2am.models.max78000 import networks

    saved = checkpoint.read(args.checkpoint)
    stored, network = statistics.layers(saved), networks.recognise(saved.tensors)
    answer = {
        "kind": saved.kind,
        "network": network and type(network).__name__,
        "top_keys": list(saved.header),
        **{key: checkpoint.plain(saved.header.get(key)) for key in ("epoch", "arch", "extras")},
        "packed_bytes": statistics.packed_bytes(stored),
        "layers": [statistics.describe(layer) for layer in stored],
    }
    failures: list[targets.Failure] = []
    if args.target:
        if args.target == "nvdla":
            failures, notes = targets.nvdla(stored, args.precision)
        else:
            failures, notes = targets.max78000(saved, stored, args.model)
        answer["target"] = {
            "name": args.target,
            "passes": not failures,
            "failures": list(map(asdict, failures)),
            "notes": notes,
        }
    if args.json:
        print(json.dumps(answer, indent=1))
    else:
        _print(answer)
    return int(bool(failures))
