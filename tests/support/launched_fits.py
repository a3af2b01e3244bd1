"""`python -m tests.support.launched_fits STRATEGY` fits and tests in processes that it launches."""

import json
import sys
from contextlib import suppress
from unittest import mock

import torch.distributed as dist
from torch.multiprocessing import ProcessRaisedException

from e2am.integrations.curve import Curve
from e2am.integrations.lightning import EnergyCallback
from e2am.results.store import Store
from tests.support import frameworks


def main(strategy):
    # Spawning is slow, so only forks have two ranks, and are also cut and given faults.
    forks, checkpoint, callback = strategy == "ddp_fork", None, EnergyCallback("launched")
    settings = {"devices": 2 if forks else 1, "strategy": strategy}
    if forks:
        trainer, arguments = frameworks.lightning_fit(callback, **settings)
        arguments[0].fails_at = 3
        with suppress(ProcessRaisedException):
            trainer.fit(*arguments)
        checkpoint = frameworks.last_checkpoint()
    trainer, (model, train, val) = frameworks.lightning_fit(callback, **settings)
    trainer.fit(model, train, val, ckpt_path=checkpoint)
    seen = {"fitted": callback.row}
    if forks:
        trainer.test(model, train, verbose=False)
    (tested,) = trainer.test(model, frameworks.loader(8, 2), verbose=False)
    seen |= {"tested": callback.row, "test_loss": tested["test/loss"]}
    if forks:
        seen["after_faults"] = [fit_with_a_fault(rank, settings) for rank in (0, 1)]
    print(json.dumps(seen))


def fit_with_a_fault(rank, settings):
    def add_point(*_):
        assert dist.get_rank() != rank

    callback = EnergyCallback(results_dir=f"fault{rank}")
    trainer, arguments = frameworks.lightning_fit(callback, **settings)
    with mock.patch.object(Curve, "add_point", add_point):
        trainer.fit(*arguments)
    (record,) = Store(f"fault{rank}").records()
    return record.status, callback.row


if __name__ == "__main__":
    main(sys.argv[1])
