"""Checkpoints made on the spot, and the edge commands run in this process."""

import contextlib
import importlib
import io
import json

import pytest
import torch


def command(name, *arguments):
    """The exit status, and what it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = importlib.import_module(f"e2am.commands.{name}").main(list(map(str, arguments)))
    return status or 0, output.getvalue()


def answer(name, *arguments):
    return json.loads(command(name, *arguments, "--json")[1], parse_constant=pytest.fail)


def pixels(count=4, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, (count, 3, 32, 32), generator=generator)


def images(count=4, seed=0):
    return (pixels(count, seed) / 255 - 0.5) / 0.5


@torch.no_grad()
def lively(network):
    """With BatchNorm's real statistics and uneven gains, so that signals reach the last layer."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.uniform_(0.5, 2)
            module.bias.normal_(0.3, 0.3)
    network.train()(images(16, seed=1))
    return network.eval()


def quantized(network, widths, narrow=False, quantile=0.985):
    for layer, bits in zip(lively(network).layers().values(), widths, strict=False):
        layer.quantize(bits, bits if narrow else 8, quantile)
        layer.settle()
    return network


def save(state, path="model.pth.tar", **top):
    torch.save({"epoch": 3, "state_dict": state, "arch": "wrong", **top}, path)
    return path
