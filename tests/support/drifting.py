"""Studies on a simulated machine whose speed drifts, in each order in which runs are made."""

import math
from datetime import datetime, timedelta, timezone

import numpy as np
import scipy.signal

from e2am.analysis import cohorts, study
from e2am.processes.order import one_by_one
from e2am.results.record import Record
from e2am.results.store import Run

ORDERS = ("in turns", "alternating", "one variant after another", "days apart")
# A run is so many turns, and takes this long.
TURNS, RUN_SEC = 100, 600
# The speed wanders with this SD, and remembers about so many runs. Each day has a level too.
DRIFT, MEMORY_RUNS, DAY = 0.07, 5, 0.05
NOISE = 0.007
BEGAN = datetime(2026, 1, 1, tzinfo=timezone.utc)


def run(name, seed, joules, at, **fields):
    """One of someone's own code, which starts after `at` runs' time."""
    totals = {"total_energy_j": joules, "total_time_sec": RUN_SEC, "best_accuracy": 0.8}
    values = {
        "run_id": f"r-{at}-{seed}-{name}".replace(" ", "_"),
        "status": "completed",
        "started_at": (BEGAN + timedelta(seconds=at * RUN_SEC)).isoformat(),
        "model_name": "m",
        "dataset_name": "d",
        "method_group": "custom",
        "variant_name": name,
        "seed": seed,
        "hardware": {"device": "cpu", "cpu_count": 2},
        "energy": {"source": "cpu:rapl", "carbon_intensity_g_per_kwh": 475},
        "totals": totals | fields.pop("totals", {}),
    }
    return Run(Record(**values | fields), [])


def _places(order, variants, seeds):
    """Each run's variant and seed, in the order of their starts."""
    if order not in ("in turns", "alternating"):
        return [(variant, seed) for variant in range(variants) for seed in range(seeds)]
    places = []
    for seed in range(seeds):
        places += [(variant, seed) for variant in one_by_one(range(variants), seed)]
    return places


def simulate(random, order, variants=8, seeds=3, factor=1.0, noisier=1.0):
    """The variant `v1` costs `factor` times the others, and has `noisier` times their noise."""
    kept = math.exp(-1 / (MEMORY_RUNS * TURNS))
    steps = random.normal(0, DRIFT * math.sqrt(1 - kept**2), variants * seeds * TURNS)
    speed, _ = scipy.signal.lfilter([1], [1, -kept], steps, zi=[random.normal(0, DRIFT)])
    turns = np.exp(speed).reshape(seeds, -1)
    if order == "in turns":
        costs = random.permuted(turns.reshape(seeds, TURNS, variants), axis=2).mean(1).ravel()
    else:
        costs = turns.reshape(-1, TURNS).mean(1)
    if order == "days apart":  # The wandering starts afresh each day, around that day's level.
        by_day = np.log(costs).reshape(variants, seeds)
        levels = random.normal(0, math.hypot(DAY, DRIFT), (variants, 1))
        costs = np.exp(by_day - by_day.mean(1, keepdims=True) + levels).ravel()
    runs = []
    for at, (variant, seed) in enumerate(_places(order, variants, seeds)):
        is_odd_one = variant == 1
        noise = random.normal(0, NOISE * (noisier if is_odd_one else 1))
        joules = 1e5 * costs[at] * math.exp(noise) * (factor if is_odd_one else 1)
        group = f"g{seed}" if order == "in turns" else None
        day = 144 * variant if order == "days apart" else 0
        name = f"v{variant}" if variant else "baseline"
        runs.append(run(name, seed, joules, at + day, turn_group=group))
    return runs


def comparisons(runs):
    (only,) = study.analyse_all(cohorts.gather(runs))
    return {variant.name: variant.vs_baseline for variant in only.variants if variant.vs_baseline}


def rates(studies, order, factor=1.0, **settings):
    """The shares of studies in which v1's interval covers the truth, and in which there is a
    false verdict; and of v1's verdicts, those that see its effect or else its equality."""
    random, covered, false, found = np.random.default_rng(0), [], [], []
    right = "no difference" if factor == 1 else "saves" if factor < 1 else "costs"
    for _ in range(studies):
        compared = comparisons(simulate(random, order, factor=factor, **settings))
        covered.append(compared["v1"].energy.low < factor - 1 < compared["v1"].energy.high)
        found.append(compared["v1"].verdict == right)
        truths = dict.fromkeys(compared, "no difference") | {"v1": right}
        false.append(any(c.verdict not in (truths[n], "cannot tell") for n, c in compared.items()))
    return {"covered": np.mean(covered), "false": np.mean(false), "found": np.mean(found)}
