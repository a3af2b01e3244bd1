import numpy as np
import pytest
import timm
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score
from torch.utils._python_dispatch import TorchDispatchMode

from e2am.training import evaluation
from e2am.training.evaluation import macro_f1
from tests.support.runs import build_trainer, one_epoch, same_weights, train, training, weights


def test_best_is_chosen_on_validation_and_scored_on_test(monkeypatch):
    real, validation = evaluation.score, iter([0.2, 0.9, 0.9, 0.5])
    last = {}

    def rigged(state, span):
        if span == state.batches.dataset.val:
            last.update({k: v.clone() for k, v in state.model.state_dict().items()})
            return real(state, span)._replace(accuracy=next(validation))
        return real(state, span)

    monkeypatch.setattr(evaluation, "score", rigged)
    record = train("train.epochs=4", "data.test_limit=200")
    batches = training("data.test_limit=200").batches
    images, labels = next(batches.plain(batches.dataset.test, 200))

    def guesses(state_dict):
        stock = timm.create_model("test_convnext", num_classes=10).eval()
        stock.load_state_dict(state_dict)
        return stock(images).argmax(1)

    totals = record.totals
    assert totals.best_epoch == 2
    assert totals.best_accuracy == accuracy_score(labels, guesses(weights(record)))
    assert totals.final_accuracy == accuracy_score(labels, guesses(last)) != totals.best_accuracy
    assert totals.final_f1_score == pytest.approx(f1_score(labels, guesses(last), average="macro"))


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1))
def test_macro_f1_is_scikit_learns(pairs):
    truth, guessed = np.array(pairs).T
    assert macro_f1(truth, guessed) == pytest.approx(f1_score(truth, guessed, average="macro"))


def test_a_seed_repeats_and_another_differs():
    first, again, other = train(), train("repeat=true"), train("seed=1")
    assert first.run_id != again.run_id
    assert same_weights(weights(first), weights(again))
    assert not same_weights(weights(first), weights(other))


def test_no_host_sync_inside_a_step():
    class NoSync(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            waits = ("_local_scalar_dense", "nonzero", "masked_select", "is_nonzero", "equal")
            assert op.__name__.split(".")[0] not in waits
            return op(*args, **(kwargs or {}))

    trainer = build_trainer(
        "+variant=M7_full_e2am", "techniques.amp.dtype=bfloat16", "data.train_limit=40"
    )
    with NoSync():
        one_epoch(trainer)
    assert trainer.progress.updates == 2


def test_a_last_batch_of_one_trains_with_batchnorm():
    trainer = build_trainer("model.name=test_resnet", "data.train_limit=17")
    seen = []
    trainer.model.register_forward_hook(
        lambda model, inputs, _: seen.append(len(inputs[0])) if model.training else None
    )
    trainer.fit()
    assert (seen, trainer.progress.updates) == ([16, 1] * 2, 4)
    assert trainer.model.bn1.num_batches_tracked == 2
