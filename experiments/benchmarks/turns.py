"""How closely identical runs agree, one after another and taking turns.

    python experiments/benchmarks/turns.py BENCHMARK [--busy] [--one-by-one] [--waits W]
        [KEY=VALUE ...]

twins    Six runs of one configuration, of about a minute each, which make five pairs.
brief    The same with runs of about 15 s on two threads, and three seeds: fifteen pairs.
planted  Three seeds of a variant that spends 5% more CPU time, and the report's verdict on it.
real     Three seeds of the cache and of accumulation against the baseline, on two threads.
rise     What turns add to a run's total: three runs with the usual turns against three with long
         ones, all in one group, so that drift cancels here too.
scripts  `e2am compare` on three scripts: one, another with its work, and one with 10% more.

--busy adds a job that takes one core for 5 to 40 s at a time, with breaks as long.
--waits is OpenMP's wait policy: e2am's default, which in turns is passive; unset; or active.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import e2am

RUN = ["data=digits", "device=cpu", "train.epochs=5", "train.keep_weights=false"]
LONG_TURN_SEC = 2.0
BRIEF = ["train.epochs=2", "data.train_limit=900", "train.threads=2", "seed=0,1,2"]


@dataclass
class Waste(e2am.Technique):
    """Multiplies matrices until that has taken `share` of the rest of the run's CPU time."""

    share: float = 0.05

    def start(self, training):
        import torch

        self._matrix, self._began, self._wasted = torch.ones(256, 256), time.process_time(), 0.0

    def after_update(self, training):
        now = time.process_time()
        until = now + self.share * (now - self._began - self._wasted) - self._wasted
        while time.process_time() < until:
            self._matrix @ self._matrix
        self._wasted += time.process_time() - now

    after_evaluation = after_update

    def evidence(self, training):
        return {"acted": self._wasted > 0, "wasted_cpu_sec": self._wasted}


def come_and_go():
    lengths = random.Random(0)
    while True:
        until = time.monotonic() + lengths.uniform(5, 40)
        while time.monotonic() < until:
            pass
        time.sleep(lengths.uniform(5, 40))


def train(folder, overrides, defaults=()):
    """In this process, which `rise` and --waits have changed."""
    from e2am.launch import sweep
    from e2am.overrides import compose
    from e2am.results.store import Store

    by_key = {text.partition("=")[0]: text for text in [*RUN, *defaults, *overrides]}
    jobs, _ = compose.expand([*by_key.values(), f"results_dir={folder}"])
    sweep.Sweep(compose.requests(jobs)).run()
    records = Store(folder).records()
    print(f"{sum(r.passive_waits for r in records)} of {len(records)} runs waited passively.")
    return records


def by_seed(records, cost):
    """For each seed, the logarithm of each variant's cost, in the order of their starts."""
    logs = {}
    for record in records:
        value = math.log(getattr(record.totals, cost))
        logs.setdefault(record.seed, {})[record.variant_name] = value
    return list(logs.values())


def six_twins():
    return ["+variant=M0_baseline_fp32", "variant.name=a,b,c,d,e,f"]


def twins(folder, overrides, defaults=()):
    records = train(folder, [*overrides, *six_twins()], defaults)
    seconds = statistics.fmean(record.totals.total_time_sec for record in records)
    print(f"Runs of {seconds:.0f} s, in {len({r.turn_group for r in records} - {None})} group(s).")
    for cost in ("cpu_energy_j", "total_energy_j", "total_time_sec"):
        seeds = by_seed(records, cost)
        gaps = [a - b for logs in seeds for a, b in itertools.pairwise(logs.values())]
        typical = math.sqrt(statistics.fmean(gap**2 for gap in gaps))
        print(f"{cost}: pairs differ by {typical:.2%} (RMS of", *(f"{g:+.2%}" for g in gaps), ")")


def brief(folder, overrides):
    twins(folder, overrides, BRIEF)


def real(folder, overrides):
    """The cache removes work that one thread does, during which the other spins or sleeps."""
    baseline, *others = "M0_baseline_fp32", "M1_cache_only", "M3_grad_accum_only"
    variants = f"+variant={','.join([baseline, *others])}"
    records = train(folder, overrides, [*BRIEF, variants])
    for name, cost in itertools.product(others, ("cpu_energy_j", "total_time_sec")):
        ratios = [logs[name] - logs[baseline] for logs in by_seed(records, cost)]
        each = " ".join(f"{math.expm1(ratio):+.2%}" for ratio in ratios)
        print(f"{name}, {cost}: {math.expm1(statistics.fmean(ratios)):+.2%} (by seed: {each})")


def planted(folder, overrides):
    """The sweep itself prints the verdict."""
    waste = ["+techniques.waste._target_=turns.Waste", "+techniques.waste.enabled=false,true"]
    train(folder, [*overrides, *waste], ["seed=0,1,2"])


def rise(folder, overrides):
    from e2am.processes import scheduler

    def mixed_round(self, states):
        short = [s for s in states if s.member.job.record.variant_name in "abc"]
        repeats = round(LONG_TURN_SEC / scheduler.CPU_PACE.turn_sec / 2)
        usual = [(state, scheduler.CPU_PACE.turn_sec) for state in short] * repeats
        stretches = [usual, usual, *([(s, LONG_TURN_SEC)] for s in states if s not in short)]
        random.shuffle(stretches)
        return (turn for stretch in stretches for turn in stretch if turn[0] in states)

    scheduler.Scheduler.next_round = mixed_round
    records = train(folder, [*overrides, *six_twins()])
    for cost in ("total_energy_j", "total_time_sec"):
        usual, long = (
            [getattr(r.totals, cost) for r in records if r.variant_name in names]
            for names in ("abc", "def")
        )
        change = statistics.fmean(usual) / statistics.fmean(long) - 1
        print(f"{cost}: {change:+.2%}, from", *(f"{value:.1f}" for value in usual), end=" ")
        print("against", *(f"{value:.1f}" for value in long))


SCRIPT = """
import hashlib
block = bytes(2**16)
for _ in range({blocks}):
    hashlib.sha512(block).digest()
"""


def scripts(folder, overrides):
    from e2am.commands import compare

    os.chdir(folder)
    for name, blocks in {"first": 200_000, "same": 200_000, "more": 220_000}.items():
        Path(f"{name}.py").write_text(SCRIPT.format(blocks=blocks))
    commands = [f"{sys.executable} {name}.py" for name in ("first", "same", "more")]
    names = ["--name=first", "--name=same", "--name=more"]
    compare.main([*commands, *names, "--no-turns" if "turns=False" in overrides else "--turns"])


def main():
    from e2am.common import console
    from e2am.processes import turns

    benchmarks = {one.__name__: one for one in (twins, brief, planted, real, rise, scripts)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--busy", action="store_true")
    parser.add_argument("--one-by-one", action="store_true")
    parser.add_argument("--waits", choices=("default", "unset", "active"), default="default")
    args, overrides = parser.parse_known_args()
    if args.waits == "active":
        os.environ[turns.WAIT_POLICY] = "ACTIVE"
    elif args.waits == "unset":
        os.environ.pop(turns.WAIT_POLICY, None)
        turns.passive_waits = dict
    os.chdir(Path(__file__).parent)  # Jobs import Waste from the working directory.
    if args.busy:
        multiprocessing.Process(target=come_and_go, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        settings = [f"turns={not args.one_by_one}", *overrides]
        return console.guarded(lambda: benchmarks[args.benchmark](folder, settings))


if __name__ == "__main__":
    sys.exit(main())
