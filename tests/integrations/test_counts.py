"""A row's samples and tokens are those that the model really saw in training."""

import pytest

from e2am.analysis import footprint
from e2am.results import store
from tests.support import frameworks

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
    pytest.mark.usefixtures("quick_batches"),
]


def batch_sizes(module):
    sizes = []
    module.register_forward_pre_hook(
        lambda m, args: sizes.append(len(args[0])) if m.training else None
    )
    return sizes


@pytest.mark.parametrize(
    "settings",
    [
        {"max_steps": 6, "include_num_input_tokens_seen": True},
        {"max_steps": 4, "gradient_accumulation_steps": 2},
        {"dataloader_drop_last": True},
    ],
)
def test_hugging_face(hf_callback, settings):
    quiet = {"eval_strategy": "no", "save_strategy": "no", "per_device_train_batch_size": 7}
    trainer = frameworks.hugging_face(hf_callback, **quiet, **settings)
    sizes = batch_sizes(trainer.model.classifier)
    trainer.train()
    tokens = 6 * sum(sizes) if "include_num_input_tokens_seen" in settings else None
    assert (hf_callback.row["trained_samples"], hf_callback.row["trained_tokens"]) == (
        sum(sizes),
        tokens,
    )


@pytest.mark.parametrize("settings", [{}, {"max_steps": 6}, {"limit_train_batches": 3}])
def test_lightning(lightning_callback, settings):
    trainer, (net, *_) = frameworks.lightning_fit(
        lightning_callback, enable_checkpointing=False, **settings
    )
    sizes = batch_sizes(net.layer)
    trainer.fit(net, frameworks.loader(29, 0))
    assert lightning_callback.row["trained_samples"] == sum(sizes)


@pytest.mark.slow
def test_a_longer_fit_from_a_checkpoint_counts_all_samples_and_pays_once(hf_callback):
    counting = {"include_num_input_tokens_seen": True}
    frameworks.hugging_face(hf_callback, num_train_epochs=1, **counting).train()
    first = hf_callback.row["total_energy_j"]
    frameworks.hugging_face(hf_callback, **counting).train(resume_from_checkpoint=True)
    row = hf_callback.row
    assert (row["trained_samples"], row["trained_tokens"]) == (64, 384)
    completed = footprint.add_up(store.load(["results"])[0]).by_purpose["completed"]
    assert completed.runs == 2 and first > 0
    assert completed.energy_j == pytest.approx(row["total_energy_j"])
