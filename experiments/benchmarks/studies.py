"""What the study tools cost, and how well they forecast.

    python experiments/benchmarks/studies.py metering|forecast|report [KEY=VALUE ...]

`metering` and `forecast` take the overrides of the run to try.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from e2am.results.store import Store

RUN = ["data=digits", "train.epochs=8"]


def e2am(*words):
    command = [sys.executable, "-m", "e2am", *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def metering(folder, overrides):
    """CPU time inside the meter, on all threads. A run with and without it would differ by more."""
    from e2am.energy import Meter
    from e2am.overrides import compose
    from e2am.runs import config
    from e2am.runs.run import run

    spent, sample = [], Meter._sample

    def timed(meter, host):
        start = time.thread_time()
        usage = sample(meter, host)
        spent.append(time.thread_time() - start)
        return usage

    Meter._sample = timed
    (request,) = compose.requests([[*overrides, f"results_dir={folder}"]])
    seconds = run(config.parse(request.config)).totals.total_time_sec
    share = sum(spent) / seconds
    print(f"{len(spent)} readings took {sum(spent):.3f} s of a {seconds:.1f} s run: {share:.2%}")


def forecast(folder, overrides):
    words = [*overrides, f"results_dir={folder}"]
    planned = json.loads(e2am("plan", "--json", *words))["total"]
    e2am("train", *words)
    totals = [record.totals for record in Store(folder).records()]
    for key in ("time_sec", "energy_j"):
        real = sum(getattr(total, f"total_{key}") for total in totals)
        print(
            f"{key}: forecast {planned[key]:.1f}, real {real:.1f}, {planned[key] / real - 1:+.1%}"
        )


def report(folder, _):
    """The whole command, on simulated runs of 15 variants with 50 epochs each."""
    import numpy as np

    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    from tests.support import simulated

    for count in (250, 1000, 4000):
        runs = simulated.study(np.random.default_rng(0), seeds=count // 15 + 1, epochs=50)[:count]
        for run in runs:  # As many columns as a real curve has.
            for epoch in run.epochs:
                epoch.update({f"other_{n}": n / 7 for n in range(11)})
        store = simulated.save(runs, f"{folder}/{count}")
        start = time.perf_counter()
        e2am("report", store.root)
        print(f"{count} runs: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    benchmarks = {benchmark.__name__: benchmark for benchmark in (metering, forecast, report)}
    if sys.argv[1:2] and sys.argv[1] in benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[sys.argv[1]](scratch, sys.argv[2:] or RUN)
    else:
        sys.exit(__doc__)
