"""What the released callbacks stored still opens, and a fit of theirs that was cut resumes."""

import importlib
import json
import shutil

import pytest

from e2am.commands import report
from e2am.energy import Meter
from e2am.results.store import Store
from e2am.training import device
from tests.support import frameworks
from tests.support.runs import ROOT, rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
FIXTURES = ROOT / "tests" / "fixtures" / "release_20f2f45" / "callbacks"


@pytest.fixture(params=["transformers", "lightning"], autouse=True)
def framework(request, monkeypatch):
    """A run resumes only on its hardware, so this machine passes for the user's."""
    shutil.copytree(FIXTURES / request.param, "results")
    hardware = stored("cut").hardware
    monkeypatch.setattr(device, "describe", lambda *_, **kwargs: hardware)
    monkeypatch.setattr(Meter, "methods", [("cpu", "estimated"), ("ram", "estimated")])
    monkeypatch.setattr(frameworks, "STEP_SEC", 0)
    monkeypatch.setattr(frameworks, "VALIDATION_SEC", 0)
    return request.param


def stored(variant):
    (record,) = (record for record in Store("results").records() if record.variant_name == variant)
    return record


def fit(framework, callback, resumes=False, cut_at=None):
    if framework == "transformers":
        trainer = frameworks.hugging_face(callback)
        frameworks.fail_at(trainer, cut_at)
        trainer.train(resumes)
    else:
        trainer, arguments = frameworks.lightning_fit(callback)
        arguments[0].fails_at = cut_at
        trainer.fit(*arguments, ckpt_path=frameworks.last_checkpoint() if resumes else None)


def test_the_report_reads_the_finished_fit(capsys):
    report.main(["--json"])
    (study,) = json.loads(capsys.readouterr().out)["sets"]
    assert [(v["name"], len(v["curve"])) for v in study["variants"]] == [("finished", 2)]


def test_the_cut_fit_resumes_into_one_row(framework):
    pytest.importorskip(framework)
    module = importlib.import_module(f"e2am.integrations.{framework}")
    callback = module.EnergyCallback("cut", dataset="tokens", country="FRA")
    (finished,), cut = rows(), stored("cut")
    (point,) = Store("results").epochs(cut)
    # It is cut once more before it has written a checkpoint that names the run.
    for each, resumes in [(None, False), (callback, True)]:
        with pytest.raises(RuntimeError, match="a bad batch"):
            fit(framework, each, resumes, cut_at=6)
    fit(framework, callback, resumes=True)

    record, by_variant = stored("cut"), {row["variant_name"]: row for row in rows()}
    assert by_variant["finished"].items() >= finished.items()
    assert (by_variant["cut"]["run_id"], by_variant["cut"]["epochs_run"]) == (cut.run_id, "2")
    first, second = Store("results").epochs(record)
    assert first.items() >= point.items() and second["step"] == 8
    kept = [interruption.kept_time_sec for interruption in record.interruptions]
    assert kept == pytest.approx([point["cumulative_time_sec"]] * 2)
    assert record.totals.total_energy_j > point["cumulative_energy_j"]
