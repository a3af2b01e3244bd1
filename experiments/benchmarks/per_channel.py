"""e2am's per-channel quantization against torch's, on PyTorch's own grid of 337 cases.

    python experiments/benchmarks/per_channel.py run FOLDER      # writes torch.csv and e2am.csv
    python experiments/benchmarks/per_channel.py compare OLD.csv NEW.csv

The two routines take turns on each case, and their outputs must be equal.
"""

import argparse
import csv
import itertools
import math
import statistics
import sys
import time
import warnings
from collections import defaultdict
from pathlib import Path

COLUMNS = ["name", "iterations", "real_time", "cpu_time", "time_unit"]
NANOSECONDS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}


def powers(low, high):
    return [2**n for n in range(low.bit_length() - 1, high.bit_length())]


def cases():
    """Each case's name, shape and axis, and whether it is channels-last."""
    for c, n in itertools.product(powers(4, 256), repeat=2):
        yield f"quantize_per_channel_2d/C:{c}/N:{n}", (c, n), 0, False
    for layout in ("contiguous", "channels_last"):
        for n, c, side in itertools.product(powers(16, 128), powers(4, 128), powers(4, 128)):
            name = f"quantize_per_channel_4d_{layout}/N:{n}/C:{c}/H:{side}/W:{side}"
            yield name, (n, c, side, side), 1, layout == "channels_last"


def timed(call, seconds):
    """The last output, and the figures of a row."""
    iterations, wall, cpu = 0, time.perf_counter(), time.process_time()
    while not iterations or time.perf_counter() - wall < seconds:
        output = call()
        iterations += 1
    spent = time.perf_counter() - wall, time.process_time() - cpu
    return output, [iterations, *(round(1e9 * t / iterations, 1) for t in spent), "ns"]


def run(folder, seconds, threads, max_values):
    import torch

    from e2am.edge import per_channel

    warnings.simplefilter("ignore")  # Torch's routine is deprecated.
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    chosen = [case for case in cases() if math.prod(case[1]) <= max_values]
    pool = torch.rand(max(math.prod(case[1]) for case in chosen))
    rows = {"torch": [], "e2am": []}
    for name, shape, axis, last in chosen:
        values = pool[: math.prod(shape)].view(shape)
        if last:
            values = values.view(shape[0], *shape[2:], shape[1]).permute(0, 3, 1, 2)
        given = values, torch.rand(shape[axis]).clamp(min=1e-3), torch.randint(10, (shape[axis],))
        calls = {
            "torch": lambda g=given, a=axis: torch.quantize_per_channel(*g, a, torch.quint8),
            "e2am": lambda g=given, a=axis: per_channel.quantize(*g, a),
        }
        outputs = {}
        for who, call in calls.items():
            if values.numel() < 2**22:  # Larger cases pass through no cache that this could warm.
                call()
            outputs[who], figures = timed(call, seconds)
            rows[who].append([name, *figures])
        if not torch.equal(outputs["torch"].int_repr(), outputs["e2am"]):
            sys.exit(f"error: the outputs differ in {name}.")
    folder.mkdir(parents=True, exist_ok=True)
    for who, found in rows.items():
        with (folder / f"{who}.csv").open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([COLUMNS, *found])
    print(f"Equal output in {len(chosen)} cases; torch {torch.__version__}, {threads} thread(s).")
    compare(folder / "torch.csv", folder / "e2am.csv")


def read(path):
    """Each case's nanoseconds. Google Benchmark writes other lines above the header."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
        start = next(n for n, line in enumerate(lines) if "real_time" in line)
        delimiter = max(",;\t", key=lines[start].count)
        times = {
            row["name"].strip(): float(row["real_time"]) * NANOSECONDS[row["time_unit"].strip()]
            for row in csv.DictReader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            if row["name"]
        }
    except (OSError, ValueError, KeyError, TypeError, StopIteration) as error:
        sys.exit(f"error: {path} is no table with the columns {', '.join(COLUMNS)} ({error!r}).")
    if not all(0 < value < math.inf for value in times.values()):
        sys.exit(f"error: {path} has a real_time that is not above zero.")
    return times


def compare(old_path, new_path):
    old, new = read(old_path), read(new_path)
    ratios = defaultdict(list)
    for name in (name for name in old if name in new):
        for group in (name.partition("/")[0], "all"):
            ratios[group].append(old[name] / new[name])
    if not ratios:
        sys.exit("error: the two tables have no case in common.")
    print(f"Speed of {new_path.name} over {old_path.name}, in geometric mean:")
    for group, found in sorted(ratios.items(), key=lambda item: item[0] == "all"):
        mean, spread = statistics.geometric_mean(found), f"{min(found):.2f} to {max(found):.2f}"
        print(f"  {group:<40}{mean:6.2f}×  ({len(found)} cases, {spread})")
    if unmatched := len(old.keys() ^ new.keys()):
        print(f"{unmatched} cases are in one table only, and are left out.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    running = commands.add_parser("run")
    running.add_argument("folder", type=Path)
    running.add_argument("--seconds", type=float, default=0.03, help="for each routine and case")
    running.add_argument("--threads", type=int, default=1)
    running.add_argument("--max-values", type=int, default=2**28, help="skip larger cases")
    commands.add_parser("compare").add_argument("tables", type=Path, nargs=2)
    args = parser.parse_args()
    if args.command == "run":
        run(args.folder, args.seconds, args.threads, args.max_values)
    else:
        compare(*args.tables)


if __name__ == "__main__":
    main()
