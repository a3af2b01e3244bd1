"""Time and memory of one epoch on an image folder, and on one with ten times the images.

    python experiments/benchmarks/scale.py [KEY=VALUE ...]

The model is tiny, so that the data path is what shows.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from e2am.results.store import Store

RUN = [
    "data=folder",
    "data.image_size=96",
    "model.name=test_resnet",
    "+variant=C1_cache",
    "techniques.cache.max_memory_mb=32",
    "train.epochs=1",
]


def fill(folder, count):
    random = np.random.default_rng(0)
    for number in range(count):
        path = folder / str(number % 10) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(12, 16, 3), dtype=np.uint8)).resize(
            (128, 96)
        ).save(path)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
overrides = parser.parse_args().overrides
for count in (2_000, 20_000):
    with tempfile.TemporaryDirectory() as scratch:
        fill(Path(scratch, "images"), count)
        start = time.perf_counter()
        command = [sys.executable, "-m", "e2am.train", "data.root=images", *RUN, *overrides]
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)
        whole = time.perf_counter() - start
        (record,) = Store(Path(scratch, "results")).records()
    cache, totals = record.techniques["cache"], record.totals
    print(
        f"{count} images: {totals.total_time_sec:.1f} s metered, {whole:.1f} s in all; "
        f"{cache.bytes / 2**20:.0f} MiB on {cache.place}; peak RAM {totals.peak_ram_mb:.0f} MiB"
    )
