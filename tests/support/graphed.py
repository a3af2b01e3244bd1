"""Holding a run with CUDA graphs against the same run without."""

import random

import numpy as np
import torch
from torch import nn

from e2am.runs.job import JobBuilder
from tests.support.runs import config, on, same_weights

GRAPHED = on("cuda_graph")
# Each split has whole batches enough for a capture, and a short one.
BATCHES = ["train.batch_size=4", "data.train_limit=46", "data.val_limit=22", "data.test_limit=10"]


class Net(nn.Module):
    """Small, with BatchNorm and dropout. `twist` is applied to its hidden features."""

    def __init__(self, twist=lambda net, x: x):
        super().__init__()
        self.conv, self.norm, self.head = (
            nn.Conv2d(3, 4, 8, 8),
            nn.BatchNorm2d(4),
            nn.Linear(64, 10),
        )
        self.dropout, self.twist = nn.Dropout(0.2), twist

    def forward(self, images):
        features = self.norm(self.conv(images)).relu().flatten(1)
        return self.head(self.twist(self, self.dropout(features)))


def build(*overrides, model=None, technique=None):
    job = JobBuilder().build(config(*BATCHES, *on("cache"), *overrides))
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    job.model = model() if model else job.model
    job.techniques |= {"mine": technique()} if technique else {}
    return job.build_trainer()


def outcome(trainer):
    """All that a run leaves, and the evidence of its graphs."""
    trainer.fit()
    training, test = trainer.training, trainer.training.batches.dataset.test
    last = {name: value.clone() for name, value in training.model.state_dict().items()}
    scores = [*trainer.progress.epochs, trainer.evaluate(test), trainer.evaluate(test, best=True)]
    draws = random.random(), np.random.random(), torch.rand(1).item()
    evidence = {name: each.evidence(training) for name, each in training.techniques.items()}
    graphs = evidence.pop("cuda_graph", None)
    return last, (scores, draws, evidence), graphs


def same_as_eager(*overrides, **parts):
    """Gives the evidence of the graphed run."""
    eager_weights, eager_rest, _ = outcome(build(*overrides, **parts))
    graphed_weights, graphed_rest, graphs = outcome(build(*overrides, *GRAPHED, **parts))
    assert graphed_rest == eager_rest
    assert same_weights(graphed_weights, eager_weights)
    return graphs


def assert_replayed(evidence, stages=1):
    assert evidence["reason"] is None
    assert evidence["captures"] == 2 * stages and evidence["replays"] >= 2 * stages
