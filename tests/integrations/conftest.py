import pytest

from tests.support import frameworks


@pytest.fixture
def hf_callback():
    pytest.importorskip("transformers")
    from e2am.integrations.transformers import EnergyCallback

    return EnergyCallback("mine", dataset="tokens", country="FRA")


@pytest.fixture
def lightning_callback():
    pytest.importorskip("lightning")
    from e2am.integrations.lightning import EnergyCallback

    return EnergyCallback("mine", dataset="tokens", country="FRA")


@pytest.fixture
def quick_batches(monkeypatch):
    monkeypatch.setattr(frameworks, "STEP_SEC", 0.002)
    monkeypatch.setattr(frameworks, "VALIDATION_SEC", 0)


@pytest.fixture(autouse=True)
def no_hidden_fault(caplog):
    """A callback logs its faults and does not raise them. Those that tests cause say `a fault`."""
    yield
    logged = [record.getMessage() for record in caplog.get_records("call")]
    assert [text for text in logged if "callback failed" in text and "a fault" not in text] == []
