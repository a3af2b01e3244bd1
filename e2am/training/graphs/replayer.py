"""One pass, from its eager warm-up through its capture to its replays and their checks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from e2am.common.errors import first_line
from e2am.models.torch_adapter import foreach, is_out_of_memory
from e2am.training.graphs import state
from e2am.training.graphs.capture import Graph, Pass, Results, on_side_stream
from e2am.training.graphs.state import Snapshot
from e2am.training.graphs.trace_adapter import Trace
from e2am.training.state import Training

# In the first, libraries and models set themselves up. The other two must then be alike.
WARM_UP_PASSES = 3
# A check that overflows is repeated. Loss scaling needs far fewer than this many in a row.
MAX_OVERFLOWS = 50


class Tolerance(NamedTuple):
    """For kernels that add in no fixed order. What Python decides is compared exactly."""

    # Of the tensor's norm.
    relative: float
    # Of the median norm, since some gradients, as of a bias before a BatchNorm, are all rounding.
    floor: float


FLOAT32_TOLERANCE, HALF_TOLERANCE = Tolerance(2e-3, 1e-4), Tolerance(3e-2, 1e-2)


class CannotReplay(Exception):
    """Says why. With `results` the pass is done; without, it has been undone."""

    def __init__(self, reason: str, results: Results | None = None) -> None:
        super().__init__(reason)
        self.results = results


class Replayer:
    """Until a check has passed, and in every check, it is the eager pass that counts."""

    def __init__(self, training: Training, function: Pass, stream: torch.cuda.Stream) -> None:
        self._training, self._function, self._stream = training, function, stream
        self._graph: Graph | None = None
        self._trace: Trace | None = None
        self._written: list[Tensor] = []
        self._generators: list[Any] = []
        self._overflows_in_a_row = 0
        self.passes = 0
        # Replays since the last check that passed.
        self.unchecked = 0
        self.is_trusted = False

    @property
    def is_captured(self) -> bool:
        return self._graph is not None

    def __call__(self, *inputs: Tensor) -> Results:
        self.passes += 1
        if self.passes <= WARM_UP_PASSES:
            # Libraries keep a workspace for each stream, which must exist before the capture.
            with on_side_stream(self._stream):
                return self._watch(inputs)
        if self._graph is None:
            with self.undone_on_error("a capture failed") as snapshot:
                self._graph = Graph(self._function, inputs, self._stream)
                snapshot.restore()
        if not self.is_trusted:
            return self._check(self._graph, inputs)
        self.unchecked += 1
        return self._graph.replay(inputs)

    @contextmanager
    def undone_on_error(
        self, reason: str = "a pass failed beside the graphs"
    ) -> Iterator[Snapshot]:
        """An error that graphs did not cause comes again when the pass is repeated without them."""
        snapshot = None
        try:
            snapshot = Snapshot(self._training.device, self._written)
            yield snapshot
        except Exception as error:
            if snapshot:
                snapshot.restore()
            if is_out_of_memory(error):
                reason = "the card has too little memory for graphs"
            # Ending a spoilt capture raises an error that hides the cause.
            cause = error.__context__ or error
            raise CannotReplay(f"{reason} ({first_line(cause)})") from None

    def _watch(self, inputs: Sequence[Tensor]) -> Results:
        """An eager pass, which must do nothing that a replay would leave out."""
        training, earlier, self._written = self._training, self._trace, []
        owners = [*training.model.modules(), *training.techniques.values()]
        if self.passes == 2:  # The first may have made some.
            self._generators = state.find_generators()
        generators = state.host_generators(training.device, self._generators)
        attributes = state.attributes(owners)
        with self.undone_on_error() as snapshot:
            copies = [tensor.clone() for tensor in inputs]  # Laid out as the graph's inputs are.
            with Trace(training.device, copies, snapshot) as trace:
                results = self._function(*copies)
        drawn = _first_change(generators, state.host_generators(training.device, self._generators))
        changed = _first_change(attributes, state.attributes(owners))
        self._trace, self._written = trace, snapshot.tensors
        if self.passes == 1:
            return results
        if drawn:
            raise CannotReplay(f"a pass draws random numbers on the host ({drawn})", results)
        if changed:
            where = ".".join(changed[1:])
            raise CannotReplay(f"a pass changes a value in Python ({where})", results)
        if trace.host_operator:
            raise CannotReplay(f"a pass waits for the host ({trace.host_operator})", results)
        if self.passes > 2 and earlier and trace.operations != earlier.operations:
            raise CannotReplay("the operations differ from one pass to another", results)
        return results

    def _check(self, graph: Graph, inputs: Sequence[Tensor]) -> Results:
        """Replays, undoes that, and then makes the same pass eagerly."""
        device = self._training.device
        with self.undone_on_error("a replay failed") as before:
            replayed = graph.replay(inputs)
            after_replay = Snapshot(device, self._written)
            before.restore()
        results = self._watch(inputs)
        is_float32 = self._training.precision == "float32"
        tolerance = FLOAT32_TOLERANCE if is_float32 else HALF_TOLERANCE
        verdicts = [
            _agree(results, replayed, tolerance),
            _agree(self._written, after_replay.values, tolerance),
            torch.equal(after_replay.device_generator, state.generator_state(device)),
        ]
        if False in verdicts:
            raise CannotReplay("a replay differed from the eager pass", results)
        self.is_trusted = all(verdicts)
        if self.is_trusted:
            self.unchecked = self._overflows_in_a_row = 0
        else:
            self._overflows_in_a_row += 1
        if self._overflows_in_a_row >= MAX_OVERFLOWS:
            raise CannotReplay("the values to be checked are not finite", results)
        return results


def _first_change(before: dict, after: dict) -> Any:
    return next((key for key in before | after if before.get(key) != after.get(key)), None)


def _agree(eager: Results, replayed: Results, tolerance: Tolerance) -> bool | None:
    """None if the eager pass overflowed, which tells nothing."""
    if [tensor is None for tensor in eager] != [tensor is None for tensor in replayed]:
        return False
    wanted, got = ([t.float() for t in each if t is not None] for each in (eager, replayed))
    if not wanted:
        return True
    norms = torch.stack(foreach("norm", wanted))
    if not norms.isfinite().all():
        return None
    errors = torch.stack([(a - b).norm() for a, b in zip(wanted, got, strict=True)])
    return bool((errors <= tolerance.relative * norms + tolerance.floor * norms.median()).all())
