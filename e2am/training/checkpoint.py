"""Saving and restoring everything that the rest of a run depends on."""

import io
import itertools
import logging
import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from e2am.common import files
from e2am.common.errors import CannotResume, first_line
from e2am.training.state import Training

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RESUME_FILE, BEST_FILE = "resume.pt", "best.safetensors"


class Damaged(Exception):
    """The file's bytes are not those that were written, so no later attempt would read it."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(reason)
        self.path = path


def write(folder: Path, training: Training, **further: Any) -> None:
    """`further` entries are the caller's, and come back from `read`."""
    device = training.device
    local = {"random": torch.get_rng_state(), "tally": training.progress.tally.cpu()}
    if device.type != "cpu":
        local["device_random"] = torch.get_device_module(device).get_rng_state(device)
    by_rank = training.ranks.gather(local)
    if not training.ranks.leads:
        return
    state = {
        "format_version": FORMAT_VERSION,
        "model": training.model.state_dict(),
        "optimizers": [optimizer.state_dict() for optimizer in training.optimizers],
        "techniques": {name: technique.state for name, technique in training.techniques.items()},
        "progress": vars(training.progress),
        "ranks": by_rank,
        **further,
    }
    with files.replacing(folder / RESUME_FILE) as path, path.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # Torch's writer hides a full disk behind another error.
            raise error.__context__ or error from None


def exists(folder: Path) -> bool:
    # A link to a disk that is not mounted just now counts too.
    return os.path.lexists(folder / RESUME_FILE)


def read(folder: Path) -> dict[str, Any] | None:
    """The last checkpoint, or None if there is none. Raises Damaged or CannotResume."""
    if not exists(folder):
        return None
    path = folder / RESUME_FILE
    try:
        # Read in one go, since zipfile would report a failing disk as a bad archive.
        data = path.read_bytes()
        _verify(path, data)
        state = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        is_newer = state["format_version"] > FORMAT_VERSION
    except Damaged:
        raise
    except OSError as error:
        raise refusal(folder, f"it cannot be read: {error.strerror or error}") from None
    except Exception as error:
        raise refusal(folder, f"it cannot be loaded here: {_cause(error)}") from None
    if is_newer:
        raise refusal(folder, "it is from a newer e2am")
    return state


def _verify(path: Path, data: bytes) -> None:
    """Torch writes checksums but never checks them."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if archive.testzip():
                raise ValueError("its checksum is wrong")
    except (MemoryError, OSError):
        raise
    except Exception as error:  # A garbled header raises nearly every type.
        raise Damaged(path, first_line(error)) from None


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, pickle.UnpicklingError):  # Torch's text advises an unsafe load.
        return "it holds more than tensors and plain values"
    return first_line(error)


def refusal(folder: Path, reason: str) -> CannotResume:
    return CannotResume(
        "the run cannot resume, and its checkpoint is kept. The same command resumes it once that "
        f"is put right; to start again, move the file away ({folder / RESUME_FILE}: {reason})."
    )


def set_aside(damage: Damaged) -> None:
    """Under a name that nothing else has, and that `clear` leaves alone."""
    names = (damage.path.with_suffix(f".damaged-{number}.pt") for number in itertools.count(1))
    aside = damage.path.rename(next(path for path in names if not os.path.lexists(path)))
    log.warning(
        "the checkpoint is damaged (%s), so the run starts again. It is kept as %s.", damage, aside
    )


def restore(state: dict[str, Any], training: Training) -> None:
    device = training.device
    training.model.load_state_dict(state["model"])
    for optimizer, saved in zip(training.optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    for name, technique in training.techniques.items():
        technique.state.clear()
        technique.state.update(state["techniques"][name])
    vars(training.progress).update(state["progress"])
    local = state["ranks"][training.ranks.rank]
    training.progress.tally = local["tally"].to(device)
    torch.set_rng_state(local["random"])
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(local["device_random"], device)


def write_best(folder: Path, training: Training) -> None:
    with files.replacing(folder / BEST_FILE) as path:
        path.write_bytes(save(training.progress.best_weights))


def clear(folder: Path) -> None:
    """Remove what only an unfinished run needs, and what a killed one left half written."""
    for path in (folder / RESUME_FILE, *folder.glob(f".*{files.PARTIAL_SUFFIX}")):
        path.unlink(missing_ok=True)
