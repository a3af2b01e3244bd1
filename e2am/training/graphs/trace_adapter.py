"""The operators of an eager pass, seen through torch's private dispatch mode."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from e2am.training.graphs.state import Snapshot

aten = torch.ops.aten
COPIES = (aten.copy_.default, aten._to_copy.default)
# BatchNorm's operators write these, though their schemas do not say so.
STATISTICS = ("running_mean", "running_var")


class Trace(TorchDispatchMode):
    """Two passes with equal `operations` launch the same kernels on the same lasting memory.

    A lasting tensor is one that the pass did not make, such as a weight. Each goes into the
    snapshot before the pass first writes to it.
    """

    def __init__(self, device: torch.device, inputs: Iterable[Tensor], snapshot: Snapshot) -> None:
        super().__init__()
        self._device_type, self._snapshot = device.type, snapshot
        self.operations: list[tuple] = []
        # The first operator that needs the host in the middle of the pass, as a graph cannot.
        self.host_operator: str | None = None
        self._made = {_address(tensor): (-1, place) for place, tensor in enumerate(inputs)}
        # Held, so that a graph never reads memory that has been freed.
        self._lasting: dict[int, torch.UntypedStorage] = {}

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        is_literal = operator is aten.lift_fresh.default  # As from torch.tensor([1, 2]).
        # A view launches nothing, and shows in the layout of what later operators are given.
        if (operator.is_view and not is_literal) or operator.namespace == "profiler":
            return operator(*args, **kwargs)
        given = args[0].tolist() if is_literal else self._describe([*args, *kwargs.values()])
        self.operations.append((operator, given))
        for place, name in _written_arguments(operator):
            for tensor in _tensors(args[place] if place < len(args) else kwargs.get(name)):
                if _address(tensor) not in self._made:
                    self._snapshot.add(tensor)
                    if tensor.device.type != self._device_type:  # A replay would not write it.
                        self.host_operator = self.host_operator or str(operator)
        result = operator(*args, **kwargs)
        for place, tensor in enumerate(_tensors(result)):
            if (address := _address(tensor)) not in self._lasting:
                self._made[address] = len(self.operations), place
        if not self.host_operator and self._needs_host(operator, args, result):
            self.host_operator = str(operator)
        return result

    def _describe(self, value: Any) -> object:
        if isinstance(value, list | tuple):
            return [self._describe(item) for item in value]
        if not isinstance(value, Tensor):
            return repr(value)
        address = _address(value)
        if not address:
            return value.shape, value.dtype
        if address not in self._made:
            if value.ndim == 0 and value.device.type != self._device_type:
                return repr(value.item())  # A kernel takes it as a number.
            self._lasting[address] = value.untyped_storage()
        layout = value.shape, value.stride(), value.storage_offset(), value.dtype
        return self._made.get(address, address), layout

    def _needs_host(self, operator: Any, args: tuple, result: Any) -> bool:
        if operator is aten.lift_fresh.default:
            return not result.is_cpu
        if operator in COPIES:
            return len({tensor.device.type for tensor in _tensors([*args, result])}) > 1
        if operator is aten.index.Tensor:  # Its tag is meant for masks alone.
            return any(
                index.dtype == torch.bool or index.device != result.device
                for index in _tensors(args[1])
            )
        return _reads_values(operator) and any(
            tensor.device.type == self._device_type for tensor in _tensors(args)
        )


def _address(tensor: Tensor) -> int:
    """Of its memory, which its views share. An empty or a sparse tensor has 0."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


@cache
def _written_arguments(operator: Any) -> list[tuple[int, str]]:
    return [
        (place, argument.name)
        for place, argument in enumerate(operator._schema.arguments)
        if argument.name in STATISTICS or (argument.alias_info and argument.alias_info.is_write)
    ]


@cache
def _reads_values(operator: Any) -> bool:
    return bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags}
    )
