"""Test accuracy against cost, of the runs that recipes.py timed.

    python experiments/benchmarks/recipes_plot.py results/green docs/green.svg

A run's FLOPs are six times its forward multiply-accumulates, at the image sizes and with the blocks
that each update had. That leaves out the optimiser and evaluation.
"""

import csv
import sys
from collections import defaultdict

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from torch import nn

from e2am import models
from e2am.models.build import ModelSettings
from e2am.models.stats import count_macs
from e2am.results.store import Store

# PFLOPs and accuracy, from the README of github.com/KellerJordan/cifar10-airbench.
AIRBENCH = {
    "airbench94_spectral": (0.29, 94.05),
    "airbench94": (0.36, 94.01),
    "airbench95": (1.4, 95.01),
    "airbench96_faster": (3.1, 96.00),
}


def mean_macs(record):
    """For one image, over the run's updates."""
    size, classes = record.config["data"]["image_size"], len(record.class_names)
    model = models.build(ModelSettings(**record.config["model"]), classes, size)
    if resize := record.techniques.get("resize"):
        updates = resize.updates_by_size
        total = sum(count * count_macs(model, int(s), classes) for s, count in updates.items())
        return total / sum(updates.values())
    macs = left = count_macs(model, size, classes)
    if grow := record.techniques.get("grow"):
        for name, updates_without in grow.joined_after_updates.items():
            model.set_submodule(name, nn.Identity())
            before, left = left, count_macs(model, size, classes)
            macs -= (before - left) * updates_without / grow.updates
    return macs


def label(record):
    depths = record.config["model"]["args"].get("depths")
    return f"{record.model_name}, never grown" if depths else record.model_name


def main(results_dir, out):
    store, points = Store(results_dir), defaultdict(list)
    records = {record.run_id: record for record in store.records()}
    with (store.root / "stock_epochs.csv").open() as file:
        for row in csv.DictReader(file):
            record = records[row["run_id"]]
            images = sum(epoch["images"] for epoch in store.epochs(record))
            petaflops, accuracy = 6 * mean_macs(record) * images / 1e15, record.totals.best_accuracy
            points[label(record)].append((float(row["stock_epochs"]), petaflops, 100 * accuracy))
            print(f"{record.run_id}: {petaflops:.3f} PFLOPs")
    matplotlib.rcParams.update({"font.size": 9, "svg.hashsalt": "e2am"})
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    by_time, by_flops = figure.subplots(1, 2, sharey=True)
    for (name, runs), marker in zip(points.items(), "os^Dv", strict=False):
        stock_epochs, petaflops, accuracy = zip(*runs, strict=True)
        by_time.plot(stock_epochs, accuracy, marker, alpha=0.7)
        by_flops.plot(petaflops, accuracy, marker, alpha=0.7, label=name)
    published = "airbench, as published"
    by_flops.plot(*zip(*AIRBENCH.values(), strict=True), "x", color="black", label=published)
    by_time.set(xlabel="Cost in stock epochs", ylabel="Test accuracy, %", xlim=(0, None))
    by_flops.set(xlabel="Training PFLOPs", xscale="log")
    by_flops.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    by_flops.xaxis.set_major_formatter("{x:g}")
    by_flops.xaxis.set_minor_formatter(NullFormatter())
    by_flops.legend(loc="lower right", fontsize=7)
    for axes in (by_time, by_flops):
        axes.grid(alpha=0.25)
    figure.savefig(out, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
