"""Records of made-up studies, whose true effects are known."""

import copy
import math
from functools import cache

import numpy as np
import yaml

from e2am.overrides.compose import CONF_DIR
from e2am.results.builder import new_run_id
from e2am.results.record import Record
from e2am.results.store import Run, Store

VARIANTS = {p.stem: yaml.safe_load(p.read_text()) for p in sorted(CONF_DIR.glob("variant/[MC]*"))}


@cache
def _defaults():
    values = yaml.safe_load((CONF_DIR / "config.yaml").read_text())
    values["train"].update(lr=2e-4, warmup_updates=None, weight_decay=0.05, label_smoothing=None)
    return {key: values[key] for key in ("train", "techniques")}


def run(variant, seed, joules=1000.0, accuracy=0.8, epochs=4, inactive=(), train=None, **fields):
    known = VARIANTS.get(variant, {"group": "custom", "techniques": []})
    config = copy.deepcopy(_defaults())
    config["train"].update(train or {})
    for name, entry in config["techniques"].items():
        entry["enabled"] = name in known["techniques"]
    values = {
        "run_id": new_run_id(variant, seed),
        "status": "completed",
        # All at once, so that they met the same drift. `drifting` has runs that did not.
        "started_at": "2026-01-01T00:00:00+00:00",
        "model_name": "convnextv2_tiny",
        "dataset_name": "cifar10",
        "method_group": known["group"],
        "variant_name": variant,
        "seed": seed,
        "engine": "stock",
        "config": config,
        "data": {"fingerprint": "f00d"},
        "hardware": {"device": "cuda", "gpu": "Simulated GPU", "cpu_count": 2},
        "energy": {"source": "gpu:nvml_counter", "carbon_intensity_g_per_kwh": 475},
        "techniques": {name: {"acted": name not in inactive} for name in known["techniques"]},
        "totals": {
            "best_accuracy": accuracy,
            "total_energy_j": joules,
            "total_time_sec": (joules or 1000) / 70,
            "total_co2_kg": joules and joules / 3.6e6 * 0.475,
            "epochs_run": epochs,
            **fields.pop("totals", {}),
        },
    }
    curve = [
        {
            "epoch": n,
            "val_accuracy": accuracy * math.sqrt(n / epochs),
            "cumulative_energy_j": joules and joules * n / epochs,
        }
        for n in range(1, epochs + 1)
    ]
    return Run(Record(**values | fields), curve)


def study(random, factors=None, seeds=3, names=VARIANTS, epochs=4, **fields):
    """Each technique multiplies energy by its factor. Seeds drift together; runs add 2% noise."""
    runs = []
    for seed in range(seeds):
        drift = random.normal(0, 0.1)
        for name in names:
            factor = np.prod([(factors or {}).get(t, 1) for t in VARIANTS[name]["techniques"]])
            joules = 1e5 * factor * math.exp(drift + random.normal(0, 0.02))
            runs.append(run(name, seed, joules, 0.78 + random.normal(0, 0.005), epochs, **fields))
    return runs


def save(runs, root="results"):
    store = Store(root)
    store.check_writable()
    for record, epochs in runs:
        store.save(record)
        store.save_epochs(record, epochs)
    store.rebuild_table()
    return store
