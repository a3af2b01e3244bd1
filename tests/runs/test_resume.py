"""Skipping and resuming, in one process. launch/test_sweep.py kills real ones."""

import errno
import json
import os
import signal
import time
from pathlib import Path

import pytest
import torch

from e2am import techniques
from e2am.common import files
from e2am.common.errors import Interrupted, UserError
from e2am.common.signals import StopRequest
from e2am.results.store import Store
from e2am.runs.job import Job
from e2am.training import checkpoint, device
from e2am.training.trainer import Trainer
from tests.support.processes import e2am, finish, read_until, start
from tests.support.runs import (
    NEEDS,
    on,
    rows,
    same_weights,
    save_pretrained,
    small,
    stored_files,
    train,
    weights,
)

RANDOM = ["+model.args.drop_path_rate=0.1", "train.epochs=3"]


@pytest.fixture(autouse=True)
def weights_to_start_from():
    save_pretrained()


def cut(monkeypatch, after_updates, overrides, number=signal.SIGTERM):
    real, count = Trainer.train_epoch, iter(range(1, 10**6))

    def steps(state):
        for _ in real(state):
            if next(count) == after_updates:
                signal.raise_signal(number)
            yield

    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="same command") as stop:
        patch.setattr(Trainer, "train_epoch", steps)
        train(*overrides)
    assert stop.value.exit_code == 128 + number


def curve(record, root):
    keys = ("epoch", "train_loss", "val_loss", "val_accuracy", "lr")
    return [[epoch[key] for key in keys] for epoch in Store(root).epochs(record)]


EACH_ALONE = [[*on(name), *NEEDS.get(name, [])] for name in techniques.BUILT_IN]
COMBINED = [
    [*on("adaptive_lr"), "techniques.adaptive_lr.schedule=plateau", "data.workers=1"],
    [*on("muon", "grow"), *NEEDS["grow"], "techniques.muon.refresh_every=3"],
    [*on("muon", "bias_lr"), "model.name=fastnet", "techniques.muon.relative_step=0.05"],
    ["optimizer=sgd", *on("mixup", "randaugment", "ema", "grad_accum")],
    ["optimizer=lion", *on("adaptive_lr"), "techniques.adaptive_lr.schedule=one_cycle"],
]


@pytest.mark.parametrize(
    "overrides",
    [
        ["+variant=M7_full_e2am", "techniques.amp.dtype=float16", "data.train_limit=64"],
        *(pytest.param(case, marks=pytest.mark.slow) for case in EACH_ALONE + COMBINED),
    ],
    ids=" ".join,
)
def test_every_technique_trains_and_resumes_exactly(monkeypatch, overrides):
    is_ours = {"model.name=simplenet", "model.name=fastnet"} & set(overrides)
    overrides = [*overrides, *(RANDOM[1:] if is_ours else RANDOM)]
    whole = train(*overrides, "results_dir=whole")
    cut(monkeypatch, 2, overrides)
    cut(monkeypatch, 3, overrides, signal.SIGINT)
    assert rows() == []
    resumed = train(*overrides)
    assert same_weights(weights(whole, "whole"), weights(resumed))
    assert curve(whole, "whole") == curve(resumed, "results")
    assert whole.techniques == resumed.techniques
    assert (len(resumed.interruptions), len(Store("results").records())) == (2, 1)


def test_a_run_cut_at_an_epochs_end_forecasts_nothing_until_it_has_stepped(monkeypatch, caplog):
    cut(monkeypatch, 6, [])
    caplog.clear()
    caplog.set_level("INFO", "e2am")
    train()
    (line,) = (text for text in caplog.messages if text.startswith("epoch 1/2"))
    assert "val" in line and "left" not in line


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs SIGHUP")
def test_a_closed_terminal_saves_unless_nohup_is_in_use(monkeypatch):
    cut(monkeypatch, 2, [], signal.SIGHUP)
    assert len(list(Path("results").rglob(checkpoint.RESUME_FILE))) == 1
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with StopRequest() as stop:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert stop.number is None


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="suspends a process")
def test_a_pause_spends_no_budget():
    process = start("train.max_minutes=0.1", "train.epochs=9999")
    read_until(process, "epoch 1/")
    process.send_signal(signal.SIGSTOP)
    time.sleep(8)
    process.send_signal(signal.SIGCONT)
    assert finish(process)[0] == 0
    (row,) = rows()
    assert float(row["paused_sec"]) > 7.9 and 3 < float(row["total_time_sec"]) < 8


def test_energy_carries_over_and_the_restart_stays_out(monkeypatch):
    cut(monkeypatch, 8, RANDOM)
    (before,) = Store("results").records()
    record = train(*RANDOM)
    (interruption,) = record.interruptions
    assert (before.status, rows()[0]["resumed_from_epoch"]) == ("interrupted", "1")
    assert record.phases["prepare"] == before.phases["prepare"]
    assert record.totals.train_energy_j > before.totals.train_energy_j > 0
    assert interruption.restart["time_sec"] > 0
    assert sum(p["time_sec"] for p in record.phases.values()) == pytest.approx(
        record.totals.total_time_sec
    )
    epochs = Store("results").epochs(record)
    assert sum(e["energy_j"] for e in epochs) == pytest.approx(record.totals.train_energy_j)


def test_a_full_disk_keeps_the_last_checkpoint_and_the_lost_work_is_recorded(monkeypatch):
    settings = ["train.epochs=4", "train.checkpoint_every_sec=0"]
    whole, real, count = train(*settings, "seed=1"), os.fsync, iter([False, True])
    table = Path("results/results.csv").read_bytes()

    def fsync(descriptor):
        if os.fstat(descriptor).st_size > 10**5 and next(count):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(os, "fsync", fsync)
        train(*settings)
    assert Path("results/results.csv").read_bytes() == table
    assert not list(Path("results").rglob(f"*{files.PARTIAL_SUFFIX}"))
    failed = next(r for r in Store("results").records() if r.run_id != whole.run_id)
    second_epoch = Store("results").epochs(failed)[1]["train_time_sec"]
    with monkeypatch.context() as patch, pytest.raises(UserError, match="out of memory"):
        patch.setattr(Job, "build_trainer", lambda _: bytearray(2**60))
        train(*settings)  # A resume that fails as it starts must not forget the lost work.
    (interruption,) = train(*settings).interruptions
    assert interruption.resumed_from_epoch == 1
    assert interruption.lost["time_sec"] > second_epoch


def test_each_damaged_checkpoint_is_set_aside_and_the_run_starts_again(monkeypatch, caplog):
    def flipped(data):
        return data[: len(data) // 2] + b"\x55" * 500 + data[len(data) // 2 + 500 :]

    damaged = []
    for damage in (lambda data: data[:5000], flipped, lambda data: b""):
        cut(monkeypatch, 2, RANDOM)
        (path,) = Path("results").rglob(checkpoint.RESUME_FILE)
        damaged.append(damage(path.read_bytes()))
        path.write_bytes(damaged[-1])
    record = train(*RANDOM)
    assert [aside.read_bytes() for aside in sorted(path.parent.glob("resume*"))] == damaged
    assert "starts again" in caplog.text and "resume.damaged-3.pt" in caplog.text
    assert same_weights(weights(record), weights(train(*RANDOM, "repeat=true")))


def rewrite(path, **entries):
    torch.save(torch.load(path) | entries, path)


def test_a_checkpoint_that_cannot_be_used_is_kept_and_resumes_later(monkeypatch, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    def reading(name, number):
        def read_bytes(file, real=Path.read_bytes):
            if file.name == name:
                raise OSError(number, os.strerror(number), str(file))
            return real(file)

        return lambda patch: patch.setattr(Path, "read_bytes", read_bytes)

    cut(monkeypatch, 8, RANDOM)
    (path,) = Path("results").rglob(checkpoint.RESUME_FILE)
    record, sound = path.with_name("run.json"), stored_files()
    newer_record = json.dumps(json.loads(sound[record]) | {"format_version": 2})
    obstacles = {
        "it is from a newer e2am": lambda _: rewrite(path, format_version=2),
        "more than tensors": lambda _: rewrite(path, further=Payload()),
        "cannot be restored": lambda _: rewrite(path, optimizers=[]),
        "out of memory": lambda patch: patch.setattr(torch, "load", lambda *_, **__: bytes(2**60)),
        os.strerror(errno.EACCES): reading(path.name, errno.EACCES),
        os.strerror(errno.EIO): reading(path.name, errno.EIO),
        "run.json cannot be read": reading(record.name, errno.EACCES),
        "run.json is from a newer": lambda _: record.write_text(newer_record),
    }
    for cause, obstruct in obstacles.items():
        with monkeypatch.context() as patch:
            obstruct(patch)
            before = stored_files()
            with pytest.raises(UserError, match=f"checkpoint is kept.*{cause}"):
                train(*RANDOM)
        assert stored_files() == before, cause
        for file, content in sound.items():
            file.write_bytes(content)
    assert not (tmp_path / "ran").exists()
    assert [part.resumed_from_epoch for part in train(*RANDOM).interruptions] == [1]


def test_a_newer_record_of_another_job_holds_up_nothing(monkeypatch):
    cut(monkeypatch, 2, [])
    (path,) = Path("results").rglob("run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    before = stored_files()
    assert train("train.epochs=1").status == "completed"
    assert before.items() <= stored_files().items()


@pytest.mark.slow
def test_a_sweep_refuses_such_runs_and_goes_on_with_the_others(monkeypatch):
    # The first shows in the sweep's check, and the second only in its job.
    for seed, entries in enumerate([{"format_version": 2}, {"optimizers": []}]):
        cut(monkeypatch, 8, [f"seed={seed}"])
        (path,) = Path("results").glob(f"runs/*-s{seed}-*/{checkpoint.RESUME_FILE}")
        rewrite(path, **entries)
    before = stored_files()
    result = e2am("train", *small("seed=0,1,2"))
    assert (result.returncode, result.stderr.count("checkpoint is kept")) == (1, 2), result.stderr
    assert before.items() <= stored_files().items()
    assert [row["seed"] for row in rows()] == ["2"] and len(Store("results").records()) == 3


def test_a_finished_run_is_skipped_and_may_keep_no_weights(caplog):
    caplog.set_level("INFO", "e2am")
    first, second = (train("train.keep_weights=false") for _ in range(2))
    assert first == second and len(rows()) == 1 and "Skipped" in caplog.text
    assert {p.name for p in Store("results").folder(first).iterdir()} == {
        "run.json",
        "epochs.csv",
        "train.log",
    }


def test_starting_afresh_on_other_hardware_says_why(monkeypatch, caplog):
    cut(monkeypatch, 2, ["train.epochs=1"])
    machine = device.describe_machine()
    monkeypatch.setattr(device, "describe_machine", lambda: machine | {"ram_gib": 999})
    assert not train("train.epochs=1").interruptions
    assert f"ram_gib was {machine['ram_gib']}, is 999" in caplog.text


def test_a_number_of_repeats_is_reached_once():
    assert len({train("repeat=1", "train.epochs=1").run_id for _ in range(3)}) == 2
