"""Which cards count, where the driver does not name the run's processes."""

import json
import os

import pytest

from e2am.energy.gpu_use import CardActivity, likely_used
from e2am.energy.readers import Card, Reader, gpu
from e2am.results.command_gpus import count_for_all
from e2am.results.store import Store
from tests.support import drifting
from tests.support.processes import e2am

HOSTS_PID, STRANGER = 2**22 + 1, os.getppid()
# Each sample has the listed processes, the memory in MiB, the busy share and the watts.
AT_REST = (), 500, 0.02, 20
CARDS = {
    "idle": [AT_REST] * 3,
    "desktop": [AT_REST, ((), 520, 0.3, 30), AT_REST],
    "cooling": [((), 500, 0.9, 200), ((), 500, 0.4, 90), AT_REST],
    "container": [AT_REST, ([HOSTS_PID], 500, 0.02, 20), AT_REST],
    "wsl": [AT_REST, ((), 900, 0.02, 20), AT_REST],
    "only power": [((), None, None, 20), ((), None, None, 200)],
    "open before": [([HOSTS_PID], 900, 0, 20), *[([HOSTS_PID], 900, 0.5, 30)] * 2],
    "always busy": [([HOSTS_PID], 900, 0.9, 200)] * 3,
    "mute": [((), None, None, None)] * 3,
    "colleague": [([STRANGER], 900 + 99 * n, n % 2 or 0.9, 99 * n + 99) for n in range(5)],
    "daemon": [AT_REST, *[([STRANGER], 900, 0.9, 200)] * 2],
}


def activity(kind):
    reader = type("Fake", (Reader,), {})()
    card = CardActivity(reader)
    for pids, reader.memory_mb, reader.busy_share, watts in CARDS[kind]:
        reader.pids = set(pids)
        card.note({os.getpid()}, watts)
    return card


@pytest.mark.parametrize("kind", CARDS)
def test_a_single_card_counts_unless_it_plainly_did_nothing_for_the_run(kind):
    is_spared = kind in ("idle", "desktop", "cooling", "colleague")
    assert likely_used({kind: activity(kind)}, {kind}) == ([] if is_spared else [kind])


@pytest.mark.parametrize(
    ("visible", "hidden", "used"),
    [
        (["idle", "colleague", "cooling"], [], []),
        (["idle", "colleague", "wsl"], [], ["wsl"]),
        (["container", "wsl"], [], None),
        (["container", "always busy"], [], None),
        (["idle", "always busy"], [], None),
        (["idle", "daemon"], [], None),
        (["container"], ["wsl", "always busy"], ["container"]),
        (["idle"], ["always busy", "daemon"], []),
        (["idle"], ["wsl"], None),
        ([], ["wsl"], []),
    ],
)
def test_of_several_cards_none_is_guessed(visible, hidden, used):
    assert likely_used({kind: activity(kind) for kind in visible + hidden}, set(visible)) == used


@pytest.mark.parametrize(
    ("setting", "names"),
    [("1", "b"), ("GPU-c", "c"), ("2, 0", "ac"), ("", ""), ("-1", ""), ("MIG-x", "abc")],
)
def test_the_visible_cards(monkeypatch, setting, names):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    cards = [Card(f"GPU-{name}{name}", "T4") for name in "abc"]
    assert gpu.visible(cards) == {f"GPU-{name}{name}" for name in names}


@pytest.mark.parametrize(("runs_on_the_card", "changed"), [(1, 0), (3, 3)])
def test_work_on_a_card_in_one_run_of_three_is_not_billed_to_all(runs_on_the_card, changed):
    def record(name, counted):
        card = {"counter": "c", "name": "T4", "method": "nvml_counter", "energy_j": 9}
        energy = {"source": "cpu:estimated", "gpus": [card | {"counted": counted}]}
        return drifting.run(name, 0, 1, 0, energy=energy).record

    records = [record("a", n < runs_on_the_card) for n in range(3)]
    assert len(count_for_all(records + [record("b", False) for _ in range(3)])) == changed


ON_CPU = "sleep 0.5"
IN_CONTAINER = f"echo {HOSTS_PID} > gpu-0.pid; sleep 1.2; rm gpu-0.pid"
UNDER_WSL = "touch gpu-1.busy; sleep 1.2; rm gpu-1.busy"
ON_BOTH = "touch gpu-0.busy gpu-1.busy; sleep 1.2; rm gpu-?.busy"


def compare(environment, cards, *arguments):
    arguments = [*arguments, "--seeds=1", "--no-turns", "--json", "--energy=pue=2"]
    result = e2am("compare", *arguments, env=environment | {"FAKE_CARDS": str(cards)})
    assert result.returncode == 0, result.stderr
    return Store("results").records(), json.loads(result.stdout)["sets"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cards", "arguments", "watts"),
    [(1, [IN_CONTAINER], 300), (2, [UNDER_WSL], 100), (2, [ON_BOTH, "--gpu=0", "--gpu=1"], 400)],
    ids=["container", "wsl", "named"],
)
def test_a_card_that_one_command_uses_counts_for_all(fake_nvml, cards, arguments, watts):
    (first, second), sets = compare(fake_nvml, cards, ON_CPU, *arguments)
    assert not list(Store("results").root.glob("results.before-*"))
    assert first.hardware == second.hardware and first.energy.source == second.energy.source
    assert first.energy.methods["gpu"] == "nvml_counter" and len(sets) == 1
    for totals in (first.totals, second.totals):
        assert totals.gpu_energy_j == pytest.approx(watts * totals.total_time_sec, abs=0.25 * watts)
        parts = totals.gpu_energy_j + totals.cpu_energy_j + totals.ram_energy_j
        assert totals.total_energy_j == pytest.approx(2 * parts)
        assert totals.total_co2_kg == pytest.approx(2 * parts / 3.6e6 * 0.475)


@pytest.mark.slow
def test_cards_that_cannot_be_told_leave_no_total_and_idle_ones_do_not_count(fake_nvml):
    records, _ = compare(fake_nvml, 2, ON_CPU, ON_BOTH)
    on_cpu, on_cards = sorted(records, key=lambda record: record.position)
    assert "gpu" not in on_cpu.energy.methods and "gpu" not in on_cpu.hardware
    assert on_cpu.totals.total_energy_j > 0 and on_cards.totals.total_energy_j is None
    assert on_cards.energy.methods["gpu"] == "unavailable"
    assert any("--gpu" in text for text in on_cards.energy.warnings)
