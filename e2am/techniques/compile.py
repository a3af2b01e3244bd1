"""torch.compile for the model's forward and backward passes, with CUDA graphs on a GPU."""

import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from e2am.common.errors import unknown
from e2am.models.torch_adapter import compiled_graphs, inductor_options
from e2am.training.hooks import Lever, Technique
from e2am.training.state import Training

_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


def _restore(folder: str, variables: dict[str, str | None]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for name, value in variables.items():
        if os.environ.get(name) == folder:
            del os.environ[name]
            os.environ.update({name: value} if value else {})


@dataclass
class Compile(Technique):
    backend: str

    can_be_captured = False  # It makes graphs itself.
    lever = Lever(changes_training=False, purpose="launching", starts_slowly=True)

    def __post_init__(self) -> None:
        if self.backend == "inductor":  # Listing the others would slow every job's start.
            return
        backends = torch.compiler.list_backends(exclude_tags=())
        if self.backend not in backends:
            raise unknown("techniques.compile.backend", self.backend, backends)

    def unavailable(self, device: torch.device) -> str | None:
        if self.backend != "inductor":
            return None
        c_compilers = (os.environ.get("CC", "gcc"), "clang", "cl")
        if device.type == "cpu" and not any(map(shutil.which, ("g++", "clang++", "cl"))):
            return "there is no C++ compiler"
        if device.type == "cuda" and not find_spec("triton"):
            return "Triton is not installed"
        if device.type == "cuda" and not any(map(shutil.which, c_compilers)):
            return "there is no C compiler, which Triton needs"
        if device.type == "cuda" and torch.cuda.get_device_capability(device) < (7, 0):
            return "this card is too old for Triton"
        return None

    def start(self, training: Training) -> None:
        # An empty cache, so that every run pays for compiling, and not the first run alone.
        folder = tempfile.mkdtemp(prefix="e2am-compile-")
        weakref.finalize(self, _restore, folder, {n: os.environ.get(n) for n in _CACHE_VARIABLES})
        os.environ.update(dict.fromkeys(_CACHE_VARIABLES, folder))
        torch.compiler.reset()
        self._graphs_before = compiled_graphs()
        # A replayed graph overwrites its gradients, so accumulation rules graphs out.
        single = training.batches_per_update == 1
        self._cuda_graphs = training.device.type == "cuda" and self.backend == "inductor" and single
        # Precompiled headers are kept outside the cache, where later runs would get them free.
        options = {"triton.cudagraphs": self._cuda_graphs, "cpp_cache_precompile_headers": False}
        options = {key: value for key, value in options.items() if key in inductor_options()}
        compiled = torch.compile(
            training.model,
            backend=self.backend,
            options=options if self.backend == "inductor" else None,  # type: ignore[arg-type]
            dynamic=False,
        )

        def forward(images: Tensor) -> Tensor:
            if len(images) != training.own_batch_size:
                return training.model(images)  # A short last batch is not worth compiling.
            if self._cuda_graphs:
                torch.compiler.cudagraph_mark_step_begin()
            return compiled(images)

        training.forward = forward

    def evidence(self, training: Training) -> dict[str, Any]:
        acted = compiled_graphs() > self._graphs_before
        return {"acted": acted, "cuda_graphs": self._cuda_graphs}
