"""Sweeps through submitit, a real one-node Slurm, and Ray. `make test-cluster` runs these."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from e2am.results.store import Store
from tests.support.processes import e2am, finish, start, wait_for
from tests.support.runs import rows, same_weights, small, train, weights

pytestmark = pytest.mark.cluster

# Ray probes cloud addresses when it starts, and Slurm listens on every interface.
isolated = pytest.mark.skipif(
    [name for _, name in socket.if_nameindex()] != ["lo"],
    reason="needs a network namespace with only loopback, which make test-cluster provides",
)

SWEEP = ["+variant=C1_cache,M3_grad_accum_only", "seed=0,1", "train.threads=1"]

LONG = ["train.epochs=80", "train.threads=1", "+model.args.drop_path_rate=0.1"]

SLURM = ["hydra/launcher=slurm", "hydra.launcher.gpus_per_node=null"]

SLURM += ["hydra.launcher.cpus_per_task=1", "hydra.launcher.mem_gb=1"]

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
KillWait=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs=1 RealMemory=8000
PartitionName=low Nodes=ALL Default=YES State=UP PriorityTier=1 GraceTime=5
PartitionName=high Nodes=ALL State=UP PriorityTier=2 PreemptMode=OFF
"""


def shell(command):
    return subprocess.run(command.split(), capture_output=True, text=True).stdout


def epochs_done():
    store = Store("results")
    return max((len(store.epochs(record)) for record in store.records()), default=0)


def scores(root):
    keys = ("variant_name", "seed", "best_accuracy", "final_accuracy", "final_f1_score")
    return sorted([row[key] for key in keys] for row in rows(root))


def assert_resumed_exactly(times):
    (resumed,), whole = Store("results").records(), train(*LONG, "results_dir=whole")
    assert [cut.lost["time_sec"] for cut in resumed.interruptions] == [
        pytest.approx(0, abs=1)
    ] * times
    assert same_weights(weights(resumed), weights(whole, "whole"))
    assert len(rows()) == 1


@pytest.fixture(scope="module")
def direct(tmp_path_factory):
    folder = tmp_path_factory.mktemp("direct")
    assert e2am("train", *small(*SWEEP, f"results_dir={folder}")).returncode == 0
    assert len(scores(folder)) == 4
    return scores(folder)


@pytest.fixture
def slurm(monkeypatch):
    if os.geteuid() or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("needs root, and Debian's munge, slurmctld, slurmd and slurm-client")
    with tempfile.TemporaryDirectory() as home:  # A short path, as sockets need.
        Path(home, "spool").mkdir()
        Path(home, "key").write_bytes(os.urandom(128))
        Path(home, "key").chmod(0o600)
        host = socket.gethostname().partition(".")[0]
        Path(home, "slurm.conf").write_text(SLURM_CONF.format(home=home, host=host))
        monkeypatch.setenv("SLURM_CONF", f"{home}/slurm.conf")
        files = f"--key-file={home}/key --pid-file={home}/munged.pid --seed-file={home}/seed"
        munge = f"munged --foreground --force --socket={home}/munge.socket {files}"
        daemons = [subprocess.Popen(munge.split())]
        try:
            wait_for(Path(home, "munge.socket").exists, 20)
            daemons += [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
            wait_for(lambda: "idle" in shell("sinfo"), 60)
            yield
        finally:
            shell("scancel --me")
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait(30)


def test_submitit_gives_the_same_accuracies(direct):
    result = e2am("train", *small(*SWEEP), "hydra/launcher=submitit_local")
    assert result.returncode == 0, result.stderr
    assert scores("results") == direct


def test_a_mistake_is_found_before_any_job_is_handed_over():
    result = e2am("train", *small("train.lr=1e-3,-1"), "hydra/launcher=submitit_local")
    assert result.returncode == 2 and "train.lr=-1" in result.stderr
    assert not Path("results/sweeps").exists()


def test_a_failed_job_is_stored_and_the_rest_survive():
    result = e2am(
        "train", *small("model.name=nonsense,test_convnext"), "hydra/launcher=submitit_local"
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "unknown model 'nonsense'" in result.stderr
    assert sorted(r.status for r in Store("results").records()) == ["completed", "failed"]


def test_submitits_signal_saves_requeues_and_resumes():
    process = start(*LONG, "hydra/launcher=submitit_local")
    wait_for(lambda: epochs_done() >= 3)
    # As Slurm does, to the job and to all that it started.
    for child in psutil.Process(process.pid).children(recursive=True):
        if {"submitit.core._submit", "e2am.processes.worker"} & set(child.cmdline()):
            child.send_signal(signal.SIGUSR2)
    status, output = finish(process)
    assert status == 0, output
    assert_resumed_exactly(1)


@isolated
def test_slurm_requeues_after_a_time_limit_and_a_preemption(slurm, request):
    def run_again_now():
        # Slurm holds a requeued job back for two minutes, and revokes its credential to the second.
        wait_for(lambda: "PENDING BeginTime" in shell("squeue --Format=state:8,reason"))
        time.sleep(3)
        shell("scontrol update JobId=1 StartTime=now")
        done = epochs_done()
        wait_for(lambda: epochs_done() >= done + 3, 240)

    process = start(*LONG, *SLURM)
    request.addfinalizer(process.kill)
    wait_for(lambda: epochs_done() >= 3)
    shell("scancel --signal=USR2 1")  # What Slurm sends before the time limit.
    run_again_now()
    shell("sbatch --partition=high --mem=10 --output=/dev/null --wrap=true")
    run_again_now()
    status, output = finish(process)
    assert status == 0, output
    assert_resumed_exactly(2)


@isolated
@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
def test_ray_gives_the_same_accuracies(direct):
    env = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(32).hex()}
    ray = Path(sys.executable).with_name("ray")
    with tempfile.TemporaryDirectory() as home:
        # Started elsewhere, as on a real cluster, so that relative paths must be carried along.
        head = f"{ray} start --head --block --port=6399 --num-cpus=2 --include-dashboard=false"
        command = [*head.split(), "--node-ip-address=127.0.0.1", f"--temp-dir={home}"]
        with subprocess.Popen(command, env=os.environ | env, cwd=home) as cluster:
            try:
                wait_for(Path(home, "ray_current_cluster").exists)
                launcher = ["hydra/launcher=ray_cluster", "hydra.launcher.ray.remote.num_gpus=0"]
                env["RAY_ADDRESS"] = "127.0.0.1:6399"
                result = e2am("train", *small(*SWEEP), *launcher, env=env)
            finally:
                cluster.terminate()
    assert result.returncode == 0, result.stderr
    assert scores("results") == direct
