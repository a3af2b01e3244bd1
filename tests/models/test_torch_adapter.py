"""Each of these fails when torch moves or rewords what the adapter relies on."""

import io
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.distributed import ProcessGroupGloo
from torch.utils.data import DataLoader

from e2am.models import torch_adapter


def test_every_kind_of_batch_norm_is_found():
    norms = [nn.BatchNorm1d(1), nn.BatchNorm2d(1), nn.SyncBatchNorm(1)]
    assert torch_adapter.batch_norms(nn.Sequential(nn.LayerNorm(1), *norms)) == norms


def test_compiled_graphs_are_counted():
    before = torch_adapter.compiled_graphs()
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    assert torch_adapter.compiled_graphs() == before + 1


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_onednn():
    assert torch_adapter.onednn_has_linear() and torch_adapter.cpu_has_bfloat16() in (0, 1)
    x, weight, bias = torch.randn(3, 4), torch.randn(5, 4), torch.randn(5)
    torch.testing.assert_close(torch_adapter.onednn_linear(x, weight, bias), x @ weight.T + bias)


@pytest.mark.parametrize(
    ("limit", "fast"),
    [("AVX512_CORE", False), ("avx512_core_vnni", False), ("AVX512_CORE_BF16", True), ("", True)],
)
def test_bfloat16_is_not_fast_where_onednn_is_limited_to_emulating_it(monkeypatch, limit, fast):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True}, raising=False)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True, raising=False)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    assert torch_adapter.cpu_has_bfloat16() == fast


def test_a_refused_allocation_is_recognised():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    assert torch_adapter.is_out_of_memory(raised.value)
    assert not torch_adapter.is_out_of_memory(RuntimeError("shapes cannot be multiplied"))


def test_a_dead_loader_is_recognised():
    with pytest.raises(RuntimeError) as raised:
        list(DataLoader([1], batch_size=None, num_workers=1, collate_fn=os._exit))
    assert torch_adapter.is_loader_failure(raised.value)


def test_what_a_safe_load_refused_is_told_apart():
    def refusal(content, **options):
        torch.save(content, buffer := io.BytesIO(), **options)
        with pytest.raises(pickle.UnpicklingError) as raised:
            torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
        return raised.value

    assert torch_adapter.refused_global(refusal(nn.ReLU())) == "torch.nn.modules.activation.ReLU"
    with pytest.warns(UserWarning, match="protocol"):
        assert torch_adapter.refused_protocol(refusal(torch.ones(1), pickle_protocol=4))


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")
def test_a_lost_peer_is_recognised(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()
    with ThreadPoolExecutor() as threads:
        groups = list(threads.map(lambda rank: ProcessGroupGloo(store, rank, 2), (0, 1)))
    groups.pop()
    with pytest.raises(RuntimeError) as raised:
        groups[0].allreduce(torch.ones(1)).wait()
    assert torch_adapter.is_lost_peer(raised.value)
