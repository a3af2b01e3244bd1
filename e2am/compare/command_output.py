"""What a command prints: kept in its run's log, and searched for its result."""

import io
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from e2am.compare.printed_figures import ResultLines
from e2am.compare.quality_pattern import QualityPattern
from e2am.recording.recording import LOSS_NOT_FINITE, Recording
from e2am.recording.reported import FIGURES, QUALITIES, is_lost
from e2am.results.record import Record

_MAX_LINE, _MAX_SHOWN, _BLOCK = 2**20, 200, 2**24
# A process that escaped being ended may hold the pipes open.
_CLOSING_SEC = 2.0


class Output:
    def __init__(self, watch: Callable[[bytes], None] = lambda line: None) -> None:
        """`watch` gets each line of either stream as it comes."""
        self._watch = watch
        self.last_error_line = ""
        self.results = ResultLines()
        # Why the log is incomplete, if it is.
        self.write_error: OSError | None = None

    @contextmanager
    def copying(self, stdout: IO[bytes], stderr: IO[bytes], log: Path) -> Iterator[None]:
        """The two are read apart, or a progress bar would run into the line with the result."""
        with log.open("ab", buffering=0) as file:
            threads = [
                threading.Thread(target=self._copy, args=(pipe, file, pipe is stderr), daemon=True)
                for pipe in (stdout, stderr)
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
                self._watch(data)
                # A last line without an end would run into the other stream's.
                is_ended = len(data) == _MAX_LINE or data.endswith((b"\n", b"\r"))
                self._write(log, data if is_ended else data + b"\n")
                if is_stderr and data.strip():
                    self.last_error_line = data.decode(errors="replace").strip()[:_MAX_SHOWN]
                if not is_stderr and "}" in line:
                    self.results.read(data.decode(errors="replace"))

    def _write(self, log: IO[bytes], data: bytes) -> None:
        try:
            while data and not self.write_error:
                data = data[log.write(data) :]
        except OSError as error:
            self.write_error = OSError(error.errno, error.strerror, str(log.name))
        except ValueError:  # The run is over, and its log is closed.
            pass


def _blocks(log: Path) -> Iterator[str]:
    """Of whole lines, since a log may be larger than memory."""
    with log.open(encoding="utf-8", errors="replace") as file:
        while block := file.read(_BLOCK):
            yield block + file.readline(_MAX_LINE)


def results_in(log: Path) -> ResultLines:
    """Of a run that is over. Its log does not tell the two streams apart."""
    results = ResultLines()
    for block in _blocks(log):
        for line in block.split("\n"):
            results.read(line)
    return results


def finish(recording: Recording, results: ResultLines, log: Path) -> None:
    """Give a run that succeeded its figures, and the status that follows from them."""
    command = recording.record.command
    figures, diverged = results.figures, results.diverged
    if command and command.quality:
        matched = QualityPattern(command.quality).search(_blocks(log))
        figures = {name: figures[name] for name in figures.keys() - QUALITIES} | matched
        diverged |= any(map(is_lost, matched.values()))
    finite = {name: value for name, value in figures.items() if not is_lost(value)}
    recording.set_figures(dict.fromkeys(FIGURES) | finite)
    recording.finish(LOSS_NOT_FINITE if diverged else None)


def has_quality(record: Record) -> bool:
    totals = record.totals
    return (totals.best_accuracy, totals.loss, totals.perplexity) != (None, None, None)
