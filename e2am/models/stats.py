"""Counts that describe a model. Each leaves its weights, buffers and mode as they were."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from e2am.common.errors import UserError, first_line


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
