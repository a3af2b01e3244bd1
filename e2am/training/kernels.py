"""Which kernels compute float32: exact or TF32 ones, and repeatable or the fastest."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

import torch

from e2am.common.errors import UserError

Tf32 = bool | Literal["convolutions"]


@dataclass(frozen=True)
class Kernels:
    tf32: Tf32 = False
    deterministic: bool = True

    def in_effect(self, device: torch.device) -> dict[str, Any] | None:
        """What this card will really do with the settings. They mean nothing on other devices."""
        if device.type != "cuda":
            return None
        has_tf32 = torch.cuda.get_device_capability(device) >= (8, 0) and not torch.version.hip
        has_tf32 &= os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
        with self.chosen(device):
            forced = has_tf32 and torch.backends.cuda.matmul.allow_tf32 and self.tf32 is not True
        if forced:
            raise UserError(
                f"torch {torch.__version__} keeps TF32 on while TORCH_ALLOW_TF32_CUBLAS_OVERRIDE "
                "is set. Unset it, or use train.tf32=true."
            )
        return {"tf32": has_tf32 and self.tf32, "deterministic": self.deterministic}

    @contextmanager
    def chosen(self, device: torch.device) -> Iterator[None]:
        """Whatever the caller had set comes back afterwards."""
        backends: Any = torch.backends
        cudnn, on_cuda = backends.cudnn, device.type == "cuda"
        tf32 = False if torch.version.hip else self.tf32  # As `in_effect` says of AMD's cards.
        in_products, in_convolutions = on_cuda and tf32 is True, bool(tf32)
        # Newer torch has a second set of switches, and raises when read if the two sets disagree.
        newer = {}
        if hasattr(cudnn, "conv"):
            newer = {backends.cuda.matmul: in_products, backends.mkldnn.matmul: False}
            newer |= {cudnn.conv: in_convolutions, cudnn.rnn: in_convolutions}
        switches = {"allow_tf32": in_convolutions, "enabled": True}
        switches |= {"deterministic": self.deterministic, "benchmark": not self.deterministic}
        with ExitStack() as undo:
            for owner in newer:
                undo.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
            with suppress(RuntimeError):
                before = torch.get_float32_matmul_precision()
                undo.callback(torch.set_float32_matmul_precision, before)
            torch.set_float32_matmul_precision("high" if in_products else "highest")
            for name, value in switches.items():
                with suppress(RuntimeError):
                    undo.callback(setattr, cudnn, name, getattr(cudnn, name))
                setattr(cudnn, name, value)
            for owner, rounds in newer.items():
                owner.fp32_precision = "tf32" if rounds else "ieee"
            yield
