"""Saving and restoring everything that the rest of a run depends on."""

import logging
import zipfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from e2am.common import files
from e2am.common.errors import first_line
from e2am.training.state import Training

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RESUME_FILE, BEST_FILE = "resume.pt", "best.safetensors"


def write(folder: Path, training: Training, **further: Any) -> None:
    """`further` entries are the caller's own, and come back from `read`."""
    device = training.device
    own = {"random": torch.get_rng_state(), "tally": training.progress.tally.cpu()}
    if device.type != "cpu":
        own["device_random"] = torch.get_device_module(device).get_rng_state(device)
    by_rank = training.ranks.gather(own)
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
        except RuntimeError as error:  # Torch's writer hides a full disk behind its own error.
            raise error.__context__ or error from None


def exists(folder: Path) -> bool:
    return (folder / RESUME_FILE).exists()


def read(folder: Path) -> dict[str, Any] | None:
    """The last checkpoint, or None if there is none that is whole."""
    path = folder / RESUME_FILE
    if not path.exists():
        return None
    try:
        # Torch writes checksums but never checks them.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise ValueError("its checksum is wrong")
        state = torch.load(path, map_location="cpu", weights_only=True)
        if state["format_version"] > FORMAT_VERSION:
            raise ValueError("it is from a newer e2am")
    except Exception as error:
        log.warning("cannot use %s (%s), so the run starts again.", path, first_line(error))
        return None
    return state


def restore(state: dict[str, Any], training: Training) -> None:
    device = training.device
    training.model.load_state_dict(state["model"])
    for optimizer, saved in zip(training.optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    for name, technique in training.techniques.items():
        technique.state.clear()
        technique.state.update(state["techniques"][name])
    vars(training.progress).update(state["progress"])
    own = state["ranks"][training.ranks.rank]
    training.progress.tally = own["tally"].to(device)
    torch.set_rng_state(own["random"])
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(own["device_random"], device)


def write_best(folder: Path, training: Training) -> None:
    with files.replacing(folder / BEST_FILE) as path:
        path.write_bytes(save(training.progress.best_weights))


def clear(folder: Path) -> None:
    """Remove what only an unfinished run needs, and what a killed one left half written."""
    for path in (folder / RESUME_FILE, *folder.glob(f".*{files.PARTIAL_SUFFIX}")):
        path.unlink(missing_ok=True)
