"""Choosing, describing, preparing and metering the device."""

import ctypes
import gc
import logging
import os
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from e2am.common import limits
from e2am.common.errors import UserError, first_line
from e2am.common.units import counted
from e2am.energy import describe_machine
from e2am.energy.meter import keep_peaks
from e2am.energy.readers import amd, apple, nvml
from e2am.models.torch_adapter import cpu_has_bfloat16
from e2am.training.distributed import ALONE, Ranks
from e2am.training.kernels import Kernels

log = logging.getLogger(__name__)


def cuda_devices() -> list[torch.device]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.device("cuda", index) for index in range(count)]


def mps_works() -> bool:
    """A virtual Mac, such as GitHub's runners, reports an Apple GPU on which nothing fits."""
    try:
        return torch.backends.mps.is_available() and bool(torch.ones(1, device="mps").item())
    except RuntimeError:
        return False


def choose(setting: str, ranks: Ranks = ALONE) -> torch.device:
    """The device to train on, once it has been seen to work."""
    device = resolve(setting, ranks)
    if setting == "auto" and device.type == "cpu" and (reason := unused_card()):
        log.warning("this runs on the CPU, since %s device=cpu silences this.", reason)
    return _usable(device) if device.type == "cuda" else device


def resolve(setting: str, ranks: Ranks = ALONE) -> torch.device:
    gpus = len(cuda_devices())
    if setting == "auto":
        setting = "cuda" if gpus else "mps" if ranks.size == 1 and mps_works() else "cpu"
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
        if not gpus and (reason := unused_card()):
            raise UserError(f"device={setting}, but {reason}")
        if int(cuda[1] or 0) >= gpus:
            seen = counted(gpus, "CUDA GPU") if gpus else "no CUDA GPU"
            raise UserError(
                f"device={setting}, but torch sees {seen}. "
                "Use device=cpu, or check the driver and CUDA_VISIBLE_DEVICES."
            )
        return torch.device("cuda", int(cuda[1] or torch.cuda.current_device()))
    if setting not in ("cpu", "mps"):
        raise UserError(f"device={setting}: should be auto, cpu, cuda, cuda:N or mps.")
    if setting == "mps" and not mps_works():
        raise UserError("device=mps, but torch sees no Apple GPU that it can use. Use device=cpu.")
    return torch.device(setting)


def unused_card() -> str | None:
    """If the driver has a card and torch has none: why, and the cure."""
    if torch.cuda.is_available() or not (cards := nvml.cards()):
        return None
    driver, built_for = nvml.driver(), torch.version.cuda
    if built_for is None:
        reason = "it was built without CUDA. Install a CUDA build from pytorch.org."
    elif driver and driver.cuda and driver.cuda < int(built_for.split(".")[0]):
        reason = (
            f"it was built for CUDA {built_for}, and driver {driver.version} runs CUDA "
            f"{driver.cuda} at most. Install a torch for CUDA {driver.cuda} from pytorch.org, "
            "or update the driver."
        )
    elif (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        reason = f"CUDA_VISIBLE_DEVICES is '{visible}'. Unset it, or ask your scheduler for a GPU."
    else:
        reason = "CUDA did not start. `python -c 'import torch; torch.cuda.init()'` shows why."
    return f"torch {torch.__version__} cannot use the {cards[0].name} here: {reason}"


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


def default_threads() -> int:
    """Torch's choice, which takes no notice of a container's quota."""
    return min(torch.get_num_threads(), limits.usable_cores())


def native_dtype(device: torch.device) -> str | None:
    """Torch accepts emulated types in silence, and they can be twelve times slower."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return "bfloat16" if major >= 8 else "float16" if major == 7 else None
    if device.type == "mps":
        return "float16"
    return "bfloat16" if cpu_has_bfloat16() else None


def all_have_bfloat16(device: torch.device, ranks: Ranks) -> bool:
    """Ranks on cards of different ages must still compute alike."""
    return all(ranks.gather(native_dtype(device) == "bfloat16"))


def describe(
    device: torch.device, threads: int | None = None, ranks: Ranks = ALONE
) -> dict[str, Any]:
    """What the cost depends on, and nothing that names the machine or its user."""
    machine = describe_machine()
    gpu = {"cpu": None, "mps": f"{machine['cpu']} GPU"}
    local = {
        "device": device.type,
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else gpu[device.type],
        **machine,
        "cpu_features": torch.backends.cpu.get_cpu_capability(),
        "threads": threads or default_threads(),
    }
    if ranks.size == 1:
        return local
    everyone = ranks.gather(local)
    names = {
        key: " + ".join(sorted({str(other[key]) for other in everyone}))
        for key in ("gpu", "cpu")
        if local[key]
    }
    return {**everyone[0], **names, "ranks": ranks.size, "nodes": ranks.nodes}


def metered(device: torch.device) -> tuple[list[str | None], Callable[[], None]]:
    """A Meter's `gpus` and `sync` for this device."""
    if device.type == "cuda":
        return [_card_name(device)], partial(torch.cuda.synchronize, device)
    return ([apple.GPU], torch.mps.synchronize) if device.type == "mps" else ([], lambda: None)


def _card_name(device: torch.device) -> str:
    card: Any = torch.cuda.get_device_properties(device)
    if not torch.version.hip:
        return f"GPU-{card.uuid}"
    if not hasattr(card, "pci_bus_id"):  # Before torch 2.8.
        return amd.PREFIX
    return f"{amd.PREFIX}{card.pci_domain_id:04x}:{card.pci_bus_id:02x}:{card.pci_device_id:02x}"


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)


@contextmanager
def prepared(
    device: torch.device, threads: int | None, kernels: Kernels | None = None
) -> Iterator[None]:
    """The thread count, the choice of kernels, and a fresh memory peak."""
    with ExitStack() as stack:
        if (threads := threads or default_threads()) != torch.get_num_threads():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        if device.type == "cpu":
            keep_freed_memory()
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        stack.enter_context((kernels or Kernels()).chosen(device))
        reset_peak_vram(device)
        yield


def reset_peak_vram(*devices: torch.device) -> None:
    if cards := [device for device in devices if device.type == "cuda"]:
        keep_peaks()
        gc.collect()  # An earlier run's tensors may still be held in reference cycles.
        torch.cuda.init()
        torch.cuda.empty_cache()
        for card in cards:
            torch.cuda.reset_peak_memory_stats(card)


def peak_vram_mb(device: torch.device) -> float | None:
    """Torch keeps no peak for MPS."""
    return torch.cuda.max_memory_allocated(device) / 2**20 if device.type == "cuda" else None
