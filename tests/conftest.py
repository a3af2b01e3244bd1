import gc
import os
import shutil
import signal
import sys
from contextlib import suppress

import pytest
import torch

from tests.support import fakes

with suppress(ImportError):  # The GPU tests run without it, on machines that are offline.
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "quick",
        max_examples=25,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("quick")

# The tests run side by side, a core each.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# Under nohup, the tests would inherit deafness to the hang-ups that some of them send.
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
# No library may report to its makers, or look for a server.
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    HF_HUB_DISABLE_TELEMETRY="1",
)


def pytest_collection_modifyitems(items):
    # The longest go first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: item.path.parent.name != "launch")
    gc.freeze()  # Torch's and timm's objects would be walked again and again.


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Results, caches and keys land in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))


@pytest.fixture
def users_imports(monkeypatch):
    """The user's module `mine` is imported from the test's own folder, and then forgotten."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)


@pytest.fixture(scope="session")
def fake_nvml(tmp_path_factory):
    """The environment in which the real bindings load a fake libnvidia-ml."""
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("the fake NVML library needs Linux and gcc")
    return fakes.build(tmp_path_factory.mktemp("nvml"))
