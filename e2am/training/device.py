"""Choosing, describing, preparing and metering the device."""

import ctypes
import gc
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from e2am.common.errors import UserError, first_line
from e2am.common.units import counted
from e2am.energy import describe_machine
from e2am.training.distributed import ALONE, Ranks


def choose(setting: str, ranks: Ranks = ALONE) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    has_mps = torch.backends.mps.is_available()
    if setting == "auto":
        setting = "cuda" if gpus else "mps" if has_mps and ranks.size == 1 else "cpu"
    if ranks.size > 1 and setting != "cpu":
        if setting != "cuda":
            raise UserError(f"device={setting}: under torchrun it should be auto, cuda or cpu.")
        if ranks.local_size > gpus:
            raise UserError(
                f"{ranks.local_size} ranks on this node need a GPU each, but torch sees {gpus}. "
                "Lower --nproc-per-node, or use device=cpu."
            )
        setting = f"cuda:{ranks.local_rank}"
        torch.cuda.set_device(setting)  # Or torch would also open the first card.
    if cuda := re.fullmatch(r"cuda(?::(\d+))?", setting):
        index = int(cuda[1] or 0)
        if index >= gpus:
            seen = counted(gpus, "CUDA GPU") if gpus else "no CUDA GPU"
            raise UserError(
                f"device={setting}, but torch sees {seen}. "
                "Use device=cpu, or check the driver and CUDA_VISIBLE_DEVICES."
            )
        return _usable(torch.device("cuda", index))
    if setting not in ("cpu", "mps"):
        raise UserError(f"device={setting}: should be auto, cpu, cuda, cuda:N or mps.")
    if setting == "mps" and not has_mps:
        raise UserError("device=mps, but torch sees no Apple GPU. Use device=cpu.")
    return torch.device(setting)


def _usable(gpu: torch.device) -> torch.device:
    """Torch also lists cards that its build has no kernels for, or that are full or taken."""
    try:
        torch.ones(1, device=gpu).item()
    except RuntimeError as error:
        raise UserError(
            f"torch {torch.__version__} cannot run on {gpu} ({first_line(error)}). An older card "
            "needs a torch built for an older CUDA, from pytorch.org. Or use device=cpu."
        ) from None
    return gpu


def describe(
    device: torch.device, threads: int | None = None, ranks: Ranks = ALONE
) -> dict[str, Any]:
    """What the cost depends on, and nothing that names the machine or its user."""
    machine = describe_machine()
    gpu = {"cpu": None, "mps": f"{machine['cpu']} GPU"}
    own = {
        "device": device.type,
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else gpu[device.type],
        **machine,
        "cpu_features": torch.backends.cpu.get_cpu_capability(),
        "threads": threads or torch.get_num_threads(),
    }
    if ranks.size == 1:
        return own
    everyone = ranks.gather(own)
    names = {
        key: " + ".join(sorted({str(other[key]) for other in everyone}))
        for key in ("gpu", "cpu")
        if own[key]
    }
    return {**everyone[0], **names, "ranks": ranks.size, "nodes": ranks.nodes}


def metered(device: torch.device) -> tuple[list[str | None], Callable[[], None]]:
    """A Meter's `gpus` and `sync` for this device."""
    if device.type == "cuda":
        uuid = f"GPU-{torch.cuda.get_device_properties(device).uuid}"
        return [None if torch.version.hip else uuid], partial(torch.cuda.synchronize, device)
    return ([None], torch.mps.synchronize) if device.type == "mps" else ([], lambda: None)


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)


@contextmanager
def prepared(device: torch.device, threads: int | None) -> Iterator[None]:
    """Repeatable kernels, a true float32, the thread count, and a memory peak of its own."""
    with ExitStack() as stack:
        if threads:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        if device.type == "cpu":
            keep_freed_memory()
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            # By default, convolutions on newer cards round float32 to TF32's 10 bits.
            exact = {"benchmark": False, "deterministic": True, "allow_tf32": False}
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, **exact))
        reset_peak_vram(device)
        yield


def reset_peak_vram(device: torch.device) -> None:
    if device.type == "cuda":
        gc.collect()  # An earlier run's tensors may still be held in reference cycles.
        torch.cuda.init()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)


def peak_vram_mb(device: torch.device) -> float | None:
    """Torch keeps no peak for MPS."""
    return torch.cuda.max_memory_allocated(device) / 2**20 if device.type == "cuda" else None
