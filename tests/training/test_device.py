import pytest
import torch

from e2am.common.errors import UserError
from e2am.energy.readers import nvml
from e2am.training import device
from e2am.training.distributed import Ranks
from tests.support.processes import python


@pytest.mark.parametrize(
    ("setting", "cause"), [("cuda:0", "under torchrun"), ("mps", "under"), ("cuda", "a GPU each")]
)
def test_a_device_that_ranks_cannot_share_is_refused(setting, cause):
    with pytest.raises(UserError, match=cause):
        device.choose(setting, Ranks(size=99, local_size=99))


@pytest.mark.parametrize(
    ("cuda", "visible", "cause"),
    [
        (None, None, "built without CUDA"),
        ("13.0", None, "driver 470.57 runs CUDA 11 at most"),
        ("11.8", "", "CUDA_VISIBLE_DEVICES is ''"),
        ("11.8", None, "did not start"),
    ],
)
def test_a_card_that_torch_cannot_use_is_named(monkeypatch, caplog, cuda, visible, cause):
    monkeypatch.setattr(nvml, "cards", lambda: [nvml.Card("GPU-0", "Tesla T4")])
    monkeypatch.setattr(nvml, "driver", lambda: nvml.Driver("470.57", 11))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert device.choose("cpu").type == "cpu" and not caplog.text
    assert device.choose("auto").type == "cpu"
    assert "cannot use the Tesla T4" in caplog.text and cause in caplog.text
    with pytest.raises(UserError, match=cause):
        device.choose("cuda")


def test_the_driver_is_read_through_the_real_bindings(fake_nvml):
    code = "from e2am.energy.readers import nvml; print(*nvml.cards()[0], *nvml.driver())"
    result = python("-c", code, env=fake_nvml | {"FAKE_CARDS": "1"})
    assert result.stdout == "GPU-hot Fake T4 470.57 11\n", result.stderr


KERNELS = """
import torch
from e2am import UserError
from e2am.training.kernels import Kernels
torch.cuda.get_device_capability = lambda _: (9, 0)
cuda, cudnn, matmul = torch.device("cuda"), torch.backends.cudnn, torch.backends.cuda.matmul
newer = hasattr(cudnn, "conv")
if newer:
    cudnn.conv.fp32_precision = "ieee"
cudnn.benchmark = True
for tf32 in (False, "convolutions", True):
    try:
        assert Kernels(tf32).in_effect(cuda)["tf32"] == tf32
    except UserError as error:  # An older torch cannot switch it off.
        assert matmul.allow_tf32 and "Unset it" in str(error)
        continue
    with Kernels(tf32).chosen(cuda):
        assert (matmul.allow_tf32, cudnn.allow_tf32) == (tf32 is True, bool(tf32))
        assert cudnn.deterministic and not cudnn.benchmark
assert matmul.allow_tf32 and cudnn.benchmark and not cudnn.deterministic
assert not newer or cudnn.conv.fp32_precision == "ieee"
"""


def test_tf32_follows_the_setting_whatever_the_user_had_set():
    result = python("-c", KERNELS, env={"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"})
    assert result.returncode == 0, result.stderr


def test_an_apple_gpu_on_which_nothing_fits_is_passed_over(monkeypatch):
    def refuse(*_, **options):
        raise RuntimeError("MPS backend out of memory")

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", refuse)
    assert device.resolve("auto").type == "cpu"
    with pytest.raises(UserError, match="no Apple GPU that it can use"):
        device.resolve("mps")
