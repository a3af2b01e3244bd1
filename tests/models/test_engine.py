"""Stock timm is the oracle: logits and every gradient must match it."""

import copy

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from e2am.models import engine, stats
from e2am.models.engine import products
from tests.support.engine import assert_match, pair, results

NARROW = {"dims": (8, 16, 24, 32), "depths": (1, 1, 2, 1)}


@pytest.mark.parametrize("onednn", [False, True])
def test_the_real_model(monkeypatch, onednn):
    if onednn and not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(products, "_onednn_beats_mkl", lambda: onednn)
    stock, fast = pair("convnextv2_tiny")
    assert list(fast.state_dict()) == list(stock.state_dict())
    assert_match(stock, fast, torch.randn(4, 3, 32, 32), 1e-4)


@pytest.mark.parametrize("size", [(32, 32), (48, 48), (64, 64), (37, 70), (128, 128)])
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("convnextv2_tiny", {}),
        ("convnextv2_atto", {"drop_path_rate": 0.3}),
        ("convnext_tiny", {"conv_bias": False, "kernel_sizes": (3, 5, 7, 9)}),
        ("convnext_atto_ols", {}),
        ("convnext_zepto_rms", {}),
        ("convnextv2_tiny", {"output_stride": 8}),
    ],
)
def test_the_family_in_float64(name, args, size):
    stock, fast = pair(name, torch.float64, **NARROW, **args)
    images = torch.randn(2, 3, *size, dtype=torch.float64)
    assert_match(stock, fast, images, 1e-9)


@given(
    height=st.integers(1, 17),
    width=st.integers(1, 17),
    kernel=st.sampled_from([1, 3, 5, 7]),
    batch=st.integers(1, 3),
)
def test_any_depthwise_shape(height, width, kernel, batch):
    torch.manual_seed(0)
    stock = nn.Conv2d(4, 4, kernel, padding=kernel // 2, groups=4)
    images = torch.randn(batch, 4, height, width)
    fast = engine.accelerate(copy.deepcopy(stock))
    assert type(fast) is not nn.Conv2d
    torch.testing.assert_close(fast(images), stock(images))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_is_as_close_to_float32_as_stock_is(dtype):
    stock, fast = pair("convnextv2_tiny", **NARROW)
    images = torch.randn(8, 3, 32, 32)
    exact = results(copy.deepcopy(stock), images)

    def error(model):
        model.forward = torch.autocast("cpu", dtype)(model.forward)
        found = results(model, images)
        return sum((found[k] - v).norm() / v.norm() for k, v in exact.items()) / len(exact)

    assert error(fast) < 2 * error(stock)


def test_grn_survives_large_float16_activations():
    stock, fast = pair("convnextv2_tiny", **NARROW)
    x = 1000 * torch.rand(2, 4, 4, 32).half()
    grns = [model.stages[0].blocks[0].mlp.grn for model in (stock, fast)]
    torch.testing.assert_close(grns[1](x), grns[0](x.float()), rtol=1e-4, atol=1e-3)


def test_auto_follows_a_fixed_rule():
    convnext, resnet = timm.create_model("test_convnext"), timm.create_model("test_resnet")
    assert engine.choose("auto", convnext, "cpu", 32) == "fast"
    assert engine.choose("fast", convnext, "cuda", 224) == "fast"
    for case in [
        ("stock", convnext, "cpu", 32),
        ("auto", convnext, "cuda", 32),
        ("auto", convnext, "cpu", 224),
        ("fast", resnet, "cpu", 32),
    ]:
        assert engine.choose(*case) == "stock"


def test_the_published_counts():
    model = timm.create_model("convnextv2_tiny", num_classes=10)
    assert stats.count_macs(model, 32, 10) == 90_921_216
    sizes = stats.sizes(model)
    assert (sizes["num_parameters"], sizes["model_size_mb"]) == (27_874_186, 106.331581)


def test_attention_is_counted():
    model = timm.create_model("test_vit", num_classes=10, img_size=32)
    tokens, width, depth = 5, 64, 6
    block = tokens * width * width * (4 + 2 * 3) + 2 * tokens * tokens * width
    assert stats.count_macs(model, 32, 10) == 4 * 768 * width + depth * block + width * 10
