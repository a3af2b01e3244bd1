"""Each of these fails when CodeCarbon moves what the adapter relies on."""

import logging

import pytest

from e2am.energy import codecarbon_adapter


def test_the_cpu_has_a_name_and_a_counter_or_a_plausible_guess():
    assert codecarbon_adapter.cpu_name()
    meter = codecarbon_adapter.detect_cpu()
    assert meter.counter_name or meter.follows_load


@pytest.mark.parametrize(("name", "watts"), [("Apple M1", 10), ("No such chip", None)])
def test_the_table_of_processors_is_read_without_a_guess(monkeypatch, name, watts):
    monkeypatch.setattr(codecarbon_adapter, "cpu_name", lambda: name)
    assert codecarbon_adapter.tdp_watts() == watts


def test_ram_power_follows_the_size_that_is_given():
    assert 1 < codecarbon_adapter.ram_watts(16) < codecarbon_adapter.ram_watts(512) < 500


def test_codecarbon_stays_quiet_after_the_users_logging_set_up(monkeypatch):
    monkeypatch.setattr(logging.getLogger("codecarbon"), "disabled", False)
    codecarbon_adapter.detect_cpu()
    assert logging.getLogger("codecarbon").disabled
