"""A fault in a callback ends no fit, and the callback follows a trainer into other processes."""

import json
import pickle
import sys

import pytest

from e2am.integrations.fit import MeteredFit
from e2am.integrations.stored_fit import StoredFit
from tests.support import frameworks
from tests.support.frameworks import stored
from tests.support.processes import python
from tests.support.runs import ROOT, rows

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
    pytest.mark.usefixtures("quick_batches"),
]


def fault(*_, **kwargs):
    raise AttributeError("a fault")


@pytest.mark.parametrize("method", ["add_point", "finish"])
def test_lightning_goes_on_and_the_record_has_failed(
    lightning_callback, method, monkeypatch, caplog
):
    monkeypatch.setattr(MeteredFit, method, fault)
    trainer, arguments = frameworks.lightning_fit(lightning_callback)
    trainer.fit(*arguments)
    record, _ = stored()
    assert (trainer.global_step, record.status, lightning_callback.row) == (8, "failed", None)
    assert "a fault" in record.error and caplog.text.count("callback failed") == 1


def test_hugging_face_goes_on_and_shows_no_earlier_row(hf_callback, monkeypatch):
    trainer = frameworks.hugging_face(hf_callback, max_steps=1, save_strategy="no")
    trainer.train()
    monkeypatch.setattr(StoredFit, "offer_score", fault)
    trainer.predict(frameworks.examples(7, 2))
    assert hf_callback.row and stored()[0].status == "completed"
    monkeypatch.setattr(MeteredFit, "begin", fault)
    assert (trainer.train().global_step, hf_callback.row, len(rows())) == (1, None, 1)


def test_a_copy_has_the_row(lightning_callback):
    trainer, arguments = frameworks.lightning_fit(lightning_callback, max_epochs=1)
    trainer.fit(*arguments)
    assert pickle.loads(pickle.dumps(lightning_callback)).row == lightning_callback.row is not None


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")
@pytest.mark.parametrize("strategy", ["ddp_fork", "ddp_spawn"])
def test_launched_ranks(strategy):
    pytest.importorskip("lightning")
    environment = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT), "MASTER_ADDR": "127.0.0.1"}
    result = python("-m", "tests.support.launched_fits", strategy, env=environment)
    assert result.returncode == 0, result.stderr
    seen = json.loads(result.stdout.splitlines()[-1])
    assert "from validation" in seen["fitted"]["warnings"]
    assert seen["tested"]["loss"] == float(rows()[0]["loss"]) == seen["test_loss"]
    if strategy == "ddp_fork":
        assert (seen["fitted"]["ranks"], seen["fitted"]["batch_size"]) == (2, 16)
        assert (seen["tested"]["resumed_from_epoch"], len(stored()[1])) == (1, 2)
        assert seen["after_faults"] == [["failed", None]] * 2
