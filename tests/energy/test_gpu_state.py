"""A card's state, through the real NVML bindings and a fake library."""

import json

import pytest

from e2am.energy.gpu_state import GpuState, across_cards, across_resumes
from tests.support.processes import python

CASES = """
import json, os, threading, time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
import e2am
from e2am.common.shared_dict import SharedDict
from e2am.energy import EnergySettings, JointMeter, Meter, clock, gpu_state, meter as metering
from e2am.energy.readers import nvml

metering.INTERVAL_SEC, metering.HOST_INTERVAL_SEC, gpu_state.SETTLING_SEC = 0.01, 0.02, 0.2
GPU = EnergySettings(scope="gpu")
HOT, COOL, OLD, SLOW = 0, 1, 2, 6

def put(path, text):
    Path("new").write_text(text)
    os.replace("new", path)

def card(number, *state):
    put(f"gpu-{number}.state", " ".join(map(str, state)))

def sampled(*meters, more=5):
    for meter in meters:
        logs = meter._gpu_monitor.logs.values()
        enough = [log.state().samples + more for log in logs]
        while any(log.state().samples < count for log, count in zip(logs, enough)):
            time.sleep(0.01)

found = {}
card(HOT, 0, 30, 210, 1, 20), card(COOL, 0, 40, 210, 1, 10), card(OLD, -1, -1, -1, -1)
with Meter(GPU, ["GPU-hot", "GPU-cool"]) as both, ExitStack() as stack:
    card(HOT, 90, 80, 1200, 0x20), card(COOL, 30, 50, 1800, 0x2 | 0x10 | 0x100)
    cases = {name: stack.enter_context(Meter(GPU, [f"GPU-{name}"])) for name in ("cool", "old")}
    sampled(both, *cases.values())
found |= {name: vars(meter.gpu_state) for name, meter in (cases | {"both": both}).items()}
found["no card"] = Meter(GPU, []).gpu_state

reader = nvml.NvidiaGpu("GPU-slow")
for bits in (0x1, 0x4, 0x8, 0x20, 0x48, 0x88):
    card(SLOW, 50, 50, 1000, bits)
    found[hex(bits)] = reader.sample_state()._asdict()
reader.joules = None
card(SLOW, 80, 50, 1000, 0, 70)
found["working"] = gpu_state.idle_watts([reader])
card(SLOW, 0, 50, 1000, 0, 70)
sleep, time.sleep = time.sleep, lambda _: card(SLOW, 0, 50, 1000, 0, 50)
found["still falling"], time.sleep = gpu_state.idle_watts([reader]), sleep

# Another run's turn leaves the card's utilisation high for a moment.
def turn(away_sec):
    away = {clock.SECONDS: away_sec, clock.MACHINE_CPU_SEC: 0}
    SharedDict(Path("account")).write({"away": away, "group_size": 2} if away_sec >= 0 else {})
os.environ[clock.ACCOUNT_VARIABLE] = "account"
card(OLD, 20, 60, 1500, 0), turn(0)
gpu_state.SETTLING_SEC = 0.6
with Meter(GPU, ["GPU-old"]) as in_turns:
    sampled(in_turns)
    turn(-1), card(OLD, 100, 90, 900, 0x20), time.sleep(0.1)
    turn(0.1), time.sleep(0.1), card(OLD, 20, 60, 1500, 0)
    sampled(in_turns)
found["in turns"], gpu_state.SETTLING_SEC = vars(in_turns.gpu_state), 0.2
del os.environ[clock.ACCOUNT_VARIABLE]

# Three ranks, of which two share a card.
barrier, slots = threading.Barrier(3), [None] * 3
def rank(number):
    def gather(value):
        slots[number] = value
        barrier.wait()
        values = list(slots)
        barrier.wait()
        return values
    gpus = ["GPU-cool" if number else "GPU-hot"]
    with JointMeter(GPU, gpus, lambda: None, number, gather) as joint:
        sampled(joint)
        joint.read()
    return vars(joint.gpu_state)
found["ranks"] = list(ThreadPoolExecutor(3).map(rank, range(3)))

card(HOT, 0, 30, 210, 1, 20), card(COOL, 0, 40, 210, 1, 10)
with e2am.Meter(scope="gpu") as public:
    card(COOL, 30, 50, 1800, 0x4), put("gpu-1.pid", str(os.getpid()))
    sampled(public)
found["row"] = public.save("v", model="m", dataset="d", seed=0)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def found(fake_nvml, tmp_path_factory):
    environment = fake_nvml | {"FAKE_CARDS": "2"}
    result = python("-c", CASES, env=environment, cwd=tmp_path_factory.mktemp("cards"))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def has(state, **figures):
    return {name: state[name] for name in figures} == pytest.approx(figures)


def test_a_card_gives_its_figures_and_chosen_clocks_are_no_throttling(found):
    assert has(found["cool"], utilization=0.3, temperature_c=50, clock_mhz=1800)
    assert has(found["cool"], throttled_share=0, power_limit_watts=400)


def test_what_a_card_does_not_support_is_empty(found):
    known = {name for name, value in found["old"].items() if value is not None}
    assert known == {"samples", "power_limit_watts"} and found["no card"] is None


@pytest.mark.parametrize(
    ("bits", "causes"),
    [
        *(("0x1", ""), ("0x4", "power_cap"), ("0x8", "hardware_slowdown"), ("0x20", "thermal")),
        *(("0x48", "thermal hardware_slowdown"), ("0x88", "hardware_slowdown")),
    ],
)
def test_each_cause_of_throttling_is_named_and_idling_is_none(found, bits, causes):
    sample = found[bits]
    named = [name for name in sample if name.endswith("_share") and sample[name]]
    assert named == [f"{cause}_share" for cause in (causes and f"throttled {causes}").split()]
    assert sample["clock_mhz"] == (1000 if causes else None)


def test_idle_power_is_of_resting_cards_before_the_window(found):
    assert has(found["both"], idle_watts=30, start_temperature_c=35)
    assert found["working"] == found["still falling"] == [None]
    assert found["cool"]["idle_watts"] is None


def test_cards_and_ranks_combine_alike_with_each_card_once(found):
    for state in (found["both"], *found["ranks"]):
        assert has(state, utilization=0.6, temperature_c=65, peak_temperature_c=80, clock_mhz=1500)
        assert has(state, throttled_share=1, thermal_share=1, power_cap_share=0)


def test_other_runs_turns_do_not_count(found):
    assert has(found["in turns"], utilization=0.2, peak_temperature_c=60, throttled_share=0)


def test_a_row_has_the_state_of_the_card_that_was_used(found):
    assert has(found["row"], gpu_utilization=0.3, gpu_temperature_c=50, gpu_clock_mhz=1800)
    assert has(found["row"], gpu_throttled_share=1, gpu_idle_watts=10)


def test_the_parts_of_a_resumed_run_weigh_by_their_length():
    first = GpuState(samples=30, utilization=0.2, start_temperature_c=30, peak_temperature_c=80)
    second = GpuState(
        samples=10,
        utilization=0.6,
        temperature_c=70,
        start_temperature_c=60,
        peak_temperature_c=75,
        idle_watts=9,
    )
    whole = vars(across_resumes([first, second, GpuState()]))
    assert has(whole, samples=40, utilization=0.3, temperature_c=70, idle_watts=9)
    assert has(whole, start_temperature_c=30, peak_temperature_c=80)
    assert whole["clock_mhz"] is None and across_cards([first, second]).idle_watts is None
