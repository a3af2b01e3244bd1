"""Small fits with Hugging Face's and Lightning's trainers.

`python -m tests.support.frameworks NAME` runs one, and each rank prints the energy of the whole.
"""

import json
import sys
import time

import torch
import torch.nn.functional as F

STEP_SEC, VALIDATION_SEC = 0.04, 0.02
# Four batches to train on, and two to validate on.
TRAIN, VALIDATION, BATCH = 32, 16, 8


def spend(module, *_):
    """A known amount of CPU time for each batch."""
    until = time.process_time() + (STEP_SEC if module.training else VALIDATION_SEC)
    while time.process_time() < until:
        pass


def examples(count, seed):
    tokens = torch.randint(1, 20, (count, 6), generator=torch.Generator().manual_seed(seed))
    return [{"input_ids": row, "labels": row[0] % 2} for row in tokens]


def hugging_face(callback, lora=False, **settings):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=20, intermediate_size=8, **sizes)
    model = transformers.BertForSequenceClassification(config)
    model.bert.register_forward_pre_hook(spend)
    if lora:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=2))
    defaults = {
        "num_train_epochs": 2,
        "per_device_train_batch_size": BATCH,
        "per_device_eval_batch_size": BATCH,
        "learning_rate": 0.01,
        "eval_strategy": "epoch",
        "save_strategy": "epoch",
        "logging_strategy": "epoch",
        "seed": 5,
    }
    quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True}
    return transformers.Trainer(
        model,
        transformers.TrainingArguments("out", **quiet, **defaults | settings),
        train_dataset=examples(TRAIN, 0),
        eval_dataset=examples(VALIDATION, 1),
        compute_metrics=lambda p: {"accuracy": (p.predictions.argmax(1) == p.label_ids).mean()},
        callbacks=[callback],
    )


def loader(count, seed):
    return torch.utils.data.DataLoader(examples(count, seed), BATCH)


def lightning_fit(callback, **settings):
    """The trainer, and the arguments of its `fit`."""
    import lightning

    class Net(lightning.LightningModule):
        fails_at = None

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
            return self.scored(batch, "train")

        def validation_step(self, batch):
            self.scored(batch, "val")

        def test_step(self, batch):
            self.scored(batch, "test")

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    lightning.seed_everything(5, verbose=False)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    settings = {"max_epochs": 2, "accelerator": "cpu", "num_sanity_val_steps": 0} | settings
    trainer = lightning.Trainer(callbacks=[callback], **quiet, **settings)
    return trainer, (Net(), loader(TRAIN, 0), loader(VALIDATION, 1))


if __name__ == "__main__":
    if sys.argv[1] == "lightning":
        from e2am.integrations.lightning import EnergyCallback

        callback = EnergyCallback("ranks")
        trainer, arguments = lightning_fit(callback, devices=2, strategy="ddp")
        trainer.fit(*arguments)
    else:
        from e2am.integrations.transformers import EnergyCallback

        callback = EnergyCallback("ranks")
        hugging_face(callback, ddp_backend="gloo").train()
    print(json.dumps({"energy": callback.row["total_energy_j"]}))
