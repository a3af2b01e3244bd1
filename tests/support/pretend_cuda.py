"""A pretend cuda:0, whose tensors hold real numbers on the CPU.

CUDA's autocast and loss scaling really run. Mixing devices raises, and each wait for the device is
counted. It has a random generator, and the graphs of `pretend_graph`. It needs a CUDA build of
torch and the libraries of `fakes`, and has no cuDNN, NCCL or compiler.
"""

import ctypes
import time
import traceback
from collections import Counter
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from tests.support import pretend_graph
from tests.support.fakes import CAPABILITIES

aten, CUDA, CPU = torch.ops.aten, torch.device("cuda", 0), torch.device("cpu")
COPIES = {aten.copy_.default, aten._to_copy.default}
INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default}
WAITS = {
    *(aten._local_scalar_dense.default, aten.is_nonzero.default, aten.equal.default),
    *(aten.nonzero.default, aten.masked_select.default),
}
# By the line of e2am's that caused them: reads, and copies that make the host wait.
waits = Counter()
generator = torch.Generator()


@contextmanager
def drawing():
    """The CPU's operators draw from the card's generator meanwhile."""
    hosts = torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.get_rng_state())
        torch.set_rng_state(hosts)


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        layout = inner.shape, inner.stride(), inner.storage_offset()
        self = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=inner.dtype, device=CUDA)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, args, dict(kwargs or {}))

    def untyped_storage(self):
        return self.inner.untyped_storage()

    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update({key: value for key, value in vars(self).items() if key != "inner"})
        return copy

    def __repr__(self):
        return f"OnCard({self.inner})"


def count_wait():
    ours = [frame for frame in traceback.extract_stack() if "/e2am/" in frame.filename]
    waits[f"{ours[-1].filename.split('/e2am/')[-1]}:{ours[-1].lineno}" if ours else ""] += 1


def check_devices(op, args, kwargs, tensors, gives_on_card):
    takes_from_card = any(isinstance(tensor, OnCard) for tensor in tensors)
    on_host = [tensor for tensor in tensors if not isinstance(tensor, OnCard) and tensor.ndim]
    first_on_host = bool(args) and torch.is_tensor(args[0]) and not isinstance(args[0], OnCard)
    if op in COPIES:
        in_place = op is aten.copy_.default
        to_card = not first_on_host if in_place else gives_on_card
        from_card = isinstance(args[1 if in_place else 0], OnCard)
        if to_card != from_card and (from_card or not kwargs.get("non_blocking")):
            count_wait()
    elif op in WAITS or (on_host and op in INDEXING and not first_on_host):
        count_wait()
    elif takes_from_card and (on_host or (op._schema.is_mutable and first_on_host)):
        raise RuntimeError(f"Expected all tensors to be on the same device ({op})")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"Expected a 'cuda' device type for generator ({op})")


def run(op, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    takes_from_card = any(isinstance(tensor, OnCard) for tensor in tensors)
    gives_on_card = kwargs["device"].type == "cuda" if kwargs.get("device") else takes_from_card
    if not (takes_from_card or gives_on_card):
        return op(*args, **kwargs)
    check_devices(op, args, kwargs, tensors, gives_on_card)
    if kwargs.get("device"):
        kwargs["device"] = CPU
    given = {id(getattr(tensor, "inner", tensor)): tensor for tensor in tensors}
    args, kwargs = tree_map(lambda t: t.inner if isinstance(t, OnCard) else t, (args, kwargs))

    def wrap(result):
        if not torch.is_tensor(result):
            return result
        if id(result) in given:
            return given[id(result)]
        return OnCard(result) if gives_on_card else result

    with drawing() if torch.Tag.nondeterministic_seeded in op.tags else nullcontext():
        return tree_map(wrap, op(*args, **kwargs))


class Event:
    """The pretend card has done its work by the time that a call returns."""

    def __init__(self, enable_timing=False):
        self.is_timed = enable_timing

    def record(self):
        assert not pretend_graph.generator.is_capturing, "a captured event has no time"
        self.at = time.perf_counter()

    def elapsed_time(self, later):
        assert self.is_timed and later.is_timed
        return 1000 * (later.at - self.at)


class Card(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return run(op, args, dict(kwargs or {}))


def install(name):
    """For the rest of this process. Its energy is that of the fake NVML's GPU-hot."""
    major, minor = CAPABILITIES[name]
    card = SimpleNamespace(name=f"Pretend {name}", uuid="hot", major=major, minor=minor)
    nothing = ("_lazy_init", "init", "synchronize", "empty_cache", "reset_peak_memory_stats")
    answers = dict.fromkeys((*nothing, "set_device")) | {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "device": nullcontext(),
        "get_device_properties": card,
        "get_device_capability": (major, minor),
        "get_device_name": card.name,
        "max_memory_allocated": 2**20,
        "mem_get_info": (2**34, 2**34),
        "is_bf16_supported": True,  # As a real T4 says, by emulation.
    }
    torch._C._ensureCUDADeviceGuardSet()  # While there is no card, this installs an idle guard.
    ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "pretend_cards").value = 8  # As it counts.
    for function, answer in answers.items():
        setattr(torch.cuda, function, lambda *_, answer=answer, **__: answer)
    torch.cuda.manual_seed_all = generator.manual_seed
    torch.cuda.get_rng_state = lambda *_: generator.get_state()
    torch.cuda.set_rng_state = lambda state, *_: generator.set_state(state)
    pretend_graph.install()
    torch.cuda.Event = Event
    torch.cuda.is_current_stream_capturing = lambda: pretend_graph.generator.is_capturing
    pretend_graph.Graph.device_type, pretend_graph.Graph.drawing = "cuda", staticmethod(drawing)
    torch.Tensor.pin_memory = lambda self: self
    torch.accelerator.is_available = lambda: False
    torch.accelerator.current_accelerator = lambda *_, **__: None
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    # cuDNN's operators have no form for the CPU, so it must stay off.
    torch._C._set_cudnn_enabled(False)
    torch._C._set_cudnn_enabled = lambda _: None
    vars(type(torch.backends.cudnn))["enabled"].setter = lambda _: None
    torch.autograd.set_multithreading_enabled(False)
    torch._C._set_only_lift_cpu_tensors(True)
    Card().__enter__()
