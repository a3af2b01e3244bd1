import json

import pytest
import torch

import e2am
from e2am.common.errors import UserError
from e2am.results.store import Store
from tests.support.processes import python
from tests.support.runs import rows, small


def test_the_meter_needs_no_torch():
    code = (
        "import e2am, sys\nwith e2am.Meter() as m:\n    sum(range(10**7))\n"
        "row = m.save('v', model='m', dataset='d', seed=0)\n"
        "print(row['total_energy_j'] > 0, row['best_accuracy'], 'torch' in sys.modules)"
    )
    assert python("-c", code).stdout == "True None False\n"


def test_saving_is_guarded():
    names = {"model": "m", "dataset": "d", "seed": 0}
    with e2am.Meter("cpu") as meter, pytest.raises(UserError, match="after the `with` block"):
        meter.save("v", **names)
    with pytest.raises(UserError, match="from 0 to 1"):
        meter.save("v", accuracy=93.0, **names)
    for accuracy in (0.5, torch.tensor(0.75)):
        meter.save("v", accuracy=accuracy, settings={"batch_size": 8}, **names)
    assert [(row["best_accuracy"], row["batch_size"]) for row in rows()] == [("0.75", "8")]
    for other in ({"variant": "w"}, {"model": "n"}, {"dataset": "e"}, {"seed": 1}):
        with pytest.raises(UserError, match="new Meter"):
            meter.save(**{"variant": "v", **names, **other})
    with pytest.raises(UserError, match="batch_size=auto"):
        meter.save("v", settings={"batch_size": "auto"}, **names)
    assert meter.save("v", settings={"lr": "1e-3"}, **names)["lr"] == 0.001
    with e2am.Meter("cpu") as meter:
        meter.end_epoch(train_loss=None)
        meter.end_epoch(train_loss=float("nan"))
    meter.save("nan", **names)
    assert len(rows()) == 1
    with pytest.raises(UserError, match="one job"):
        e2am.run(*small("seed=0,1"))


def test_a_wrong_call_says_what_to_write_and_loses_nothing():
    names = {"model": "m", "dataset": "d", "seed": 0}
    with e2am.Meter("cpu") as meter:
        pass
    mistakes = {
        r"'tokens'.*settings=\{'tokens'": lambda: meter.save(tokens=1),
        "Did you mean accuracy=": lambda: meter.save("v", acuracy=0.5, **names),
        r"missing.*'seed'. Write save\(": lambda: meter.save("v", model="m", dataset="d"),
        r"too many.*model='MODEL'": lambda: meter.save("v", "m", "d", 0),
        "settings should be a dict": lambda: meter.save("v", settings=[1], **names),
        "results_dir should be": lambda: meter.save("v", results_dir=None, **names),
        r"Write end_epoch\(": lambda: meter.end_epoch(0.9, 0.3),
        r"Meter\(\).*Did you mean country=": lambda: e2am.Meter(contry="FRA"),
    }
    for advice, mistake in mistakes.items():
        with pytest.raises(UserError, match=advice):
            mistake()
    assert meter.save("v", settings={"tokens": 1}, **names)["run_id"] == rows()[0]["run_id"]


CARDS = """
import json, os, sys, time, types
from pathlib import Path
import e2am

def watts(*device, work=lambda: None):
    meter = e2am.Meter(*device, scope="gpu").start()
    work()
    time.sleep(0.8)
    used = meter.stop()
    row = meter.save("v", model="m", dataset="d", seed=0)
    per_second = used.energy_j and round(used.energy_j / used.time_sec, -2)
    return per_second, row["hardware"], row["peak_vram_mb"], row["warnings"]

seen = {"idle": watts()}
seen["by_driver"] = watts(work=lambda: Path("gpu-1.pid").write_text(str(os.getpid())))
Path("gpu-1.pid").unlink()
seen["container"] = watts(work=lambda: Path("gpu-1.pid").write_text("99999999"))
seen["open_but_idle"] = watts()
Path("gpu-1.pid").unlink()
with e2am.Meter(scope="gpu") as late:
    time.sleep(1.5)
    with late.window("train"):
        Path("gpu-1.pid").write_text(str(os.getpid()))
        time.sleep(0.5)
assert late.windows["train"].energy_j < 100 * late.windows["train"].time_sec + 25
Path("gpu-1.pid").unlink()
assert "torch" not in sys.modules

import torch
peaks, current, synced = [0, 0], [0], set()
answers = {
    "is_available": lambda: True, "device_count": lambda: 2, "current_device": lambda: current[0],
    "init": lambda: None, "empty_cache": lambda: None, "get_device_name": lambda _: "Fake T4",
    "get_device_properties": lambda d: types.SimpleNamespace(uuid=["hot", "cool"][d.index]),
    "synchronize": lambda d: synced.add(d.index),
    "max_memory_allocated": lambda d: peaks[d.index] * 2**20,
    "reset_peak_memory_stats": lambda d: peaks.__setitem__(d.index, 0),
}
vars(torch.cuda).update(answers)

def use(*megabytes):
    return lambda: peaks.__setitem__(slice(None), megabytes)

seen["second"], seen["synced"] = watts(work=use(0, 5)), sorted(synced)
seen["both"], seen["list"] = watts(work=use(7, 5)), watts([0, "cuda:1"])
seen["named"] = watts("cuda:0", work=use(7, 5))
seen["child"] = watts(work=lambda: Path("gpu-1.busy").touch())
Path("gpu-1.busy").unlink()
seen["child_too"] = watts(work=lambda: (use(7, 0)(), Path("gpu-1.busy").touch()))
Path("gpu-1.busy").unlink()
seen["nested"] = watts(work=lambda: (use(9, 0)(), e2am.Meter().start().stop()))
current[0] = 1
seen["current"] = watts("cuda")
print(json.dumps(seen))
"""


@pytest.mark.slow
def test_every_card_in_use_counts(fake_nvml):
    result = python("-c", CARDS, env=fake_nvml | {"FAKE_CARDS": "2"})
    assert result.returncode == 0, result.stderr
    seen = json.loads(result.stdout)
    assert seen.pop("synced") == [1]
    assert {name: watts for name, (watts, *_) in seen.items()} == {
        **{"idle": None, "container": 100, "by_driver": 100, "second": 100, "current": 100},
        **{"both": 400, "list": 400, "named": 300, "nested": 300, "open_but_idle": None},
        **{"child": 100, "child_too": None},
    }
    assert seen["both"][1:3] == ["Fake T4 × 2 cards", 7] and seen["by_driver"][1] == "Fake T4"
    assert seen["nested"][2] == 9


@pytest.mark.parametrize(
    ("error", "status"), [(ZeroDivisionError, "failed"), (KeyboardInterrupt, "interrupted")]
)
def test_a_block_that_raised_is_stored_with_its_cost_and_no_row(error, status):
    with pytest.raises(error), e2am.Meter("cpu") as meter:
        meter.end_epoch(0.5)
        raise error
    with pytest.raises(UserError, match=f"stored as {status}"):
        meter.save("v", model="m", dataset="d", seed=0, accuracy=0.5)
    (record,) = Store("results").records()
    assert (record.status, record.totals.best_accuracy, rows()) == (status, None, [])
    assert record.totals.total_time_sec == meter.read().time_sec
    assert error.__name__ in record.error
