"""The time of each layer's forward and backward pass, within the Trainer's step."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.jit import ScriptModule

from e2am.diagnose.probe import replaced
from e2am.diagnose.stopwatch import Stopwatch
from e2am.training.state import Training

FORWARD, BACKWARD = "forward", "backward"


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


@contextmanager
def eager(training: Training) -> Iterator[None]:
    """A compiled or replayed pass has no layers to tell apart."""
    plain_pass = partial(Training.forward_backward, training)
    with (
        replaced(training, "forward", training.model),
        replaced(training, "forward_backward", plain_pass),
    ):
        yield


class LayerTimer:
    """Its stopwatch's labels are (the layer's name, the pass).

    A module's backward hooks refuse in-place operations, and miss a layer whose input needs no
    gradient. So each node of autograd's graph is charged to the layer that made it.
    """

    def __init__(self, training: Training, stopwatch: Stopwatch) -> None:
        self._training, self._stopwatch = training, stopwatch
        # Each node of this batch's graph, with the handle of its hook.
        self._nodes: dict[Any, Any] = {}

    @contextmanager
    def attached(self) -> Iterator[None]:
        training = self._training
        with eager(training), ExitStack() as hooks:
            for name, layer in training.model.named_modules():
                if not isinstance(layer, ScriptModule):  # Those take no hooks.
                    enter = partial(self._enter, name)
                    hooks.enter_context(layer.register_forward_pre_hook(enter, prepend=True))
                    hooks.enter_context(layer.register_forward_hook(self._leave, always_call=True))
            hooks.enter_context(replaced(training, "forward", self._forward))
            hooks.callback(self._forget_nodes)
            yield

    def _forward(self, images: Tensor) -> Tensor:
        self._forget_nodes()
        with self._stopwatch.span(("", FORWARD)):
            logits = self._training.model(images)
            self._claim_nodes(logits)
        if logits.requires_grad:  # What comes before this is the loss's.
            logits.register_hook(lambda _: self._stopwatch.charge(None))
        return logits

    def _enter(self, name: str, _layer: nn.Module, inputs: tuple) -> None:
        self._claim_nodes(inputs)
        self._stopwatch.enter((name, FORWARD))

    def _leave(self, _layer: nn.Module, _inputs: tuple, output: Any) -> None:
        self._claim_nodes(output)
        self._stopwatch.leave()

    def _claim_nodes(self, values: Any) -> None:
        """Those behind these values that have no layer yet are the current one's."""
        stopwatch = self._stopwatch
        label: Any = stopwatch.current
        if label is None:  # A technique has called the model itself.
            return
        stopwatch.charge(label)
        waiting = [tensor.grad_fn for tensor in _tensors(values)]
        while waiting:
            node = waiting.pop()
            if node is not None and node not in self._nodes:
                ended = partial(self._node_ended, (label[0], BACKWARD))
                self._nodes[node] = node.register_hook(ended)
                waiting += [earlier for earlier, _ in node.next_functions]
        stopwatch.charge(None)

    def _node_ended(self, label: tuple[str, str], *_: Any) -> None:
        self._stopwatch.charge(label)

    def _forget_nodes(self) -> None:
        for handle in self._nodes.values():
            handle.remove()
        self._nodes.clear()
