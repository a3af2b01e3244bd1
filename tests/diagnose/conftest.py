"""A pretend clock and meter, on which only planted costs take any time."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from e2am.data import Dataset
from e2am.diagnose import stages, stopwatch
from e2am.diagnose.probe import Probe
from e2am.energy import Usage
from e2am.runs.job import JobBuilder
from tests.support import planted
from tests.support.runs import config

# For each batch.
SCORING_SEC = 0.25


class PretendMeter(nullcontext):
    """Its CPU draws `watts`, by the size of the cost that is being spent, or else 4 W."""

    def __init__(self, real):
        super().__init__()
        self._real, self.watts, self.seconds, self.joules = real, {}, 0.0, 0.0
        self.clock = SimpleNamespace(now=lambda: self.seconds)

    def __enter__(self):
        self.seconds = self.joules = 0.0

    def __getattr__(self, name):
        return getattr(self._real, name)

    @property
    def methods(self):
        return [("cpu", "rapl" if self.watts else "estimated"), ("ram", "estimated")]

    def spend(self, seconds):
        self.seconds += seconds
        self.joules += seconds * self.watts.get(seconds, 4)

    def read(self):
        seconds, ram_joules = self.seconds, 10 * self.seconds
        return Usage(seconds, seconds, 0, self.joules + ram_joules, 0, self.joules, ram_joules)


@pytest.fixture
def pretend_probe(monkeypatch):
    """Makes a probe from overrides. Its job's meter is the pretend one."""

    def make(*overrides):
        monkeypatch.setattr(Dataset, "__getitem__", Dataset.__getitem__)  # A model may plant there.
        job = JobBuilder().build(config("model.name=null", *overrides))
        job.meter = meter = PretendMeter(job.meter)
        monkeypatch.setattr(planted, "spend", meter.spend)
        for module, name in (
            (stopwatch, "perf_counter"),
            (stopwatch, "process_time"),
            (stages, "process_time"),
        ):
            monkeypatch.setattr(module, name, meter.clock.now)
        # A loop that waits for this clock would never end unless scoring moved it.
        hook = lambda layer, *_: None if layer.training else meter.spend(SCORING_SEC)  # noqa: E731
        job.model.head.register_forward_hook(hook)
        return Probe(job)

    return make
