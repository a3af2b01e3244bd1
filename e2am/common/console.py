"""Messages for people: e2am's go to standard error, libraries' only to the run's log."""

import logging
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from e2am.common import torchrun
from e2am.common.errors import Diverged, Interrupted, UserError
from e2am.common.text_table import one_line

_OURS = logging.getLogger("e2am")
# How long a later rank waits to be ended by torchrun, before it reports an error itself.
_LEADER_FIRST_SEC = 5.0


class _Screen(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.held: list[str] | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if torchrun.rank():
            return
        text = one_line(record.getMessage())
        if record.levelno < logging.WARNING:
            say(text)
        elif self.held is None:
            say(f"warning: {text}")
        else:
            self.held.append(f"warning: {text}")


_SCREEN = _Screen()


def say(text: str) -> None:
    with unless_closed(sys.stderr):  # It is looked up late, since a progress bar swaps it.
        print(text, file=sys.stderr)


@contextmanager
def unless_closed(stream: TextIO) -> Iterator[None]:
    """For output that is only for show: a closed pipe or terminal must not fail a run."""
    try:
        yield
        stream.flush()
    except OSError:
        _discard(stream)


def _discard(stream: TextIO) -> None:
    """Or Python would fail again when it flushes at exit."""
    with suppress(OSError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


def show_messages() -> None:
    _OURS.setLevel(logging.DEBUG)
    _OURS.addHandler(_SCREEN)
    _OURS.propagate = False


def quiet_libraries() -> None:
    """For a process that e2am owns. Call it before the libraries are imported."""
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if torchrun.size() > 1:
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logging.captureWarnings(True)
    logging.getLogger().addHandler(logging.NullHandler())
    logging.raiseExceptions = False


@contextmanager
def held_back() -> Iterator[None]:
    """Warnings wait for the end of the block, so that they follow the run's first line."""
    _SCREEN.held = []
    try:
        yield
        for text in _SCREEN.held:
            say(text)
    finally:
        _SCREEN.held = None


@contextmanager
def log_to(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    loggers = [logging.getLogger()] if _OURS.propagate else [logging.getLogger(), _OURS]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()


def guarded(command: Callable[[], int | None]) -> int:
    """Runs a command for a person, and gives its exit status. Only a bug shows a traceback."""
    quiet_libraries()
    show_messages()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        return command() or 0
    except UserError as error:
        if not torchrun.rank():
            say(f"{'stopped' if isinstance(error, Interrupted) else 'error'}: {error}")
        else:
            time.sleep(_LEADER_FIRST_SEC)
            if not isinstance(error, Interrupted | Diverged):  # All ranks agree on these.
                say(f"error on rank {torchrun.rank()}: {error}")
        return error.exit_code
    except KeyboardInterrupt:
        say("stopped.")
        return 130
    except BrokenPipeError:  # As after `| head`.
        _discard(sys.stdout)
        return 141
    except Exception:
        traceback.print_exc()
        return 1
