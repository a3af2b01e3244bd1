"""Whether compared runs take turns, and how their idle threads wait."""

import os
import platform
import sys
from pathlib import Path

from e2am.common.errors import UserError
from e2am.energy.readers import nvml
from e2am.processes import scheduler

WAIT_POLICY = "OMP_WAIT_POLICY"


def takes_turns(asked: bool | None, may_use_gpu: bool) -> bool:
    """Unasked, a GPU's work takes none: a suspended process keeps its queue and its memory."""
    if asked is None:
        return scheduler.AVAILABLE and not may_use_gpu
    if asked and not scheduler.AVAILABLE:
        raise UserError("taking turns needs a system that can suspend a process: Linux or macOS.")
    return asked


def gpu_is_visible() -> bool:
    """Whether a program started from here could use one. It imports no torch."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # ROCm obeys it too.
        return False
    return bool(nvml.cards()) or Path("/dev/kfd").exists()


def passive_waits() -> dict[str, str]:
    """Variables under which OpenMP's idle threads sleep, unless the user has chosen a policy.

    A thread that spins is billed for as long as other work holds up the thread that it waits for,
    so identical runs then differ twice as much.
    """
    return {} if WAIT_POLICY in os.environ else {WAIT_POLICY: "PASSIVE"}
