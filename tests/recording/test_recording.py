import pytest

from e2am.energy import EnergySettings, Meter, gpu_state
from e2am.recording.recording import Recording
from e2am.results.store import Store
from tests.support import simulated


def test_a_resumed_run_keeps_the_cards_earlier_state_however_often_it_saves(monkeypatch):
    earlier = {"samples": 30, "utilization": 0.2, "start_temperature_c": 30, "from_later": 1}
    monkeypatch.setattr(
        Meter, "gpu_state", gpu_state.GpuState(samples=10, utilization=0.6, start_temperature_c=60)
    )
    recording = Recording(simulated.run("a", 0).record, Store("results"))
    recording.carry_on(simulated.run("a", 0, gpu_state=earlier).record)
    for _ in range(2):
        recording.set_meter(Meter(EnergySettings(scope="host")))
    state = recording.record.gpu_state
    assert (state.samples, state.start_temperature_c) == (40, 30)
    assert state.utilization == pytest.approx(0.3)
