"""A run's quality is on held-out data, whatever is scored afterwards."""

import copy
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, SubsetRandomSampler

from e2am.integrations.quality import QualityChoice, QualityState
from e2am.integrations.splits import REMEMBERED, Split
from tests.support import frameworks
from tests.support.frameworks import TRAIN, VALIDATION, examples, loader, stored

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
    pytest.mark.usefixtures("quick_batches"),
]
ONE_EPOCH = {"num_train_epochs": 1, "save_strategy": "no"}


def test_hugging_faces_later_scores(hf_callback, caplog):
    trainer = frameworks.hugging_face(hf_callback, **ONE_EPOCH)
    trainer.train()

    def assert_quality_stays(*calls):
        before = stored()
        for call in calls:
            caplog.clear()
            call()
            assert stored() == before and "is not the quality" in caplog.text

    on_training_data = [
        lambda: trainer.evaluate(trainer.train_dataset),
        lambda: trainer.predict(examples(TRAIN, 0)),
        lambda: trainer.evaluate(trainer.train_dataset[20:25], metric_key_prefix="test"),
        lambda: trainer.predict(examples(9, 9), metric_key_prefix="train"),
    ]
    assert_quality_stays(*on_training_data)
    trainer.predict(examples(VALIDATION, 1))
    assert "from validation" in hf_callback.row["warnings"]
    trainer.predict(examples(5, 4), metric_key_prefix="val")
    assert trainer.evaluate(examples(5, 4))["eval_loss"] == hf_callback.row["loss"]
    assert trainer.predict(examples(7, 2)).metrics["test_loss"] == hf_callback.row["loss"]
    assert_quality_stays(
        *on_training_data, trainer.evaluate, lambda: trainer.predict(examples(7, 3))
    )


@pytest.mark.parametrize("name", ["train", "seen"])
@pytest.mark.slow
def test_hugging_face_validates_on_its_training_data_too(hf_callback, name):
    table = pytest.importorskip("datasets").Dataset.from_list

    def parts(_):
        train, val = (
            table([{key: x.tolist() for key, x in item.items()} | {"text": ""} for item in items])
            for items in (examples(TRAIN, 0), examples(VALIDATION, 1))
        )
        return {"train_dataset": train, "eval_dataset": {name: train, "val": val}}

    trainer = frameworks.hugging_face(hf_callback, parts=parts, **ONE_EPOCH)
    trainer.train()
    during = hf_callback.row["loss"], stored()[1][-1]["val_loss"]
    held_out = trainer.evaluate()["eval_val_loss"]
    assert (*during, hf_callback.row["loss"]) == (held_out,) * 3
    assert "several" not in hf_callback.row["warnings"]


def test_lightnings_scores(lightning_callback):
    trainer, (model, train, val) = frameworks.lightning_fit(lightning_callback, max_epochs=1)
    trainer.fit(model, train, [train, val])
    validated = trainer.callback_metrics["val/loss/dataloader_idx_1"].item()
    trainer.test(model, train, verbose=False)
    trainer.validate(model, loader(TRAIN, 0), verbose=False)
    assert lightning_callback.row["loss"] == validated

    test = loader(7, 2)
    (tested,) = trainer.test(model, test, verbose=False)
    trainer.test(model, loader(7, 3), verbose=False)
    trainer.validate(model, val, verbose=False)
    assert lightning_callback.row["loss"] == tested["test/loss"]
    model.layer.bias.data[0] += 1
    (again,) = trainer.test(model, test, verbose=False)
    assert lightning_callback.row["loss"] == again["test/loss"] != tested["test/loss"]


def test_validation_on_the_training_data_alone_gives_no_quality(lightning_callback):
    trainer, (model, train, _) = frameworks.lightning_fit(lightning_callback, max_epochs=1)
    trainer.fit(model, train, train)
    row = lightning_callback.row
    assert (row["loss"], row["best_val_accuracy"]) == (None, None)
    assert "training data alone" in row["warnings"]


class Augmented(Dataset):
    def __init__(self, weight):
        self.weight = weight

    def __len__(self):
        return 20

    def __getitem__(self, index):
        return index * self.weight + torch.rand(2) + np.random.rand() + random.random(), "label"


class Stream(IterableDataset):
    def __iter__(self):
        raise AssertionError("a stream must not be read")


ALL, STREAM, GRAPH = Augmented(1), Stream(), [torch.ones(3)]


def sampled(indices):
    return DataLoader(ALL, sampler=SubsetRandomSampler(indices))


@pytest.mark.parametrize(
    ("training", "scored", "expected"),
    [
        (DataLoader(ALL, shuffle=True), DataLoader(copy.copy(ALL)), True),
        (DataLoader(ALL), DataLoader(Subset(ALL, [17, 3])), True),
        (DataLoader(ALL), DataLoader(Augmented(0.37)), False),
        (DataLoader(Augmented(0)), DataLoader(Augmented(0)), False),
        (DataLoader(Subset(ALL, range(10))), DataLoader(Subset(ALL, range(10, 20))), False),
        (sampled(range(10)), sampled(range(10, 20)), False),
        (sampled(torch.arange(10)), DataLoader(Subset(ALL, [3, 4])), True),
        (DataLoader(STREAM), DataLoader(STREAM), True),
        (DataLoader(STREAM), DataLoader(Stream()), False),
        (DataLoader(GRAPH), DataLoader(GRAPH), False),
    ],
)
def test_training_data_is_recognised_without_drawing_random_numbers(training, scored, expected):
    def streams():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before, quality = streams(), QualityChoice(QualityState(), [Split(training, REMEMBERED)])
    quality.take_fingerprints()
    assert quality.is_training_data(Split(scored), during_fit=False) == expected
    assert streams() == before


@pytest.mark.parametrize(("size", "part"), [(300, 300), (20_000, 100)])
def test_a_shuffled_copy_of_the_training_data_is_recognised(size, part):
    items = list(range(size))
    quality = QualityChoice(QualityState(), [Split(DataLoader(items), REMEMBERED)])
    quality.take_fingerprints()
    copied = random.Random(1).sample(items, part)
    assert quality.is_training_data(Split(DataLoader(copied)), during_fit=False)
    a_few_duplicates = [item if n % 20 == 0 else -1 - n for n, item in enumerate(copied)]
    assert not quality.is_training_data(Split(DataLoader(a_few_duplicates)), during_fit=False)


def test_data_of_the_training_size_never_blocks_the_real_test():
    quality = QualityChoice(QualityState(), [Split(DataLoader(list(range(50))), REMEMBERED)])
    quality.take_fingerprints()
    transformed, test = (Split(DataLoader(list(range(100, n)))) for n in (150, 120))
    assert quality.offer(transformed, is_test=False)
    assert quality.offer(transformed, is_test=True) is None
    assert quality.offer(test, is_test=True) is None
    assert quality.offer(transformed, is_test=True)


def test_a_test_counts_of_weights_loaded_anew_and_after_a_requeue(lightning_callback):
    trainer, arguments = frameworks.lightning_fit(lightning_callback)
    trainer.fit(*arguments)
    loaded = type(arguments[0]).load_from_checkpoint(frameworks.last_checkpoint())
    (scores,) = trainer.test(loaded, loader(7, 2), verbose=False)
    assert stored()[0].totals.loss == pytest.approx(scores["test/loss"])

    requeued = type(lightning_callback)("mine", dataset="tokens", country="FRA")
    trainer, arguments = frameworks.lightning_fit(requeued)
    trainer.fit(*arguments, ckpt_path=frameworks.last_checkpoint())
    arguments[0].layer.bias.data += torch.tensor([0.0, 1.0])
    (later,) = trainer.test(arguments[0], loader(7, 2), verbose=False)
    assert requeued.row["loss"] == stored()[0].totals.loss == pytest.approx(later["test/loss"])
