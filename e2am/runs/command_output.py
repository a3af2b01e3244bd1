"""What a command prints: kept in its run's log, and searched for its result."""

import io
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from e2am.runs import own_figures

_MAX_LINE, _MAX_SHOWN = 2**20, 200
# A process that escaped being ended may hold the pipes open.
_CLOSING_SEC = 2.0


class Output:
    def __init__(self) -> None:
        self.last_error_line = ""
        self._with_accuracy: dict[str, Any] = {}
        self._with_loss: dict[str, Any] = {}

    @contextmanager
    def copying(self, stdout: IO[bytes], stderr: IO[bytes], log: Path) -> Iterator[None]:
        """The two are read apart, or a progress bar would run into the line with the result."""
        with log.open("ab", buffering=0) as file:
            threads = [
                threading.Thread(target=self._copy, args=(own, file, own is stderr), daemon=True)
                for own in (stdout, stderr)
            ]
            for thread in threads:
                thread.start()
            try:
                yield
            finally:
                for thread in threads:
                    thread.join(_CLOSING_SEC)

    def _copy(self, stream: IO[bytes], log: IO[bytes], is_stderr: bool) -> None:
        # Latin-1 keeps every byte as it is.
        with io.TextIOWrapper(stream, "latin-1", newline="") as lines:
            for line in iter(partial(lines.readline, _MAX_LINE), ""):
                data = line.encode("latin-1")
                with suppress(OSError, ValueError):  # A full disk must not block the command.
                    log.write(data)
                if is_stderr and data.strip():
                    self.last_error_line = data.decode(errors="replace").strip()[:_MAX_SHOWN]
                if not is_stderr and data.rstrip().endswith(b"}"):
                    self._look_for_result(data)

    def _look_for_result(self, line: bytes) -> None:
        with suppress(ValueError, RecursionError):
            values = json.loads(line)
            if "accuracy" in values:
                self._with_accuracy = values
            elif "loss" in values or "perplexity" in values:
                self._with_loss = values

    def figures(self) -> tuple[dict[str, float | None], list[str]]:
        """Those of the last line with an accuracy, or else a loss; and what was wrong with any."""
        return own_figures.readable(self._with_accuracy or self._with_loss)
