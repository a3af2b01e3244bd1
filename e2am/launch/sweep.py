"""Runs a sweep's jobs one at a time, each in a fresh process."""

import json
import logging
import random
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from e2am.common import console
from e2am.common.errors import Interrupted, UserError
from e2am.common.signals import StopRequest
from e2am.launch.compose import Request
from e2am.results.builder import RecordBuilder
from e2am.results.record import now
from e2am.results.store import Store

log = logging.getLogger(__name__)


class JobsFailed(UserError):
    exit_code = 1


def fair_order(requests: list[Request]) -> list[Request]:
    """Seed by seed, and shuffled within each, so that drift falls on no one variant."""
    by_seed: dict[str, list[Request]] = {}
    for request in requests:
        by_seed.setdefault(str(request.config.get("seed")), []).append(request)
    for number, group in enumerate(by_seed.values()):
        random.Random(number // 2).shuffle(group)
        if number % 2:  # The order before, backwards: the pair cancels a steady drift exactly.
            group.reverse()
    return [request for group in by_seed.values() for request in group]


def _in_worker(task: dict[str, Any], stop: StopRequest) -> tuple[int, Any]:
    """The worker's exit status, and its answer if it gave one."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder) / "answer.json"
        command = [sys.executable, "-m", "e2am.launch.worker"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as worker:
            assert worker.stdin
            with suppress(BrokenPipeError):
                worker.stdin.write(json.dumps({**task, "answer": str(answer)}).encode() + b"\n")
            passed_on = False
            while worker.poll() is None:
                if stop.number and not passed_on:
                    worker.terminate()
                    passed_on = True
                with suppress(subprocess.TimeoutExpired):
                    worker.wait(0.1)
        if stop.number or worker.returncode in (128 + signal.SIGINT, 128 + signal.SIGTERM):
            number = stop.number or worker.returncode - 128
            advice = "the same command continues the sweep."
            if task.get("config", {}).get("repeat") is True:
                advice = "repeat=true would run every job again; repeat=1 finishes a first repeat."
            raise Interrupted(advice, number)
        return worker.returncode, json.loads(answer.read_text()) if answer.exists() else None


def store_failure(request: Request, error: str) -> None:
    """Keep the error of a job that left no record of its own. Once is enough."""
    config = request.config
    store = Store(config["results_dir"])
    if any(r.overrides == request.overrides and r.error == error for r in store.records()):
        return
    variant = config.get("variant") or {}
    builder = RecordBuilder(
        str(variant.get("name", "custom")),
        config["seed"] if isinstance(config.get("seed"), int) else None,
        finished_at=now(),
        model_name=str(config["model"].get("name")),
        dataset_name=str(config["data"].get("name")),
        method_group=str(variant.get("group", "custom")),
        overrides=request.overrides,
    )
    with suppress(OSError):  # The error is on the screen, and may itself be a full disk.
        store.save(builder.end("failed", error))


def _names(requests: list[Request]) -> list[str]:
    """Each job by the overrides that set it apart."""
    shared = set.intersection(*(set(request.overrides) for request in requests))
    return [
        " ".join(text for text in request.overrides if text not in shared) or "the only job"
        for request in requests
    ]


def run_job(request: Request, stop: StopRequest) -> str | None:
    """The job's error, which has been shown, or None."""
    status, error = _in_worker(vars(request), stop)
    if status and error is None:
        error = f"the job's process ended with status {status}."
        if status == -9:
            error = "the job was killed. If memory ran out, lower train.batch_size."
        console.say(f"error: {error}")
    return error if status else None


def run_all(requests: list[Request]) -> None:
    requests = fair_order(requests)
    stores = [Store(root) for root in {r.config["results_dir"] for r in requests}]
    for store in stores:
        store.check_writable()
    failed, skipped = [], 0
    with StopRequest() as stop:
        log.info("Checking %d jobs.", len(requests))
        _, answers = _in_worker({"preflight": [request.config for request in requests]}, stop)
        jobs = list(zip(_names(requests), requests, answers or [{}] * len(requests), strict=True))
        refusals = [(n, a["error"]) for n, _, a in jobs if "error" in a and "finished" not in a]
        if len(refusals) == len(jobs) and len({error for _, error in refusals}) == 1:
            raise UserError(refusals[0][1])
        # Jobs that need no process come first, so that no mistake waits hours to be shown.
        jobs.sort(key=lambda job: not job[2])
        for number, (name, request, answer) in enumerate(jobs, 1):
            heading = f"[{number}/{len(jobs)}] {name}"
            if "finished" in answer:
                log.info("%s: skipped, already finished as %s", heading, answer["finished"])
                skipped += 1
            else:
                log.info("%s", heading)
            if error := answer.get("error"):
                console.say(f"error: {error}")
            elif not answer:
                error = run_job(request, stop)
            if error:
                failed.append(name)
                store_failure(request, error)
    for store in stores:
        store.rebuild_table()
    if skipped:
        log.info("%d of %d jobs were skipped. repeat=true runs them again.", skipped, len(jobs))
    if failed:
        raise JobsFailed(f"{len(failed)} of {len(jobs)} jobs failed: {'; '.join(failed)}.")
    log.info("All done. Next: e2am report %s", stores[0].root)
