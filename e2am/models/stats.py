"""Counts and probes of a model. Each leaves its weights, buffers and mode as they were."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from e2am.common.errors import UserError, first_line
from e2am.models.torch_adapter import batch_norms


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes:
            module.training = mode


def count_macs(model: nn.Module, image_size: int, num_classes: int) -> int:
    """Forward MACs for one image. This is also the check that the model fits the data."""
    counter = FlopCounterMode(display=False)
    try:
        # The counter takes fused CPU attention for free, so attention is spelled out.
        with _evaluating(model), sdpa_kernel(SDPBackend.MATH), counter:
            logits = model(torch.zeros(1, 3, image_size, image_size))
    except Exception as error:
        raise UserError(
            f"the model cannot take {image_size}×{image_size} RGB images ({first_line(error)}). "
            "Try another data.image_size=."
        ) from None
    if not isinstance(logits, Tensor) or logits.shape != (1, num_classes):
        got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise UserError(f"the model should return (1, {num_classes}) logits an image, not {got}.")
    return counter.get_total_flops() // 2


def takes_size(model: nn.Module, image_size: int) -> bool:
    device = next(model.parameters()).device
    try:
        with _evaluating(model), torch.no_grad():
            model(torch.zeros(1, 3, image_size, image_size, device=device))
    except Exception:  # Models refuse a size with errors of all kinds.
        return False
    return True


def weights_before_batch_norms(model: nn.Module, image_size: int) -> list[Tensor]:
    """Of the layers whose output goes into a BatchNorm, directly or through pooling.

    It follows a forward pass, since the order of a model's modules need not be that of its data.
    """
    norms = set(batch_norms(model))
    # An output is known by its autograd node, which a residual sum replaces even if made in place.
    weight_behind: dict[Any, Tensor] = {}
    found: list[Tensor] = []

    def follow(module: nn.Module, inputs: tuple, output: Any) -> None:
        if isinstance(module, nn.Linear | nn.Conv2d):
            if output.grad_fn is not None:
                weight_behind[output.grad_fn] = module.weight
        elif inputs and (weight := weight_behind.get(inputs[0].grad_fn)) is not None:
            if module in norms:
                found.append(weight)
            elif isinstance(output, Tensor):
                weight_behind[output.grad_fn] = weight

    followed = nn.Linear | nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d
    device = next(model.parameters()).device
    with _evaluating(model), torch.enable_grad(), ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, followed) or module in norms:
                hooks.enter_context(module.register_forward_hook(follow))
        model(torch.zeros(1, 3, image_size, image_size, device=device))
    return found


def sizes(model: nn.Module) -> dict[str, float | None]:
    tensors = chain(model.parameters(), model.buffers())
    return {
        "num_parameters": sum(p.numel() for p in model.parameters()),
        "nonzero_parameters": sum(int(torch.count_nonzero(p)) for p in model.parameters()),
        "model_size_mb": round(sum(t.nbytes for t in tensors) / 2**20, 6),
        "packed_bytes": getattr(model, "packed_bytes", lambda: None)(),
    }


def activation_bytes(model: nn.Module, image_size: int) -> int:
    """What one more image in a float32 batch keeps alive for the backward pass."""

    def kept(batch: int) -> int:
        storages = {}

        def note(tensor: Tensor) -> None:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

        with _evaluating(model), torch.autograd.graph.saved_tensors_hooks(note, lambda _: _):
            model(torch.zeros(batch, 3, image_size, image_size))
        total = sum(storage.nbytes() for storage in storages.values())
        storages.clear()
        return total

    return kept(3) - kept(2)
