"""One run's cost in stock epochs, with the stock model timed in turns beside it.

    python experiments/benchmarks/recipes.py +variant=green seed=0 [KEY=VALUE ...]

A stock epoch is the CPU time that timm's ConvNeXtV2-tiny takes for 50,000 images in float32, at
batch 128. It trains for a tenth of the turns while the run's metered window is open, so both meet
the same drift. The result is added to stock_epochs.csv in the results folder.
"""

import csv
import os
import signal
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from e2am.processes import scheduler
from e2am.results.store import Store

STOCK_SHARE, BATCH, EPOCH_IMAGES = 0.1, 128, 50_000


def train_stock(log):
    """Writes the time, and its own CPU time, after each step."""
    import timm
    import torch
    from engine import stepper

    from e2am.training import device as devices

    images = torch.randn(BATCH, 3, 32, 32).contiguous(memory_format=torch.channels_last)
    model = timm.create_model("convnextv2_tiny", num_classes=10)
    step = stepper(model, images, torch.randint(10, (BATCH,)), amp=False)
    with devices.prepared(torch.device("cpu"), None), log.open("w", buffering=1) as file:
        step()
        while True:
            step()
            print(time.time(), time.process_time(), file=file)


class Command:
    def __init__(self, *arguments):
        self.arguments, self.process = [sys.executable, *map(str, arguments)], None

    def start(self, environment):
        self.process = subprocess.Popen(
            self.arguments, env=os.environ | environment, start_new_session=True
        )
        return self.process


class Beside(scheduler.Scheduler):
    """The first member has all turns until it has warmed up, and then its share."""

    def __init__(self, stock, run, log):
        super().__init__([stock, run], scheduler.CPU_PACE)
        self._log = log

    def next_round(self, seats):
        turns = [(seat, scheduler.CPU_PACE.turn_sec) for seat in seats]
        if not self._log.exists() or not self._log.stat().st_size:
            return turns[:1]
        return turns[:1] + turns[1:] * round(1 / STOCK_SHARE - 1)


def main(overrides):
    named = [text.partition("=")[2] for text in overrides if text.startswith("results_dir=")]
    store = Store(named[-1] if named else "results")
    earlier = {record.run_id for record in store.records()}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "steps")
        stock, run = Command(__file__, "--stock", log), Command("-m", "e2am.train", *overrides)
        for ended in Beside(stock, run, log).run():
            if ended:
                break
        stock.process.send_signal(signal.SIGKILL)
        steps = [tuple(map(float, line.split())) for line in log.read_text().splitlines()]
    new = [r for r in store.records() if r.run_id not in earlier and r.status == "completed"]
    if len(new) != 1:
        sys.exit("The overrides should make one new run, which completes.")
    (record,) = new
    began = datetime.fromisoformat(record.started_at).timestamp()
    seconds = [cpu_sec for at, cpu_sec in steps if at >= began]
    if len(seconds) < 2:
        sys.exit("The run was too short to time the stock model beside it.")
    stock_epoch = (seconds[-1] - seconds[0]) / (len(seconds) - 1) * EPOCH_IMAGES / BATCH
    row = {
        "run_id": record.run_id,
        "cpu_time_sec": round(record.totals.cpu_time_sec, 1),
        "stock_epoch_cpu_sec": round(stock_epoch, 1),
        "stock_steps": len(seconds) - 1,
        "stock_epochs": round(record.totals.cpu_time_sec / stock_epoch, 3),
    }
    path = store.root / "stock_epochs.csv"
    with path.open("a", newline="") as file:
        writer = csv.DictWriter(file, row, lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)
    print(row)


if __name__ == "__main__":
    train_stock(Path(sys.argv[2])) if sys.argv[1:2] == ["--stock"] else main(sys.argv[1:])
