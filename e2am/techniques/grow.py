"""Residual blocks join as training goes on. Until then each is the identity, and is skipped."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from e2am.common.errors import UserError
from e2am.common.settings import Fraction, Whole
from e2am.training.budget import share_done, used_after
from e2am.training.hooks import Stages, Technique
from e2am.training.state import Training, TrainSettings

log = logging.getLogger(__name__)

# In a block's first update, only its last layer has a gradient.
UPDATES_TO_TRAIN = 2
# Budgets leave room for an update of the whole model to cost this many times an earlier one.
WHOLE_MODEL_COST = 5
# Of each stage's blocks, rounded up, unless `start_depths` says otherwise.
START_SHARE = 1 / 3


def residual_stages(model: nn.Module) -> list[dict[str, nn.Module]]:
    """Each stage's residual blocks, by name."""
    from timm.models import convnext, resnet  # Late, since a report imports this file.

    stages: dict[str, dict[str, nn.Module]] = {}
    for name, module in model.named_modules():
        if type(module) in (convnext.ConvNeXtBlock, resnet.BasicBlock, resnet.Bottleneck):
            stages.setdefault(name.rpartition(".")[0], {})[name] = module
    return list(stages.values())


def last_layer(block: Any) -> list[Tensor]:
    """The parameters that make the block the identity when they are zero, if there are such."""
    from timm.models import convnext, resnet

    if isinstance(block, convnext.ConvNeXtBlock):
        if not isinstance(block.shortcut, nn.Identity):
            return []
        # With a tiny gamma, a last layer of zeros would leave the block no gradient to speak of.
        return list(block.mlp.fc2.parameters()) if block.gamma is None else [block.gamma]
    is_basic = isinstance(block, resnet.BasicBlock)
    norm, activation = (block.bn2, block.act2) if is_basic else (block.bn3, block.act3)
    # The sum passes an activation, and only ReLU leaves the previous block's output as it is.
    if block.downsample is not None or type(activation) is not nn.ReLU:
        return []
    return list(norm.parameters())


def _skip(x: Tensor) -> Tensor:
    return x


@dataclass
class Grow(Technique):
    start_depths: list[Whole] | None
    first_fraction: Fraction
    last_fraction: Fraction
    waves: Stages

    work_follows = ("share",)

    def __post_init__(self) -> None:
        if self.first_fraction > self.last_fraction:
            raise ValueError("first_fraction should not be above last_fraction")

    def check(self, model: nn.Module, settings: TrainSettings) -> None:
        stages = residual_stages(model)
        if stages and self.start_depths is not None and len(self.start_depths) != len(stages):
            raise UserError(
                f"techniques.grow.start_depths needs a number for each of the model's "
                f"{len(stages)} stages, which have {[len(stage) for stage in stages]} blocks."
            )

    @torch.no_grad()
    def start(self, training: Training) -> None:
        self._late = {} if training.pretrained else self._late_blocks(training.model)
        for block in self._late.values():
            for parameter in last_layer(block):
                parameter.zero_()
        # By block, the number of updates that were made without it.
        self.state["joined_after"] = {}

    def _late_blocks(self, model: nn.Module) -> dict[str, nn.Module]:
        """In the order in which they join: each stage's next one in turn."""
        stages, late = residual_stages(model), []
        depths = self.start_depths or [math.ceil(START_SHARE * len(stage)) for stage in stages]
        for stage, depth in zip(stages, depths, strict=False):
            waiting = [(name, block) for name, block in stage.items() if last_layer(block)]
            start_with = max(depth - (len(stage) - len(waiting)), 0)
            late += list(enumerate(waiting[start_with:]))
        return dict(block for _, block in sorted(late, key=lambda placed: placed[0]))

    def before_step(self, training: Training) -> None:
        progress, joined = training.progress, self.state["joined_after"]
        done = max(
            share_done(training, updates_ahead=UPDATES_TO_TRAIN),
            used_after(training, UPDATES_TO_TRAIN * WHOLE_MODEL_COST),
        )
        target = training.settings.target_accuracy
        if target and progress.epochs and progress.epochs[-1]["val_accuracy"] >= target:
            done = 1.0  # The run may end only once it is the whole model that reaches it.
        for name, fraction in zip(self._late, self._fractions(), strict=True):
            if name not in joined and done >= fraction:
                joined[name] = progress.updates
        self._skip_those_waiting()

    def _fractions(self) -> list[float]:
        """Of the run, when each late block joins."""
        count, waves = len(self._late), min(self.waves, len(self._late))
        gap = (self.last_fraction - self.first_fraction) / max(waves - 1, 1)
        return [self.first_fraction + gap * (place * waves // count) for place in range(count)]

    def _skip_those_waiting(self) -> None:
        for name, block in self._late.items():
            if name in self.state["joined_after"]:
                vars(block).pop("forward", None)
            else:
                vars(block)["forward"] = _skip

    def before_evaluation(self, training: Training) -> None:
        self._skip_those_waiting()  # A resumed run may validate before it takes a step.

    def end_epoch(self, training: Training) -> None:
        progress, joined = training.progress, self.state["joined_after"]
        if len(joined) < len(self._late):
            training.add_columns(provisional=1)
        trained = sum(progress.updates - before >= UPDATES_TO_TRAIN for before in joined.values())
        if progress.stopped_by and trained < len(self._late):
            log.warning(
                "%s ended the run before %d of the blocks that grow adds had trained.",
                progress.stopped_by,
                len(self._late) - trained,
            )

    def evidence(self, training: Training) -> dict[str, Any]:
        joined = self.state["joined_after"]
        return {
            "acted": any(joined.get(name, 1) > 0 for name in self._late),
            "updates": training.progress.updates,
            "joined_after_updates": {name: joined.get(name) for name in self._late},
        }

    def work_signature(self) -> int:
        return len(self.state["joined_after"])
