import time

import pytest

from e2am.energy import clock, cpu_share


@pytest.fixture
def node(monkeypatch):
    """A machine that is all this process's, but for the cores that `node(CORES)` keeps busy."""

    def set_other_load(cores):
        def counters():
            now = time.perf_counter()
            return {clock.MACHINE_CPU_SEC: time.process_time() + cores * now, clock.SECONDS: now}

        monkeypatch.setattr(clock, "machine_counters", counters)

    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    monkeypatch.setattr(cpu_share.limits, "usable_cores", lambda: cpu_share.psutil.cpu_count())
    set_other_load(0)
    return set_other_load
