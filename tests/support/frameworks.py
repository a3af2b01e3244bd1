"""Small fits with Hugging Face's and Lightning's trainers.

`python -m tests.support.frameworks NAME` runs one, and each rank prints the energy of the whole.
"""

import json
import sys
import time
from pathlib import Path

import torch

from e2am.results.store import Store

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


def hugging_face(callback, lora=False, parts=None, **settings):
    """`parts` makes further arguments of the Trainer from the model."""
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
    usual = {
        "train_dataset": examples(TRAIN, 0),
        "eval_dataset": examples(VALIDATION, 1),
        "compute_metrics": lambda p: {"accuracy": (p.predictions.argmax(1) == p.label_ids).mean()},
    }
    return transformers.Trainer(
        model,
        transformers.TrainingArguments("out", **quiet, **defaults | settings),
        callbacks=[callback] if callback else [],
        **usual | (parts(model) if parts else {}),
    )


def fail_at(trainer, step):
    """Makes a Hugging Face Trainer raise, once, after that many steps."""

    def fail(model, *_):
        if model.training and trainer.state.global_step == step:
            hook.remove()
            raise RuntimeError("a bad batch")

    hook = trainer.model.register_forward_pre_hook(fail)


def last_checkpoint():
    """Of those that Lightning wrote."""
    return max(Path("checkpoints").iterdir(), key=lambda path: path.stat().st_mtime_ns)


def stored():
    """The one run in `results`, and its curve."""
    store = Store("results")
    (record,) = store.records()
    return record, store.epochs(record)


def loader(count, seed):
    return torch.utils.data.DataLoader(examples(count, seed), BATCH)


def lightning_fit(callback, *others, **settings):
    """The trainer, and the arguments of its `fit`."""
    import lightning

    from tests.support.lightning_net import Net

    lightning.seed_everything(5, verbose=False)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    settings = {"max_epochs": 2, "accelerator": "cpu", "num_sanity_val_steps": 0} | settings
    callbacks = [each for each in (callback, *others) if each]
    trainer = lightning.Trainer(callbacks=callbacks, **quiet, **settings)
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
