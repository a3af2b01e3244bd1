"""The MAX78000's arithmetic, against NumPy's integers and the vendor's own files."""

import copy
import itertools
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from e2am.commands import report
from e2am.edge import checkpoint, integer, per_channel, restore
from e2am.models.max78000 import arithmetic
from e2am.models.max78000.networks import Nas, NasLarge, SimpleNet
from e2am.results.store import Store
from tests.support.edge import answer, command, images, lively, pixels, quantized, save
from tests.support.runs import outside, rows, train

POOLED = {"conv5", "conv8", "conv10", "conv11", "conv13"}

POOLED |= {"conv2_1", "conv3_1", "conv4_1", "conv5_1"}


def on_the_chip(state, convention, pictures):
    """Integer inference in int64, which shares no code with e2am's."""
    x = np.clip(np.rint((pictures.numpy() / 255 - 0.5) * 256), -128, 127).astype(np.int64)
    for name in dict.fromkeys(key.partition(".")[0] for key in state):
        w, b = (state[f"{name}.op.{part}"].long().numpy() for part in ("weight", "bias"))
        k, s = (int(state[f"{name}.{field}"]) for field in ("weight_bits", "output_shift"))
        b = b << (8 - k) if convention == "adi" else b
        if name == "fc":
            return x.reshape(len(x), -1) @ w.T + b
        if name in POOLED:
            x = x.reshape(*x.shape[:2], x.shape[2] // 2, 2, -1, 2).max((3, 5))
        edge = [(w.shape[2] // 2,) * 2] * 2
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(x, [(0, 0), (0, 0), *edge]), w.shape[2:], (2, 3)
        )
        sums = np.tensordot(windows, w, ((1, 4, 5), (1, 2, 3))).transpose(0, 3, 1, 2)
        sums += b[:, None, None]
        x = np.clip((sums * 2 ** (s - k + 25) + 2**23) >> 24, 0, 127)
    return sums.reshape(len(sums), -1)


@pytest.mark.parametrize("convention", ["accumulator", "adi"])
@pytest.mark.parametrize(
    ("kind", "bits"), [*((SimpleNet, bits) for bits in (1, 2, 4, 8, "mixed")), (Nas, "mixed")]
)
def test_fake_quantized_and_integer_logits_agree_exactly(kind, bits, convention):
    torch.manual_seed(0)
    # One bit holds -1 and 0, so no signal would survive it in every layer.
    widths = {"mixed": kind.mixed_bits, 1: [1, *[8] * 12, 1]}.get(bits, itertools.repeat(bits))
    network = quantized(kind(10), widths, narrow=convention == "adi")
    command("quantize", save(network.state_dict()), "--out", "q.pth.tar", "--bias", convention)
    found = checkpoint.read("q.pth.tar")
    restored = restore.max78000(found)
    logits = integer.IntegerNetwork(restored, integer.stated_convention(restored))(images(3))
    assert np.array_equal(logits.numpy(), on_the_chip(found.tensors, convention, pixels(3)))
    last = list(network.layers().values())[-1]
    assert torch.equal(logits, network(images(3)) * 2 ** (last.bits + 6 - last.shift()))
    assert not torch.equal(logits[0], logits[1])


def test_sums_too_large_for_float32_are_still_exact():
    torch.manual_seed(0)
    state, _ = integer.convert(quantized(Nas(10), itertools.repeat(8)), "adi")
    state["fc.op.bias"] += 2**25
    network = restore.max78000(checkpoint.read(save(state)))
    logits = integer.IntegerNetwork(network, "adi")(images(2))
    assert np.array_equal(logits.numpy(), on_the_chip(state, "adi", pixels(2)))
    assert (logits % 4 != 0).any()


def test_folding_keeps_the_float_outputs():
    network = lively(SimpleNet(10))
    folded = copy.deepcopy(network)
    for layer in folded.layers().values():
        layer.fold()
    torch.testing.assert_close(folded(images()), network(images()), atol=1e-4, rtol=0)
    assert not any(".bn." in key for key in folded.state_dict())


def test_ties_round_up_and_gradients_pass_through():
    values = torch.tensor([-1.25, -0.75, -0.25, 0.25, 0.75, 5], requires_grad=True)
    rounded = arithmetic.to_grid(values, 3, scale=2.0)
    rounded.sum().backward()
    assert rounded.tolist() == [-1, -0.5, 0, 0.5, 1, 1.5]
    assert values.grad.tolist() == [1, 1, 1, 1, 1, 0]


@given(st.integers(1, 300), st.floats(0, 1), st.integers(-20, 20), st.integers(0, 99))
def test_the_shift_is_that_of_torchs_quantile(count, quantile, exponent, seed):
    values = torch.randn(count, generator=torch.Generator().manual_seed(seed)) * 2.0**exponent
    expected = values.abs().quantile(quantile).log2().ceil().clamp(-15, 15)
    assert arithmetic.fitting_shift(list(values.chunk(2)), quantile) == expected


@pytest.mark.filterwarnings("ignore:.*quantize")
@given(st.tuples(*[st.sampled_from([1, 3, 8, 45])] * 4), st.integers(0, 3), st.booleans())
def test_per_channel_quantization_equals_torchs(shape, axis, last):
    torch.manual_seed(0)
    layout = torch.channels_last if last else torch.contiguous_format
    values = (torch.randint(-99, 999, shape) / 8).contiguous(memory_format=layout)
    scales = torch.tensor([0.25, 0.1, 3.0])[torch.randint(3, (shape[axis],))]  # With ties.
    given = values, scales, torch.randint(10, (shape[axis],)), axis
    theirs = torch.quantize_per_channel(values.contiguous(), *given[1:], torch.quint8)
    assert torch.equal(per_channel.quantize(*given), theirs.int_repr())


PRESETS = [
    (SimpleNet, 166_448, "statistics_simplenet_training.txt"),
    (NasLarge, 328_548, "statistics_nas_large_hardware.txt"),
]


@pytest.mark.parametrize(("kind", "size", "published"), PRESETS)
def test_the_presets_are_the_published_networks(kind, size, published):
    network = quantized(kind(100), kind.mixed_bits)
    found = answer("inspect", save(network.state_dict()))
    assert network.packed_bytes() == found["packed_bytes"] == size
    text = (outside("E2AM_EDGE", "edge") / published).read_text()
    pattern = r"^(\w+)\noutput_shift.*?weight bits: \[(\d).*?^weight\n.*?(\[.*?\])"
    assert re.findall(pattern, text, re.DOTALL | re.MULTILINE) == [
        (layer["name"], f"{layer['weight_bits']:g}", str(layer["tensors"]["weight"]["shape"]))
        for layer in found["layers"]
    ]


def test_the_vendors_checkpoint_converts_exactly():
    folder = outside("E2AM_EDGE", "edge")
    command("quantize", folder / "ai85-cifar10-qat8.pth.tar", "--out", "q.pth.tar")
    ours, theirs = map(checkpoint.read, ("q.pth.tar", folder / "ai85-cifar10-qat8-q.pth.tar"))
    torch.testing.assert_close(ours.tensors, theirs.tensors, atol=0, rtol=0)
    assert ours.header["extras"] == theirs.header["extras"]


@pytest.mark.slow
def test_the_vendors_checkpoint_scores_as_published():
    path = outside("E2AM_EDGE", "edge") / "ai85-cifar10-qat8-q.pth.tar"
    found = answer("evaluate", path, "--data-root", outside("E2AM_CIFAR10", "cifar10"))
    assert (found["correct"], found["images"], found["accuracy"]) == (9002, 10_000, 0.9002)


@pytest.mark.slow
def test_a_qat_run_keeps_its_accuracy_as_integers_and_the_report_gives_its_size(capsys):
    settings = ["model.name=simplenet", "data.train_limit=384", "train.epochs=5"]
    record = train(*settings, "+variant=qat_mixed")
    epochs, folder = Store("results").epochs(record), Store("results").folder(record)
    assert [epoch["provisional"] for epoch in epochs] == [1, 1, 1, None, None]
    assert record.totals.best_val_accuracy == max(e["val_accuracy"] for e in epochs[3:])
    assert list(record.techniques["qat"].bits.values()) == list(SimpleNet.mixed_bits)
    assert "accumulator" in command("quantize", folder, "--out", "q.pth.tar")[1]
    for path in (folder, "q.pth.tar"):
        found = answer("evaluate", path, "--limit", 40)
        assert found["accuracy"] == record.totals.best_accuracy > 0.3
        assert found["size_bytes"] == int(rows()[0]["packed_bytes"]) == 160_598
        assert found["latency_ms"] > 0 and found["energy_j_per_image"] > 0
    assert command("inspect", "q.pth.tar", "--target", "max78000")[0] == 0
    train(*settings, "+variant=float_baseline")
    report.main([])
    text = capsys.readouterr().out
    assert "Packed" in text and "(bytes)" in text and "160,598" in text
    assert re.search(r"float_baseline .* baseline\n", text)


def test_a_lossy_convention_warns(caplog):
    path = save(quantized(SimpleNet(10), SimpleNet.mixed_bits).state_dict())
    command("quantize", path, "--out", "exact.pth.tar")
    assert not caplog.text
    command("quantize", path, "--out", "lossy.pth.tar", "--bias", "adi")
    assert "rounded otherwise than in training" in caplog.text
