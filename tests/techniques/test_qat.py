from pathlib import Path

import pytest

from e2am.common.errors import UserError
from e2am.results.store import Store
from tests.support.edge import command
from tests.support.runs import on, rows, train

QAT = ["model.name=simplenet", *on("qat")]


def test_a_run_that_ends_before_qat_begins_does_not_claim_it():
    record = train(*QAT, "train.epochs=9", "train.max_minutes=1e-6")
    assert (rows()[0]["inactive_techniques"], rows()[0]["packed_bytes"]) == ("qat", "1485608")
    with pytest.raises(UserError, match="ended before qat began"):
        command("quantize", Store("results").folder(record), "--out", "q.tar")


def test_a_target_is_for_the_quantized_model():
    record = train(*QAT, "train.epochs=9", "train.target_accuracy=0.01", "data.train_limit=32")
    assert (record.techniques["qat"].first_epoch, record.totals.epochs_run) == (2, 2)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (on("qat"), "model=simplenet"),
        ([*QAT, "techniques.qat.bits=3"], "qat.bits=3"),
        ([*QAT, "techniques.qat.start_epoch=3"], "but train.epochs=2"),
        ([*QAT, "train.epochs=1"], "after float training"),
        ([*QAT, "+techniques.qat.layers.conv_1=2"], "Did you mean conv1"),
    ],
)
def test_a_mistake_is_named_before_training(overrides, cause):
    with pytest.raises(UserError, match=cause):
        train(*overrides)
    assert not list(Path().glob("results/runs/*"))
