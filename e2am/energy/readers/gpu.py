"""The machine's GPUs, and the reader for each, by its vendor."""

import os
from pathlib import Path

from e2am.energy.readers import Card, Reader, amd, apple, nvml


def open_gpu(name: str | None) -> Reader:
    if name is None:
        raise OSError("this GPU has no meter; energy.scope=host counts CPU and RAM alone")
    if name == apple.GPU:
        return apple.AppleChip("gpu")
    return amd.AmdGpu(name) if name.startswith(amd.PREFIX) else nvml.NvidiaGpu(name)


def cards() -> list[Card]:
    """NVIDIA's in the order of nvidia-smi, and then AMD's."""
    return [*nvml.cards(), *amd.cards()]


def visible(listed: list[Card]) -> set[str]:
    """Those that CUDA_VISIBLE_DEVICES leaves, or all if it cannot be matched with them."""
    names, setting = [card.uuid for card in listed], os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return set(names)
    if setting.strip() in ("", "-1"):
        return set()
    chosen = {name for name in names if name.startswith(amd.PREFIX)}  # HIP has its own order.
    for entry in map(str.strip, setting.split(",")):
        by_index = names[int(entry) : int(entry) + 1] if entry.isdigit() else []
        matching = by_index or [name for name in names if entry and name.startswith(entry)]
        chosen.update(matching or names)
    return chosen


def unmetered_devices(listed: list[Card]) -> set[str]:
    """The device files that lead to GPUs for which no library answers."""
    has_amd = [card.uuid.startswith(amd.PREFIX) for card in listed]
    files = [*(() if any(has_amd) else amd.DEVICES), *(nvml.DEVICES if all(has_amd) else ())]
    return {file for file in files if Path(file).exists()}
