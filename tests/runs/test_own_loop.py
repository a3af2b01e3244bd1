import pytest
import torch

import e2am
from e2am.common.errors import UserError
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
    with pytest.raises(UserError, match="new Meter"):
        meter.save("other", **names)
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
