"""Everything that needs a real GPU, in under nine minutes, with a summary and an archive.

    python experiments/benchmarks/gpu_check.py [--out DIR] [KEY=VALUE ...]

It needs no network, and changes no setting of the card. A step that fails or runs out of time does
not stop the others. KEY=VALUE goes to each study and to the steps' costs, as in data=cifar10.
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parents[2]
NAME = "gpu-check"
# For a step's runs to save and end, once it is out of time.
GRACE_SEC = 5


class Step(NamedTuple):
    seconds: float
    # To Python.
    arguments: list[str]


def steps(folder: Path, model: str, overrides: list[str], time_scale: float) -> dict[str, Step]:
    """Time that one leaves goes to the next. With the reports, they add up to 535 seconds."""

    def study(name: str, *settings: str) -> list[str]:
        common = ["device=cuda", "data=digits", "train.keep_weights=false", "train.epochs=10"]
        by_key = {text.partition("=")[0]: text for text in (*common, *settings, *overrides)}
        return ["-m", "e2am", "train", *by_key.values(), f"results_dir={folder / name}"]

    twins = ["+variant=M0_baseline_fp32", "variant.name=a,b,c,d"]
    ablation = [
        "+variant=M0_baseline_fp32,M7_full_e2am",
        "techniques.cuda_graph.enabled=false,true",
    ]
    tests = ["-m", "pytest", "-v", "-p", "no:cacheprovider", "tests/integration/test_gpu.py"]
    costs = ["experiments/benchmarks/step_cost.py", *overrides]
    costs += [f"model.name={model}"] if model else []
    return {
        # It takes about 40 seconds, and says nothing if it is cut short.
        "doctor": Step(60, ["-m", "e2am", "doctor", "--json"]),
        "graph": Step(50, [*tests, "-k", "graphs"]),
        "engine": Step(75, costs),
        "compile": Step(95, [*costs, "--compile", f"--limit={80 * time_scale}"]),
        "tests": Step(85, [*tests, "-k", "not graphs"]),
        "twins_in_turns": Step(45, study("twins_in_turns", *twins, "turns=true")),
        "twins_one_by_one": Step(45, study("twins_one_by_one", *twins, "turns=false")),
        "ablation": Step(50, study("ablation", *ablation)),
    }


def run(name: str, arguments: list[str], folder: Path, deadline: float) -> dict:
    began = time.monotonic()
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1"}
    with (folder / f"{name}.out").open("wb") as out, (folder / f"{name}.err").open("wb") as err:
        command = [sys.executable, *arguments]
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=out, stderr=err)
        try:
            status = process.wait(max(deadline - GRACE_SEC - began, 1))
        except subprocess.TimeoutExpired:
            status = "out of time"
        finally:
            end(process)
    outcome = {"status": status, "seconds": round(time.monotonic() - began, 1)}
    verdict = "ok" if status == 0 else f"FAILED ({status})"
    print(f"{name:<24} {verdict} in {outcome['seconds']:.0f} s", flush=True)
    return outcome


def end(process: subprocess.Popen) -> None:
    if process.poll() is not None:
        return
    family = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(GRACE_SEC)
    for member in (*family, process):
        with suppress(psutil.Error):
            member.kill()


def write_summary(folder: Path, outcomes: dict, path: Path) -> None:
    sys.path.insert(0, str(ROOT))  # e2am need not be installed.
    from gpu_summary import summary

    text = summary(folder, outcomes)
    path.write_text(f"{text}\n", encoding="utf-8")
    print(f"To paste into a bug report ({path}):\n\n{text}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path(), metavar="DIR")
    parser.add_argument("--only", nargs="+", choices=list(steps(Path(), "", [], 1)), metavar="STEP")
    parser.add_argument("--model", help="for the steps' costs alone")
    parser.add_argument("--time-scale", type=float, default=1, help="more time, for a slow card")
    args = parser.parse_intermixed_args()
    args.out.mkdir(parents=True, exist_ok=True)
    archive, outcomes, deadline = args.out / f"{NAME}.tar.gz", {}, time.monotonic()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        try:
            planned = steps(folder, args.model, args.overrides, args.time_scale)
            for name, (seconds, arguments) in planned.items():
                if args.only and name not in args.only:
                    continue
                deadline += seconds * args.time_scale
                outcomes[name] = run(name, arguments, folder, deadline)
                if (folder / name / "results.csv").exists():
                    deadline += 10 * args.time_scale
                    report = ["-m", "e2am", "report", str(folder / name)]
                    outcomes[f"{name}_report"] = run(f"{name}_report", report, folder, deadline)
        finally:
            (folder / "steps.json").write_text(json.dumps(outcomes, indent=1))
            with tarfile.open(archive, "w:gz") as packed:
                packed.add(folder, NAME, filter=lambda f: None if f.name.endswith(".pt") else f)
            print(f"Wrote {archive}. Its logs hold paths; the summary does not.")
            write_summary(folder, outcomes, args.out / f"{NAME}.txt")
    return int(any(outcome["status"] != 0 for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
