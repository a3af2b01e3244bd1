import copy

import timm
import torch
import torch.nn.functional as F

from e2am.models import engine


def pair(name, dtype=torch.float32, **args):
    torch.manual_seed(0)
    stock = timm.create_model(name, num_classes=10, **args).to(dtype)
    with torch.no_grad():
        for key, parameter in stock.named_parameters():
            if "grn" in key or key.endswith(("gamma", "bias")):
                parameter.normal_(std=0.3)
        for key, parameter in stock.named_parameters():
            if "fc1" in key:
                parameter[:3] = 0  # These channels reach GRN as all zeros.
    return stock, engine.accelerate(copy.deepcopy(stock))


def results(model, images):
    images = images.clone().requires_grad_()
    torch.manual_seed(1)
    logits = model(images)
    F.cross_entropy(logits.float(), torch.arange(len(images), device=images.device)).backward()
    return {"logits": logits, "input": images.grad} | {
        key: parameter.grad for key, parameter in model.named_parameters()
    }


def assert_match(stock, fast, images, tolerance):
    expected, found = results(stock, images), results(fast, images)
    assert expected.keys() == found.keys()
    for key, value in expected.items():
        assert (found[key] - value).abs().max() <= tolerance * value.abs().max(), key
