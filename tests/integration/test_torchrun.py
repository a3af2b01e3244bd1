"""One run over two ranks, under the real torchrun."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from e2am import techniques
from e2am.results.store import Store
from tests.support.processes import finish, python, read_until
from tests.support.runs import ROOT, on, rows, same_weights, small, train, weights

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)}

TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]

TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


# 91 images in batches of 15: uneven shares, and a last batch with nothing for the second rank.
UNEVEN = ["data.train_limit=91", "train.batch_size=15", "data.val_limit=41", "data.test_limit=1"]

CASES = {
    "plain": UNEVEN,
    "stack": [*UNEVEN, "+variant=M7_full_e2am", "techniques.amp.enabled=false"],
    "green": [*UNEVEN, "data.flip=true", *on("whiten", "identity_init", "alt_flip", "budget_lr")],
}

BOTH_RANKS = """
import json, os, sys, time
from tests.support import runs as helpers
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from e2am.energy.readers import Reader, cpu
from e2am.runs.job import JobBuilder
from e2am.training import distributed as ranks
from e2am.training import device

both = ranks.join()
for name, overrides in json.loads(sys.argv[1]).items():
    helpers.train(*overrides, f"results_dir={name}")

build = lambda *names: JobBuilder(ranks=both).build(helpers.config(*helpers.on(*names)))
trainer, syncs = build("grad_accum").build_trainer(), []
note = lambda group, bucket: syncs.append(bucket.is_last()) or allreduce_hook(group, bucket)
trainer.training.forward.register_comm_hook(both.group, note)
helpers.one_epoch(trainer)
assert sum(syncs) == trainer.progress.updates == 3, syncs

from e2am.techniques import amp
amp.native_dtype = device.native_dtype = lambda _: ["bfloat16", "float16"][both.rank]
state = build("amp", "muon").build_trainer().training
assert state.precision == "float16" and state.techniques["muon"]._dtype == "float32"

class Package(Reader):
    "A processor that draws 50 W, whoever runs on it."
    method, counter, joules = "rapl", "this machine", lambda *_: 50 * time.time()
    cumulative = True

cpu.open_cpu = lambda _: Package()
for name, cards in {"two": ["GPU-hot", "GPU-cool"], "same": ["GPU-cool"] * 2}.items():
    device.metered = lambda _: ([cards[both.rank]], lambda: None)
    helpers.train(f"results_dir={name}", "train.epochs=6")
both.leave()
"""


@pytest.mark.slow
def test_two_ranks_match_one_process_and_count_energy_once(fake_nvml):
    Path("both.py").write_text(BOTH_RANKS)
    result = python(*TORCHRUN, "both.py", json.dumps(CASES), env=LOOPBACK | fake_nvml)
    assert result.returncode == 0, result.stderr
    for name, overrides in CASES.items():
        alone, (shared,) = train(*overrides), Store(name).records()
        torch.testing.assert_close(weights(shared, name), weights(alone), atol=1e-4, rtol=0)
        for ours, theirs in zip(
            Store(name).epochs(shared), Store("results").epochs(alone), strict=True
        ):
            for key in ("train_loss", "train_accuracy", "val_loss", "val_accuracy", "images"):
                assert ours[key] == pytest.approx(theirs[key], rel=1e-4)
        assert [(row["ranks"], row["nodes"]) for row in rows(name)] == [("2", "1")]
        assert shared.config_key != alone.config_key
    assert (rows()[0]["ranks"], rows()[0]["nodes"]) == ("1", "1")
    for name, watts in (("two", 400), ("same", 100)):
        (row,) = rows(name)
        seconds = float(row["total_time_sec"])
        # Each counter ticks every 100 ms, and the ranks read a moment apart.
        assert float(row["gpu_energy_j"]) == pytest.approx(watts * seconds, abs=0.2 * watts)
        assert float(row["cpu_energy_j"]) == pytest.approx(50 * seconds, abs=5)
        assert row["energy_source"] == "gpu:nvml_counter+cpu:rapl+ram:estimated"
        assert "shared counter" not in row["warnings"]


def start(*overrides, launcher=TORCHRUN):
    command = [sys.executable, *launcher, "-m", "e2am.train", *small(*overrides)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, text=True, env=os.environ | LOOPBACK, **output)


@pytest.mark.slow
def test_a_killed_rank_ends_the_job_and_the_same_command_resumes_it():
    settings = ["train.epochs=30", "train.checkpoint_every_sec=0", "model.name=test_resnet"]
    settings += ["+model.args.drop_rate=0.1", *on("grad_accum")]
    assert finish(start(*settings, "results_dir=whole"))[0] == 0
    for victim, number in (("1", signal.SIGKILL), ("0", signal.SIGKILL), ("1", signal.SIGTERM)):
        process = start(*settings)
        read_until(process, " val ", times=3)
        children = psutil.Process(process.pid).children()
        next(c for c in children if c.environ().get("RANK") == victim).send_signal(number)
        killed_at = time.monotonic()
        status, output = finish(process)
        # Far below the half hour for which torch would wait for a silent rank.
        assert status != 0 and time.monotonic() - killed_at < 60
        assert ("saved after" in output) == (number == signal.SIGTERM)
        assert rows() == []
    status, output = finish(start(*settings))
    assert (status, output.count("Resuming"), len(rows())) == (0, 1, 1)
    (resumed,), (whole,) = Store("results").records(), Store("whole").records()
    assert len(resumed.interruptions) == 3
    assert same_weights(weights(resumed), weights(whole, "whole"))
    assert finish(start(*settings))[1].count("Skipped") == 1


REFUSED = """
import signal, torch
from pathlib import Path
from e2am.common.errors import CannotResume, Interrupted
from e2am.training import distributed
from e2am.training.trainer import Trainer
from tests.support import runs

both, validate = distributed.join(), Trainer.validate
Trainer.validate = lambda self: signal.raise_signal(signal.SIGTERM) or validate(self)
try:
    runs.train()
except Interrupted:
    both.gather(None)
(path,) = Path("results").rglob("resume.pt")
state = torch.load(path)
both.gather(None)
# The first rank alone meets the first fault, and the second rank alone the second.
for fault in ({"format_version": 2}, {"ranks": state["ranks"][:1]}):
    both.from_leader(lambda: torch.save(state | fault, path))
    before = runs.stored_files()
    try:
        runs.train()
    except CannotResume:
        both.gather(None)
        print("kept" if runs.stored_files() == before else "changed")
    both.gather(None)
both.leave()
"""


@pytest.mark.slow
def test_every_rank_refuses_a_checkpoint_that_one_cannot_use():
    Path("refused.py").write_text(REFUSED)
    result = python(*TORCHRUN, "refused.py", env=LOOPBACK)
    assert (result.returncode, result.stdout.count("kept")) == (0, 4), result.stderr


EVERY_TECHNIQUE = """
import json, sys, torch
from tests.support import runs as helpers
from e2am.training import evaluation
from e2am.training import distributed as ranks

both, real = ranks.join(), evaluation.score

def compare_first(state, span):
    scores = real(state, span)
    assert helpers.same_weights(*both.gather(state.model.state_dict()))
    return scores

evaluation.score = compare_first
both.from_leader(lambda: bool(helpers.save_pretrained()))
for name, overrides in json.loads(sys.argv[1]).items():
    helpers.train(*overrides, f"results_dir={name}")
both.leave()
"""


@pytest.mark.slow
def test_every_technique_and_stopping_rule_keeps_the_ranks_together():
    from tests.support.runs import NEEDS

    eager = [f"techniques.eag.{text}" for text in ("window=2", "patience=1", "min_epochs=2")]
    needs = NEEDS | {
        "amp": ["techniques.amp.dtype=float16", "data.train_limit=32"],
        "eag": [*eager, "techniques.eag.fraction=0.9", "train.epochs=40"],
        "l1": ["techniques.l1.strength=1e-2"],
        "qat": ["model.name=simplenet", "train.epochs=3"],
    }
    cases = {name: [*on(name), *needs.get(name, [])] for name in techniques.BUILT_IN}
    del cases["cuda_graph"]  # It needs a card.
    rules = {"max_minutes": 0.02, "max_energy_j": 10, "target_accuracy": 0.3}
    cases |= {
        k: [f"train.{k}={v}", "train.epochs=9999", "data.workers=1"] for k, v in rules.items()
    }
    Path("every.py").write_text(EVERY_TECHNIQUE)
    result = python(*TORCHRUN, "every.py", json.dumps(cases), env=LOOPBACK)
    assert result.returncode == 0, result.stderr
    for name in cases:
        (row,) = rows(name)
        assert row["stopped_by" if name in rules else "active_techniques"] == name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "cause"), [("seed=0,1", "takes one run"), ("train.batch_size=1", "too small")]
)
def test_a_mistake_is_named_once(override, cause):
    status, output = finish(start(override))
    assert status != 0 and output.count(cause) == 1
    assert rows() == []


@pytest.mark.slow
def test_two_nodes_give_one_row():
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = [
            "--nnodes=2",
            "--master-addr=127.0.0.1",
            f"--master-port={free.getsockname()[1]}",
        ]
    launchers = [[*TORCHRUN[:2], *meeting, f"--node-rank={node}"] for node in (0, 1)]
    nodes = [start(*UNEVEN, launcher=launcher) for launcher in launchers]
    assert [finish(node)[0] for node in nodes] == [0, 0]
    assert [(row["ranks"], row["nodes"]) for row in rows()] == [("2", "2")]
    (shared,), alone = Store("results").records(), train(*UNEVEN)
    torch.testing.assert_close(weights(shared), weights(alone), atol=1e-4, rtol=0)
