"""The reader for a GPU, by its vendor."""

from e2am.energy.readers import Reader, amd, apple, nvml


def open_gpu(name: str | None) -> Reader:
    if name is None:
        raise OSError("this GPU has no meter; energy.scope=host counts CPU and RAM alone")
    if name == apple.GPU:
        return apple.AppleChip("gpu")
    return amd.AmdGpu(name) if name.startswith(amd.PREFIX) else nvml.NvidiaGpu(name)
