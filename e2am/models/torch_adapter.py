"""All that e2am uses of torch beyond its public interface: private names, and errors' wording."""

import os
import pickle
import platform
import re
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def batch_norms(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, _BatchNorm)]


def compiled_graphs() -> int:
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


def inductor_options() -> list[str]:
    from torch import _inductor

    return _inductor.list_options()


def foreach(operator: str, tensors: list[Tensor], *arguments: Any, **options: Any) -> Any:
    """The operator on each tensor, in one call, which a GPU runs as one kernel."""
    return getattr(torch, f"_foreach_{operator}")(tensors, *arguments, **options)


def cpu_has_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        cpu = torch.cpu.get_capabilities()
        in_hardware = any(cpu.get(feature) for feature in ("avx512_bf16", "amx_bf16", "bf16"))
    else:  # Before torch 2.11. On Arm, oneDNN's answer below is the hardware's.
        on_arm = platform.machine().lower() in ("aarch64", "arm64")
        in_hardware = on_arm or torch.cpu._is_avx512_bf16_supported()
    # The fast kernels are oneDNN's, which a build may lack and ONEDNN_MAX_CPU_ISA may bar.
    # Under these two limits oneDNN still says that it supports the type, and emulates it.
    if os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in ("AVX512_CORE", "AVX512_CORE_VNNI"):
        return False
    onednn = torch.backends.mkldnn.is_available()
    return in_hardware and onednn and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def onednn_has_linear() -> bool:
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _says(error: BaseException, pattern: str) -> bool:
    """For the failures that torch reports as a bare RuntimeError."""
    return isinstance(error, RuntimeError) and bool(re.search(pattern, str(error)))


def is_out_of_memory(error: BaseException) -> bool:
    signs = "out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED"
    signs += "|Invalid buffer size"  # MPS
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or _says(error, signs)


def is_loader_failure(error: BaseException) -> bool:
    return _says(error, "DataLoader worker|shared memory")


def is_lost_peer(error: BaseException) -> bool:
    return _says(error, "gloo|NCCL|Connection (closed|reset)|Broken pipe")


def refused_global(error: pickle.UnpicklingError) -> str | None:
    """The class or function that a safe load would not call."""
    match = re.search(r"GLOBAL ([\w.]+)", str(error))
    return match[1] if match else None


def refused_protocol(error: pickle.UnpicklingError) -> bool:
    return "Unsupported operand 149" in str(error)  # A frame, as from protocol 4 on.
