"""A step's energy by stage and by layer.

Steps whose stages are timed take short turns with untouched steps, which give the whole. A counter
ticks too seldom to follow the stages, so each stage's power comes from repeating it for a while.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from statistics import variance
from time import process_time
from typing import Any, NamedTuple

from e2am.analysis.profile import Layer, Stage, Step
from e2am.diagnose import judging, spans
from e2am.diagnose.layers import BACKWARD, FORWARD, LayerTimer, eager
from e2am.diagnose.probe import EARLY, LATE, MAX_LAPS, WARM_UP_STEPS, Probe, replaced
from e2am.diagnose.spans import BOTH_PASSES, DATA, FORWARD_PASS, LOADING, OPTIMIZER, Span
from e2am.diagnose.stopwatch import Stopwatch

# Short against the machine's drift. A card is waited for after each turn, so its turns are longer.
TURN_SEC = {"cpu": 0.1, "cuda": 0.5, "mps": 0.5}
# Of the time, for the steps whose layers are timed.
LAYERS_SHARE = 0.2
# Thirty ticks of a card's counter.
REPEAT_SEC = 3.0
# A span with less of the step's time is given the step's mean power.
MIN_REPEATED_SHARE = 0.03
# A moment takes a warm-up, two steps of each kind, and one for the layers.
STEPS_A_MOMENT = 6
# Until the two kinds of turn can be compared this well, they go on for up to this factor longer.
STANDARD_ERROR, MAX_OVERTIME = 0.015, 2
WHOLE = "whole"


class _Turn(NamedTuple):
    seconds: float
    cpu_seconds: float


def measure(probe: Probe, seconds: float) -> Step:
    """The probe has started. It is of no use for a forecast afterwards."""
    return _Measurement(probe).run(seconds)


class _Measurement:
    def __init__(self, probe: Probe) -> None:
        self._probe, self._job = probe, probe.job
        # Means over the moments, for one step: by span and of the WHOLE, and by layer and pass.
        self._seconds: Any = Counter()
        self._cpu_seconds: Any = Counter()
        self._layer_seconds: Any = Counter()
        self._layer_cpu_seconds: Any = Counter()
        # Of all the turns together.
        self._joules = self._turns_sec = self._turns_cpu_sec = 0.0
        self._passes_are_fused = False
        self._pairs = 0

    def run(self, seconds: float) -> Step:
        probe = self._probe
        self._warm_up(EARLY if probe.work_changes else LATE)
        with spans.timed(probe, Stopwatch(self._job.device)):  # The timing needs a warm-up too.
            probe.train_for(TURN_SEC[self._job.device.type])
        count = 1
        if probe.work_changes:
            count = min(max(int(seconds / probe.step_sec / STEPS_A_MOMENT), 2), MAX_LAPS)
        for moment in probe.moments(count):
            if probe.work_changes:
                self._warm_up(moment)
            self._time_stages((1 - LAYERS_SHARE) * seconds / count, 1 / count)
            self._time_layers(LAYERS_SHARE * seconds / count, 1 / count)
        is_estimated = judging.is_estimated(self._job)
        joules = self._joules_by_cpu_time() if is_estimated else self._joules_by_power()
        whole = joules.pop(WHOLE)
        stages = self._stages(joules, whole)
        passes = {stage.name: stage for stage in stages[1:3]}
        layers = self._layers(passes, whole, is_estimated)
        seconds = self._seconds[WHOLE]
        return Step(probe.step_images, whole, seconds, stages, layers, self._passes_are_fused)

    def _warm_up(self, moment: float) -> None:
        probe = self._probe
        probe.move_to(moment)
        probe.train(1)
        if probe.meets_new_work():
            probe.train(WARM_UP_STEPS[self._job.device.type] - 1)

    def _time_stages(self, seconds: float, weight: float) -> None:
        probe, meter, stopwatch = self._probe, self._job.meter, Stopwatch(self._job.device)
        turn = max(1, round(min(TURN_SEC[self._job.device.type], seconds / 4) / probe.step_sec))
        steps, whole_sec, whole_cpu_sec, ratios = 0, 0.0, 0.0, list[float]()
        before, began, cpu_began = meter.read(), probe.now(), process_time()
        while not ratios or _goes_on((probe.now() - began) / seconds, ratios, weight):
            # The Thue-Morse order cancels a steady drift, and favours neither kind of turn with
            # work that comes every few steps.
            first, taken = self._pairs.bit_count() % 2 == 1, {}
            for is_timed in (first, not first):
                with spans.timed(probe, stopwatch) if is_timed else nullcontext():
                    turn_began = process_time()
                    taken[is_timed] = _Turn(probe.train(turn), process_time() - turn_began)
                stopwatch.add_up()
            timed, whole = taken[True], taken[False]
            whole_sec, whole_cpu_sec = whole_sec + whole.seconds, whole_cpu_sec + whole.cpu_seconds
            by_cpu_time = judging.is_estimated(self._job) and whole.cpu_seconds > 0
            ratios.append(
                timed.cpu_seconds / whole.cpu_seconds
                if by_cpu_time
                else timed.seconds / whole.seconds
            )
            steps, self._pairs = steps + turn, self._pairs + 1
        cpu_sec, usage = process_time() - cpu_began, meter.read().since(before)
        self._joules += judging.joules(self._job, usage)
        self._turns_sec += usage.time_sec
        self._turns_cpu_sec += usage.cpu_time_sec
        if self._job.workers():  # What other processes did in both kinds of turn is theirs.
            workers_cpu_sec = max(usage.cpu_time_sec - cpu_sec, 0) / 2
            stopwatch.cpu_seconds[LOADING] += workers_cpu_sec
            whole_cpu_sec += workers_cpu_sec
        stopwatch.seconds[WHOLE], stopwatch.cpu_seconds[WHOLE] = whole_sec, whole_cpu_sec
        _add(self._seconds, stopwatch.seconds, weight / steps)
        _add(self._cpu_seconds, stopwatch.cpu_seconds, weight / steps)
        self._passes_are_fused |= stopwatch.entered[FORWARD_PASS] < stopwatch.entered[BOTH_PASSES]
        probe.step_sec = whole_sec / steps

    def _time_layers(self, seconds: float, weight: float) -> None:
        probe, training, stopwatch = self._probe, self._probe.training, Stopwatch(self._job.device)
        if training.forward is not training.model or self._passes_are_fused:
            with eager(training):
                probe.train(1)
        steps, spent = 0, 0.0
        with LayerTimer(training, stopwatch).attached():
            while not steps or spent < seconds - probe.step_sec / 2:
                steps, spent = steps + 1, spent + probe.train(1)
                stopwatch.add_up()
        _add(self._layer_seconds, stopwatch.seconds, weight / steps)
        _add(self._layer_cpu_seconds, stopwatch.cpu_seconds, weight / steps)

    def _joules_by_cpu_time(self) -> dict[Any, float]:
        watts = self._joules / self._turns_cpu_sec
        return {span: watts * seconds for span, seconds in self._cpu_seconds.items()}

    def _joules_by_power(self) -> dict[Any, float]:
        seconds, mean_watts = self._seconds, self._joules / self._turns_sec
        for optimizer in self._probe.training.optimizers:
            for group in optimizer.param_groups:
                group["initial_lr"] = 0.0  # Or repeated updates would drive the weights to NaN.
        joules = {}
        for span, spent in seconds.items():
            is_large = span != WHOLE and spent >= MIN_REPEATED_SHARE * seconds[WHOLE]
            joules[span] = spent * ((self._watts(span) if is_large else None) or mean_watts)
        # A backward pass cannot be repeated without its forward pass, so the power is of both.
        both = joules[BOTH_PASSES] * (1 + seconds[FORWARD_PASS] / seconds[BOTH_PASSES])
        joules[BOTH_PASSES] = max(both - joules.get(FORWARD_PASS, 0), 0)
        return joules

    def _watts(self, span: Span) -> float | None:
        """While a step stays in this span, by calling it again and again."""
        probe, meter, found = self._probe, self._job.meter, list[float]()

        def repeat(function: Callable, *arguments: Any, **options: Any) -> Any:
            if not found:
                before, began = meter.read(), meter.clock.now()
                while meter.clock.now() - began < REPEAT_SEC:
                    function(*arguments, **options)
                usage = meter.read().since(before)
                found.append(judging.joules(self._job, usage) / usage.time_sec)
            return function(*arguments, **options)

        if span == LOADING:
            repeat(lambda: sum(1 for _ in probe.batches(len(self._job.dataset.train))))
        elif span not in spans.BOOKKEEPING and span.call != "forward_context":
            # A user's hook need not bear being called twice in a step.
            with suppress(Exception), ExitStack() as stack:
                for owner in (owner for each, owner in spans.owners(probe) if each == span):
                    repeating = partial(repeat, getattr(owner, span.call))
                    stack.enter_context(replaced(owner, span.call, repeating))
                probe.train(1)
        return found[0] if found else None

    def _stages(self, joules: dict[Span, float], whole: float) -> list[Stage]:
        names = dict.fromkeys([DATA, FORWARD, BACKWARD, OPTIMIZER, *self._job.techniques])
        stages = []
        for name in names:
            its = [span for span in joules if span.stage == name]
            energy, seconds = sum(joules[s] for s in its), sum(self._seconds[s] for s in its)
            stages.append(Stage(name, float(energy), energy / whole, float(seconds)))
        if self._passes_are_fused:
            share = _in_pass(self._layer_seconds, FORWARD) / sum(self._layer_seconds.values())
            forward, backward = stages[1:3]
            for figure in ("energy_j", "share", "time_sec"):
                both = getattr(forward, figure) + getattr(backward, figure)
                setattr(forward, figure, both * share)
                setattr(backward, figure, both * (1 - share))
        return stages

    def _layers(self, passes: dict[str, Stage], whole: float, is_estimated: bool) -> list[Layer]:
        # A layer that only waits costs nothing where energy follows CPU time.
        busy = self._layer_cpu_seconds if is_estimated else self._layer_seconds
        watts = {name: passes[name].energy_j / (_in_pass(busy, name) or 1) for name in passes}
        pace = {n: passes[n].time_sec / (_in_pass(self._layer_seconds, n) or 1) for n in passes}
        layers = []
        for name, module in self._probe.training.model.named_modules():
            forward, backward = (watts[each] * busy[name, each] for each in passes)
            if seconds := sum(pace[each] * self._layer_seconds[name, each] for each in passes):
                energy, kind = forward + backward, type(module).__name__
                figures = energy, energy / whole, seconds, forward, backward
                layers.append(Layer(name or "(model)", kind, *figures))
        return sorted(layers, key=lambda layer: -layer.energy_j)


def _goes_on(time_used: float, ratios: list[float], weight: float) -> bool:
    """Past its time, it goes by the ratios' spread and never by their mean, which is the check."""
    time_used *= 1 + 0.5 / len(ratios)
    is_noisy = len(ratios) < 3 or weight * variance(ratios) / len(ratios) > STANDARD_ERROR**2
    return time_used < (MAX_OVERTIME if is_noisy else 1)


def _add(totals: Any, values: Any, factor: float) -> None:
    for label, value in values.items():
        totals[label] += value * factor


def _in_pass(by_layer: dict[tuple[str, str], float], name: str) -> float:
    return sum(seconds for (_, its_pass), seconds in by_layer.items() if its_pass == name)
