"""Short ways to make real runs, with timm's smallest ConvNeXt on the digits."""

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from e2am.config import parse
from e2am.launch import compose
from e2am.results.store import Store
from e2am.training.job import Preparer
from e2am.training.loop import train_epoch
from e2am.training.run import run

ROOT = Path(__file__).resolve().parent.parent
SMALL = [
    "device=cpu",
    "data=digits",
    "model.name=test_convnext",
    "data.train_limit=96",
    "data.val_limit=40",
    "data.test_limit=40",
    "train.epochs=2",
    "train.batch_size=16",
    "train.lr=2e-3",
]
CIFAR_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck".split()  # noqa: SIM905


def outside(variable, name):
    path = Path(os.environ.get(variable, ROOT.parent / "shared" / name))
    if not path.exists():
        pytest.skip(f"set {variable}; docs/architecture.md says to what")
    return path


def small(*overrides):
    """SMALL, less what `overrides` replace."""
    keys = {text.partition("=")[0] for text in overrides}
    return [text for text in SMALL if text.partition("=")[0] not in keys] + list(overrides)


def on(*names):
    return [f"techniques.{name}.enabled=true" for name in names]


PRETRAINED = [
    "model.name=test_resnet",
    "model.pretrained=true",
    "+model.args.pretrained_cfg_overlay={file: weights.safetensors}",
]


def save_pretrained():
    """The weights that PRETRAINED loads, in place of a download."""
    model = timm.create_model("test_resnet")
    save_file(model.state_dict(), "weights.safetensors")
    return model


def config(*overrides):
    return parse(compose.requests([small(*overrides)])[0].config)


def train(*overrides):
    return run(config(*overrides))


def training(*overrides):
    return Preparer()(config(*overrides)).start_training()


def one_epoch(state):
    for _ in train_epoch(state):
        pass
    return state


def weights(record, root="results"):
    return load_file(Store(root).folder(record) / "best.safetensors")


def same_weights(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def rows(root="results"):
    path = Path(root) / "results.csv"
    return list(csv.DictReader(io.StringIO(path.read_text("utf-8")))) if path.exists() else []


def python(*arguments, env=None, **options):
    command = [sys.executable, *map(str, arguments)]
    environment = {**os.environ, **(env or {})}
    return subprocess.run(
        command, capture_output=True, text=True, env=environment, timeout=240, **options
    )


def e2am(*arguments, **options):
    return python("-m", "e2am", *arguments, **options)


def random_images(count, side=32, classes=10, seed=0):
    random = np.random.default_rng(seed)
    return random.integers(256, size=(count, side, side, 3), dtype=np.uint8), (
        np.arange(count) % classes
    )


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


def write_parquet(path, pixels, labels, names=CIFAR_CLASSES, image="img", label="label"):
    cells = [{"bytes": p if isinstance(p, bytes) else png(p), "path": None} for p in pixels]
    table = pa.table({image: cells, label: labels})
    if names:
        info = {"info": {"features": {label: {"names": names, "_type": "ClassLabel"}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(info)})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
