"""The probe's forecast against the Trainer's whole fit, on the pretend clock."""

import pytest

from tests.support import planted
from tests.support.runs import on

# Of whole batches, since the pretend cost of scoring is that of a batch.
SCORED = ["data.val_limit=48", "data.test_limit=32", "train.epochs=3"]
MODEL = planted.model(image_sec=0.01, forward_sec=0.2)


@pytest.mark.parametrize(
    "overrides",
    [
        ["data.train_limit=40", *planted.technique(seconds=1)],
        ["data.train_limit=5", *planted.technique(hook="before_evaluation", seconds=3)],
        ["data.train_limit=24", *on("grad_accum")],
        ["data.train_limit=160", *on("cache")],
        ["data.train_limit=16", *planted.technique(hook="end_epoch", seconds=3)],
    ],
    ids=["short last step", "under a batch", "short accumulated batch", "cache", "end_epoch"],
)
def test_a_forecast_is_what_the_run_takes(pretend_probe, monkeypatch, overrides):
    monkeypatch.setattr("e2am.diagnose.probe.SAMPLE_IMAGES", {"cpu": 32})
    probe = pretend_probe(*MODEL, *SCORED, *overrides)
    forecast = probe.forecast(seconds=8, laps=2)
    job, began = probe.job, probe.job.meter.seconds
    job.dataset, job.techniques = probe.whole, job.config.build_techniques()
    trainer = job.build_trainer()
    trainer.fit()
    trainer.evaluate(job.dataset.test)
    assert forecast.total().time_sec == pytest.approx(job.meter.seconds - began)


def test_a_budget_shortens_it(pretend_probe):
    forecast = pretend_probe(*MODEL, *SCORED, "train.max_minutes=0.1").forecast(1, laps=1)
    assert forecast.total().time_sec * forecast.share_in_budget == pytest.approx(6)
