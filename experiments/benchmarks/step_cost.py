"""Milliseconds and the card's joules for one step of the Trainer, in each way of making it.

    python experiments/benchmarks/step_cost.py [--compile] [--seconds 3] [KEY=VALUE ...]

It prints a line of JSON for each precision and way, as soon as it has it. The batches are already
on the card, and neither capturing nor compiling is counted.
"""

import argparse
import itertools
import json
import math
import sys
import time
import traceback

import torch

from e2am.common.errors import UserError
from e2am.energy import Meter
from e2am.overrides import compose
from e2am.results import private_names, sharing
from e2am.runs.config import parse
from e2am.runs.job import JobBuilder
from e2am.training import device as devices

# Each one's engine, and the technique that makes it.
WAYS = {
    "stock eager": ("stock", None),
    "stock graphed": ("stock", "cuda_graph"),
    "fast eager": ("fast", None),
    "fast graphed": ("fast", "cuda_graph"),
}
COMPILED = {"torch.compile": ("stock", "compile")}
# Enough for any capture, and for its check against an eager pass.
FIRST_STEPS = 10
# The host may not run further ahead of the card, or the window would outlast its time.
STEPS_BETWEEN_WAITS = 10


def precisions(device):
    """Those that this card has, with their settings. The one that matters most is first."""
    found = {}
    if dtype := devices.native_dtype(device):
        found[dtype] = ["techniques.amp.enabled=true"]
    if devices.Kernels(tf32=True).in_effect(device)["tf32"]:
        found["tf32"] = ["train.tf32=true"]
    return found | {"float32": ["train.tf32=false"]}


def build_job(builder, *overrides):
    by_key = {text.partition("=")[0]: text for text in overrides}
    (request,) = compose.requests([list(by_key.values())])
    return builder.build(parse(request.config))


def stepper(trainer):
    """A function that makes the next step, on the whole batches of the first epoch in turn."""
    size = trainer.training.settings.batch_size
    first = itertools.islice(trainer.training.batches.training(0, size, 0, 0, 1), 16)
    whole = [batch for batch in first if len(batch[1]) == size]
    if not whole:
        raise UserError(f"the data has no whole batch of {size} images.")
    batches = itertools.cycle(whole)
    trainer.model.train()
    return lambda: trainer.train_step(batches, size)


def repeat(step, sync, seconds):
    """Gives the number of steps."""
    steps, began = 0, time.perf_counter()
    while not steps or time.perf_counter() - began < seconds:
        step()
        steps += 1
        if steps % STEPS_BETWEEN_WAITS == 0:
            sync()
    return steps


def measure(job, technique, seconds):
    if reason := job.unavailable.get(technique):
        return {"skipped": reason}
    if job.record.engine != job.config.engine:
        return {"skipped": "the fast engine is for ConvNeXt alone"}
    gpus, sync = devices.metered(job.device)
    with devices.prepared(job.device, job.config.train.threads, job.config.train.kernels):
        trainer = job.build_trainer()
        step = stepper(trainer)
        for _ in range(FIRST_STEPS):
            step()
        sync()
        repeat(step, sync, seconds / 3)  # The clock and the power take a moment to rise.
        with Meter(None, gpus, sync) as meter:
            steps = repeat(step, sync, seconds)
    evidence = job.techniques[technique].evidence(trainer.training) if technique else {}
    if evidence and (evidence.get("reason") or not evidence["acted"]):
        return {"failed": sharing.without_details(evidence.get("reason") or "it did not act")}
    used, model = meter.read(), job.record.model_name
    return {
        "model": "a model" if private_names.is_private(model) else model,
        "batch_size": job.config.train.batch_size,
        "ms": 1000 * used.time_sec / steps,
        "joules": used.gpu_energy_j and used.gpu_energy_j / steps,
        "gpu_state": vars(meter.gpu_state),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--compile", action="store_true", help="measure torch.compile instead")
    parser.add_argument("--seconds", type=float, default=3, help="of each measurement")
    parser.add_argument("--limit", type=float, default=math.inf, help="seconds for all of them")
    args = parser.parse_intermixed_args()
    deadline, last_sec, has_failed = time.monotonic() + args.limit, 0.0, False
    builder, common = JobBuilder(), ["device=cuda", "data=digits", "data.workers=0"]
    for precision, settings in precisions(devices.choose("cuda")).items():
        for way, (engine, technique) in (COMPILED if args.compile else WAYS).items():
            switch = [f"techniques.{technique}.enabled=true"] if technique else []
            overrides = [*common, *args.overrides, *settings, f"engine={engine}", *switch]
            began = time.monotonic()
            if last_sec and began + last_sec > deadline:
                result = {"skipped": "no time was left"}
            else:
                try:
                    result = measure(build_job(builder, *overrides), technique, args.seconds)
                except Exception as error:  # Its text may hold paths, so it stays in the log.
                    traceback.print_exc()
                    result = {"failed": type(error).__name__}
                last_sec = time.monotonic() - began
                torch.compiler.reset()
            has_failed |= "failed" in result
            print(json.dumps({"precision": precision, "way": way, **result}), flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
