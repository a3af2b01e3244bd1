"""Short ways to make real runs, with timm's smallest ConvNeXt on the digits."""

import copy
import csv
import io
import os
from functools import cache
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from e2am.overrides import compose
from e2am.results.store import Store
from e2am.runs.config import parse
from e2am.runs.job import JobBuilder
from e2am.runs.run import run

ROOT = Path(__file__).resolve().parents[2]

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

# What ConvNeXtV2-tiny had in the first two releases.
EARLIER_DEFAULTS = (
    "train.lr=2e-4 train.weight_decay=0.05 train.label_smoothing=null train.warmup_updates=null"
)


def outside(variable, name):
    path = Path(os.environ.get(variable, ROOT.parent / "shared" / name))
    if not path.exists():
        pytest.skip(f"set {variable}; CONTRIBUTING.md says to what")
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


@cache
def _composed(overrides):
    return compose.requests([small(*overrides)])[0].config


def config(*overrides):
    """Composing takes Hydra as long as a small run trains, so each is done once."""
    composed = _composed.__wrapped__ if Path("conf").exists() else _composed
    return parse(copy.deepcopy(composed(overrides)))


def train(*overrides):
    return run(config(*overrides))


def build_trainer(*overrides):
    return JobBuilder().build(config(*overrides)).build_trainer()


def training(*overrides):
    return build_trainer(*overrides).training


def one_epoch(trainer):
    """Its training steps alone."""
    list(trainer.train_epoch())
    return trainer


def weights(record, root="results"):
    return load_file(Store(root).folder(record) / "best.safetensors")


def same_weights(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def rows(root="results"):
    path = Path(root) / "results.csv"
    return list(csv.DictReader(io.StringIO(path.read_text("utf-8")))) if path.exists() else []


def stored_files(root="results"):
    """Each file of each run, with its bytes."""
    contents = {}
    for path in Path(root).glob("runs/*/*"):
        with path.open("rb") as file:
            contents[path] = file.read()
    return contents


NEEDS = {
    "alt_flip": ["data.flip=true"],
    "bias_lr": ["model.name=fastnet"],
    "compile": ["techniques.compile.backend=eager"],
    "grow": ["+model.args.depths=[2,3,1,1]", "techniques.grow.first_fraction=0.3"],
    # Three updates an epoch, so that one cut comes before the folding and one after it.
    "qat": ["model.name=simplenet", "techniques.qat.start_epoch=2", "data.train_limit=48"],
    "resize": ["data.image_size=40"],
    "unfreeze": PRETRAINED,
}
