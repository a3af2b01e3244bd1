"""The calls that make up the Trainer's step, each with the stage that it belongs to."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from e2am.diagnose.layers import BACKWARD, FORWARD
from e2am.diagnose.probe import Probe, replaced
from e2am.diagnose.stopwatch import Stopwatch
from e2am.training.hooks import Technique

DATA, OPTIMIZER = "data", "optimizer"
STEP_HOOKS = (
    "before_step",
    "adjust_batch",
    "forward_context",
    "adjust_loss",
    "accept_gradients",
    "lr_factor",
    "before_update",
    "after_update",
)


class Span(NamedTuple):
    stage: str
    call: str


LOADING = Span(DATA, "deliver")
FORWARD_PASS, BOTH_PASSES = Span(FORWARD, "forward"), Span(BACKWARD, "forward_backward")
# What is left of these around the other spans is counting answers and clearing gradients.
BOOKKEEPING = Span(FORWARD, "train_batch"), Span(OPTIMIZER, "update")


def owners(probe: Probe) -> list[tuple[Span, object]]:
    """Each span but loading, with the object whose attribute it calls."""
    training = probe.training
    found: list[tuple[Span, object]] = [(FORWARD_PASS, training), (BOTH_PASSES, training)]
    found += [(span, probe.trainer) for span in BOOKKEEPING]
    for optimizer in training.optimizers:
        found.append((Span(probe.added_by.get(id(optimizer), OPTIMIZER), "step"), optimizer))
    if name := probe.added_by.get(id(training.batches.augment)):
        found.append((Span(name, "augment"), training.batches))
    for name, technique in training.techniques.items():
        for hook in STEP_HOOKS:
            if getattr(getattr(technique, hook), "__func__", None) is not getattr(Technique, hook):
                found.append((Span(name, hook), technique))
    return found


@contextmanager
def timed(probe: Probe, stopwatch: Stopwatch) -> Iterator[None]:
    """Nothing stays behind, so the steps outside the block are exactly a run's."""

    def call(span: Span, function: Callable, *arguments: Any, **options: Any) -> Any:
        stopwatch.enter(span)
        try:
            return function(*arguments, **options)
        finally:
            stopwatch.leave()

    @contextmanager
    def context(span: Span, function: Callable) -> Iterator[None]:
        with stopwatch.span(span), function(), stopwatch.span(FORWARD_PASS._replace(call="")):
            yield

    def deliver(batches: Iterator) -> Iterator:
        return iter(partial(call, LOADING, next, batches), None)

    with ExitStack() as stack:
        stack.enter_context(replaced(probe, LOADING.call, deliver))
        for span, owner in owners(probe):
            around: Callable = context if span.call == "forward_context" else call
            wrapped = partial(around, span, getattr(owner, span.call))
            stack.enter_context(replaced(owner, span.call, wrapped))
        yield
