"""How a job's process ended, and keeping the error of one that failed."""

from contextlib import suppress
from typing import Any

from e2am.common import console
from e2am.common.errors import Interrupted, OutOfMemory, UserError
from e2am.common.signals import StopRequest, stop_signals
from e2am.overrides.compose import Request
from e2am.processes.worker import Worker
from e2am.recording.recording import Recording
from e2am.results.builder import new_record
from e2am.results.record import now
from e2am.results.store import Store

KILLED = -9


def stop_signal(status: int) -> int | None:
    """The signal at which a process saved and stopped, if it did."""
    return status - 128 if status - 128 in stop_signals() else None


def wait_for(worker: Worker, stop: StopRequest, requests: list[Request]) -> tuple[int, Any]:
    """Its exit status and its answer, unless it or this process was asked to stop."""
    worker.wait(stop)
    status, answer = worker.poll() or 0, worker.answer()
    if number := stop.number or stop_signal(status):
        raise Interrupted(advice(requests), number)
    return status, answer


def error_from(status: int, answer: Any) -> Exception | None:
    """The error of a job that could not show it is shown here."""
    if status == 0 or isinstance(answer, Exception):
        return answer if status else None
    error = UserError(f"the job's process ended with status {status}.")
    if status == KILLED:
        error = OutOfMemory("the job was killed. If memory ran out, lower train.batch_size.")
    console.say(f"error: {error}")
    return error


def advice(requests: list[Request]) -> str:
    if any(request.config.get("repeat") is True for request in requests):
        return "repeat=true would run every job again; repeat=1 finishes a first repeat."
    return "the same command continues the sweep."


def store_failure(request: Request, error: str) -> None:
    """Keep the error of a job that left no record. Once is enough."""
    config = request.config
    store = Store(config["results_dir"])
    if any(r.overrides == request.overrides and r.error == error for r in store.records()):
        return
    variant = config.get("variant") or {}
    record = new_record(
        str(variant.get("name", "custom")),
        config["seed"] if isinstance(config.get("seed"), int) else None,
        finished_at=now(),
        model_name=str(config["model"].get("name")),
        dataset_name=str(config["data"].get("name")),
        method_group=str(variant.get("group", "custom")),
        overrides=request.overrides,
    )
    with suppress(OSError):  # The error is on the screen, and may itself be a full disk.
        Recording(record, store, updates_table=False).fail("failed", error)
