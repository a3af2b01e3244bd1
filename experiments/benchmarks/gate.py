"""Whether the gate passes equal work and fails 10% more, beside a job that comes and goes.

    python experiments/benchmarks/gate.py [--gates N] [--seconds S] [--idle]

Each gate is a real `e2am compare --git main --fail-above 5%` in a new repository. The command
hashes a fixed number of blocks, which takes about S seconds of CPU time. The other job takes one
core for 5 to 40 s at a time, with breaks as long.
"""

import argparse
import hashlib
import json
import multiprocessing
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from turns import SCRIPT, come_and_go

# By kind: the working tree's work over the commit's, and the exit status that is right.
KINDS = {"equal": (1.0, 0), "10% more": (1.1, 3)}


def blocks_for(seconds):
    block, count, began = bytes(2**16), 0, time.process_time()
    while time.process_time() - began < 1:
        hashlib.sha512(block).digest()
        count += 1
    return round(count * seconds)


def run_gate(blocks, factor):
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "work.py")
        script.write_text(SCRIPT.format(blocks=blocks))
        git = ["git", "-c", "user.name=e2am", "-c", "user.email=e2am@example.org"]
        for words in ("init --initial-branch=main", "add .", "commit --no-gpg-sign --message=Work"):
            subprocess.run([*git, *words.split()], cwd=folder, check=True, capture_output=True)
        script.write_text(SCRIPT.format(blocks=round(blocks * factor)) + "# Edited.\n")
        gate = [f"{shlex.quote(sys.executable)} work.py", "--git=main", "--fail-above=5%", "--json"]
        command = [sys.executable, "-m", "e2am", "compare", *gate]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def describe(result):
    row = json.loads(result.stdout)["gate"]["variants"][0] if result.stdout else {}
    if row.get("low") is None:
        return result.stderr.strip().rpartition("\n")[2]
    return f"{row['seeds']} seeds, {row['change']:+.2%} [{row['low']:+.2%}, {row['high']:+.2%}]"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gates", type=int, default=10, help="of each kind")
    parser.add_argument("--seconds", type=float, default=10.0)
    parser.add_argument("--idle", action="store_true", help="without the other job")
    args = parser.parse_args()
    blocks, right = blocks_for(args.seconds), dict.fromkeys(KINDS, 0)
    if not args.idle:
        multiprocessing.Process(target=come_and_go, daemon=True).start()
    for number in range(1, args.gates + 1):
        for kind, (factor, expected) in KINDS.items():
            began = time.monotonic()
            result = run_gate(blocks, factor)
            right[kind] += result.returncode == expected
            outcome = f"exit {result.returncode}, {describe(result)}"
            print(f"{number:2} {kind:8}  {outcome}, {time.monotonic() - began:.0f} s", flush=True)
    for kind, (_, expected) in KINDS.items():
        print(f"{kind}: {right[kind]} of {args.gates} gates ended with {expected}.")
    return int(min(right.values()) < args.gates)


if __name__ == "__main__":
    sys.exit(main())
