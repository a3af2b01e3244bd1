import json

import pytest

from e2am.commands import plan
from e2am.results.store import Store
from tests.support.runs import small, train


def test_plan_scales_with_the_work_and_leaves_out_what_is_done(capsys, monkeypatch):
    from e2am.runs import forecast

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
    from e2am.runs import forecast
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
