"""The process that runs a local sweep, so that the command itself never imports the trainer.

The supervisor only imports it. Its forks start in a moment and share those pages, yet each is as
fresh as a new process.
"""

from e2am.common.errors import JobsFailed, UserError
from e2am.common.signals import StopRequest
from e2am.launch import outcomes, until_decided
from e2am.launch.sweep import Sweep
from e2am.overrides.compose import Request
from e2am.processes.worker import Worker


def run_sweep(requests: list[Request], single: bool = False) -> bool:
    """False if a `single` job needs no baseline beside it, and then nothing has run."""
    with StopRequest() as stop:
        status, answer = outcomes.wait_for(Worker(_supervise, requests, single), stop, requests)
    if isinstance(answer, UserError):
        raise answer
    if status:
        raise JobsFailed(f"the sweep ended with status {status}; {outcomes.advice(requests)}")
    return answer


def _supervise(requests: list[Request], single: bool) -> bool | UserError:
    """Gives its error back, for the command to show."""
    try:
        if until_decided.is_asked(requests):
            return until_decided.DecidingSweep(requests).run()
        return Sweep(requests, single).run()
    except UserError as error:
        return error
