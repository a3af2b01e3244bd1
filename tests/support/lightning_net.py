"""A Lightning module, in a file of its own so that a spawned process can import it."""

import os
import signal

import lightning
import torch
import torch.nn.functional as F

from tests.support.frameworks import spend


class Net(lightning.LightningModule):
    fails_at = killed_at = None
    lr = 0.1

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(6, 2)
        self.layer.register_forward_pre_hook(spend)

    def scored(self, batch, stage):
        logits = self.layer(batch["input_ids"] / 20)
        loss = F.cross_entropy(logits, batch["labels"])
        accuracy = (logits.argmax(1) == batch["labels"]).float().mean()
        self.log_dict({f"{stage}/loss": loss, f"{stage}/acc": accuracy}, sync_dist=True)
        return loss

    def training_step(self, batch):
        if self.global_step == self.fails_at:
            raise RuntimeError("a bad batch")
        if self.global_step == self.killed_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return self.scored(batch, "train")

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.scored(batch, "val")

    def test_step(self, batch):
        self.scored(batch, "test")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)
