"""Each of these fails when CodeCarbon moves what the adapter relies on."""

import logging

from e2am.energy import codecarbon_adapter


def test_the_cpu_has_a_name_and_a_counter_or_a_plausible_guess():
    assert codecarbon_adapter.cpu_name()
    meter = codecarbon_adapter.detect_cpu()
    assert meter.counter_name or (meter.follows_load and 0.1 < meter.watts_per_core() < 500)


def test_ram_has_a_plausible_guess():
    assert 1 < codecarbon_adapter.ram_watts() < 500


def test_codecarbon_stays_quiet_after_the_users_logging_set_up(monkeypatch):
    monkeypatch.setattr(logging.getLogger("codecarbon"), "disabled", False)
    codecarbon_adapter.detect_cpu()
    assert logging.getLogger("codecarbon").disabled
