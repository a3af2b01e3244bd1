"""A function called in a separate process: a fork of this one, or a new interpreter."""

import atexit
import errno
import gc
import io
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NoReturn

import psutil

from e2am.common import console
from e2am.common.errors import UserError
from e2am.common.signals import StopRequest, requeue_signal, stop_signals

# On macOS, system libraries start threads that a fork would break.
FORKS = sys.platform == "linux"
# The exit status of one that had no room on the disk for its answer.
DISK_FULL = errno.ENOSPC
_POLL_SEC, _WATCH_SEC = 0.02, 0.1
_TASK, _STOP, _ANSWER = "task", "stop", "answer"
# Files for standard output and standard error, or none to inherit both.
Output = Sequence[IO[bytes]]


class Worker:
    """It is told everything through files in a private folder, and stops if this process dies.

    Pipes and signals would not serve on Windows, where a thread that waits on a pipe deadlocks the
    import of numpy, and a signal from outside is a hard kill.

    Fork only from a process that has done nothing but import: torch's threads and CUDA do not
    survive a fork. `output` takes what it prints. `leads_group` starts a process group.
    """

    def __init__(
        self,
        function: Callable,
        *arguments: Any,
        fork: bool = False,
        output: Output = (),
        environment: dict[str, str] | None = None,
        leads_group: bool = False,
    ) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="e2am-", ignore_cleanup_errors=True)
        self._folder = Path(self._temporary.name)
        (self._folder / _TASK).write_bytes(pickle.dumps((function, arguments)))
        self._status: int | None = None
        self._process: subprocess.Popen | None = None
        if fork:
            sys.stdout.flush()  # Or the fork would print the same again.
            serve = partial(_serve, self._folder, os.getpid())
            self.pid = os.fork()
            if self.pid == 0:
                tempfile.tempdir = str(self._folder)  # So that it goes, however the fork ends.
                _become_worker(serve, output, environment or {}, leads_group)
            if leads_group:  # Both set it, since either may be the first to need it.
                with suppress(OSError):
                    os.setpgid(self.pid, self.pid)
        else:
            stdout, stderr = output or (None, None)
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, self._folder, str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env={**os.environ, **(environment or {})},
                start_new_session=leads_group,
            )
            self.pid = self._process.pid

    def poll(self) -> int | None:
        """The exit status, which is negative after a signal, or None while it lives."""
        if self._process:
            return self._process.poll()
        if self._status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status

    def terminate(self) -> None:
        """Ask it to save and stop, as SIGTERM does."""
        if self.poll() is None:
            (self._folder / _STOP).touch()

    def wait(self, stop: StopRequest) -> None:
        """Until it has ended. A request to stop is passed on."""
        while self.poll() is None:
            if stop.number:
                self.terminate()
            time.sleep(_POLL_SEC)

    def answer(self) -> Any:
        """Once it has ended: what the function returned or raised, or None if it did neither."""
        with self._temporary, suppress(OSError, EOFError, pickle.UnpicklingError):
            return pickle.loads((self._folder / _ANSWER).read_bytes())
        return None


def _become_worker(
    serve: Callable[[], int], output: Output, environment: dict[str, str], leads_group: bool
) -> NoReturn:
    status = 1
    try:
        if leads_group:
            os.setpgid(0, 0)
        for number in (*stop_signals(), signal.SIGTSTP):
            signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        atexit._clear()  # These are the parent's, as in multiprocessing's forks.
        os.environ.update(environment)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for number, file in enumerate(output, 1):
            os.dup2(file.fileno(), number)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()  # Unlike Python's generator, it is not reseeded at a fork.
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # A display may have swapped them.
        status = console.guarded(serve)
        _clean_up()
    finally:
        os._exit(status)  # Never back into the parent's code.


def _clean_up() -> None:
    """What an interpreter would do at its exit, on which the user's code may count."""
    atexit._run_exitfuncs()
    for loader in multiprocessing.active_children():
        loader.kill()
    files = [
        item for item in gc.get_objects() if type(item) in (io.TextIOWrapper, io.BufferedWriter)
    ]
    for file in (*files, sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            file.flush()


def _stop_when_due(folder: Path, parent_pid: int) -> None:
    with suppress(psutil.Error):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            if (folder / _STOP).exists():
                break
            time.sleep(_WATCH_SEC)
    if hasattr(signal, "pthread_kill"):  # This also wakes the main thread from a wait.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    else:
        signal.raise_signal(signal.SIGTERM)


def _serve(folder: Path, parent_pid: int) -> int:
    if requeue := requeue_signal():
        signal.signal(requeue, signal.SIG_IGN)  # Slurm signals every process; the parent acts.
    threading.Thread(target=_stop_when_due, args=(folder, parent_pid), daemon=True).start()
    function, arguments = pickle.loads((folder / _TASK).read_bytes())
    try:
        result = function(*arguments)
    except Exception as error:
        # Other errors may not survive pickling.
        _write_answer(folder, error if isinstance(error, UserError) else RuntimeError(str(error)))
        raise
    return 0 if _write_answer(folder, result) else DISK_FULL


def _write_answer(folder: Path, answer: Any) -> bool:
    try:
        (folder / _ANSWER).write_bytes(pickle.dumps(answer))
    except OSError:
        return False
    return True


if __name__ == "__main__":
    sys.exit(console.guarded(partial(_serve, Path(sys.argv[1]), int(sys.argv[2]))))
