import json
import sys
from pathlib import Path

import pytest

from e2am.commands import plan
from e2am.results.store import Store
from tests.support.runs import small, train


def test_plan_scales_with_the_work_and_leaves_out_what_is_done(capsys, monkeypatch):
    from e2am.diagnose import forecast

    monkeypatch.setattr(forecast, "PROBE_SEC", 0.1)
    train("seed=0")
    plan.main([*small("seed=0,1,2", "train.epochs=2,20000"), "--json"])
    found = json.loads(capsys.readouterr().out)
    left = [job for job in found["jobs"] if not job["finished"]]
    assert (len(left), len({job["probe"] for job in left})) == (5, 2)
    assert found["total"]["energy_j"] == pytest.approx(sum(job["energy_j"] for job in left))
    assert found["total"]["co2_kg"] == pytest.approx(found["total"]["energy_j"] / 3.6e6 * 0.475)
    assert left[0]["time_sec"] > 10 * left[1]["time_sec"]
    assert len(Store("results").records()) == 1


def test_plan_times_every_stage_of_a_run_whose_steps_change(monkeypatch):
    from e2am.diagnose import forecast
    from e2am.techniques.resize import Resize

    sizes, adjust = set(), Resize.adjust_batch

    def noting(*arguments):
        images, labels = adjust(*arguments)
        sizes.add(images.shape[-1])
        return images, labels

    monkeypatch.setattr(forecast, "PROBE_SEC", 0.1)
    monkeypatch.setattr(Resize, "adjust_batch", noting)
    plan.main(small("model.name=fastnet", "techniques.resize.enabled=true", "data.train_limit=16"))
    assert sizes == {16, 21, 27, 32}


@pytest.mark.parametrize(
    ("settings", "quantized"),
    [([], 3), pytest.param(["techniques.qat.start_epoch=50"], 1, marks=pytest.mark.slow)],
)
def test_plan_times_quantized_steps_for_their_share_of_the_run(monkeypatch, settings, quantized):
    from e2am.diagnose import forecast
    from e2am.diagnose.probe import Probe

    seen, lap = [], Probe._lap

    def noting(probe, *arguments):
        costs = lap(probe, *arguments)
        seen.append(probe.training.techniques["qat"].evidence(probe.training)["acted"])
        return costs

    monkeypatch.setattr(forecast, "PROBE_SEC", 0.0)
    monkeypatch.setattr(Probe, "_lap", noting)
    size = ["data.train_limit=10", "data.val_limit=10", "train.epochs=50"]
    plan.main(small("model.name=simplenet", "techniques.qat.enabled=true", *size, *settings))
    assert seen == [False] * (10 - quantized) + [True] * quantized


LATE_WORK = """
import e2am

class Late(e2am.Technique):
    seen = set()

    def end_epoch(self, training):
        self.state["is_late"] = training.progress.epochs[-1]["epoch"] >= 30

    def before_step(self, training):
        self.seen.add((self.state.get("is_late", False), training.epochs_done >= 30))

    def evidence(self, training):
        return {"acted": True}
"""


def test_plan_takes_a_users_technique_through_the_run_and_counts_added_runs(
    capsys, monkeypatch, users_imports
):
    from e2am.diagnose import forecast

    monkeypatch.setattr(forecast, "PROBE_SEC", 0.0)
    Path("mine.py").write_text(LATE_WORK)
    size = ["data.train_limit=10", "data.val_limit=10", "train.epochs=40"]
    train(*size, "train.target_accuracy=0.01")
    late = ["+techniques.late._target_=mine.Late", "+techniques.late.enabled=true"]
    plan.main([*small(*size, *late, "train.target_accuracy=0.01", "seed=0,1"), "--json"])
    assert sys.modules["mine"].Late.seen == {(False, False), (True, True)}
    found = json.loads(capsys.readouterr().out)
    added = [(job["seed"], job["control"]) for job in found["jobs"] if job["added"]]
    assert added == [(0, True), (1, False)]
    assert found["total"]["time_sec"] == pytest.approx(sum(j["time_sec"] for j in found["jobs"]))
