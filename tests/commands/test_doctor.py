import getpass
import json
import socket

import pytest

from e2am.commands import doctor as command
from e2am.diagnose import doctor


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(doctor, "IDLE_SEC", 0.5)
    monkeypatch.setattr(doctor, "RUN_SEC", 0.2)


def test_work_shows_in_the_power_and_nothing_names_the_machine(capsys):
    command.main(["--json", "--device", "cpu"])
    text = capsys.readouterr().out
    diagnosis = json.loads(text)
    cpu = diagnosis["sources"][0]
    assert cpu["component"] == "cpu" and cpu["why"] and cpu["busy_watts"] > cpu["idle_watts"]
    assert diagnosis["noise"]["time"] > 0 and diagnosis["versions"]["torch"]
    assert f'"{socket.gethostname()}"' not in text and f"/{getpass.getuser()}" not in text


def test_a_card_that_cannot_be_used_is_a_finding(monkeypatch, capsys):
    monkeypatch.setattr(doctor.devices, "unused_card", lambda: "torch cannot use the T4.")
    command.main(["--device", "cpu"])
    assert "warnings  torch cannot use the T4." in capsys.readouterr().out
