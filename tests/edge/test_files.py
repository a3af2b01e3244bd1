"""Reading checkpoints, the targets' limits, and ONNX."""

import itertools
import json
import os
import re
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import prune

from e2am.common.errors import UserError
from e2am.edge import checkpoint, integer, restore
from e2am.models.max78000.networks import NasLarge, SimpleNet
from e2am.models.resnet import CifarResNet
from e2am.results.store import Store
from tests.support.edge import answer, command, images, lively, quantized, save
from tests.support.processes import e2am, python
from tests.support.runs import ROOT, outside, train


@pytest.fixture(scope="module")
def state():
    torch.manual_seed(0)
    return quantized(SimpleNet(10), SimpleNet.mixed_bits).state_dict()


def failures(path, target, *flags):
    status, text = command("inspect", path, "--target", target, *flags)
    found = answer("inspect", path, "--target", target, *flags)["target"]["failures"]
    assert status == bool(found) and all(failure["cure"] in text for failure in found)
    return {(f["layer"], f["quantity"]): (f["value"], f["limit"]) for f in found}


def test_the_statistics_of_a_plain_state_dict():
    weight = torch.tensor([[1.0, -2.0, 1.0], [0.5, 0.5, 8.0]])
    odd = {
        "\x1b[2Jx.mask": torch.tensor([True]),
        "x.empty": torch.zeros(0),
        "y": torch.tensor(np.nan),
    }
    torch.save({"a.weight": weight.bfloat16(), **odd}, "plain.pt")
    found = answer("inspect", "plain.pt")
    described = found["layers"][0]["tensors"]["weight"]
    scales = weight.abs().amax(1) / 127
    rounded = torch.fake_quantize_per_channel_affine(
        weight, scales, torch.zeros(2).int(), 0, -127, 127
    )
    assert described.pop("int8_error") == pytest.approx((rounded - weight).norm() / weight.norm())
    assert described == {
        "elements": 6,
        "shape": [2, 3],
        "unique": 4,
        "min": -2,
        "max": 8,
        "mean": 1.5,
    }
    text = command("inspect", "plain.pt")[1]
    assert re.search(r"a +weight +2×3 +6 +4 +-2 +8 +1.5", text) and "\x1b" not in text


def test_checkpoints_as_people_save_them_read_alike(state):
    expected = answer("inspect", save(state))["layers"]
    assert (expected[1]["weight_bits"], expected[1]["shift_quantile"]) == (4, 0.985)
    extras = {"best_top1": np.float64(55.5), "epoch": np.int64(2)}
    save(state, "numpy.tar", extras=extras, optimizer_type=torch.optim.SGD)
    save({f"module.{key}": value for key, value in state.items()}, "données é.pth", extras=None)
    torch.save({"model_state_dict": state}, "old.pth", _use_new_zipfile_serialization=False)
    save_file(state, "w.safetensors")
    for path in ("numpy.tar", "données é.pth", "old.pth", "w.safetensors"):
        assert answer("inspect", path)["layers"] == expected
        command("quantize", path, "--out", f"out/{path}.tar")
    extras = torch.load("out/numpy.tar.tar", weights_only=True)["extras"]
    assert extras == {"best_top1": 55.5, "epoch": 2, "clipping_method": "MAX_BIT_SHIFT"}


def test_a_layer_may_lack_its_bias_and_its_quantile(state):
    fewer = {k: v for k, v in state.items() if k != "conv3.op.bias" and "quantile" not in k}
    command("quantize", save(fewer), "--out", "q.tar")
    tensors = checkpoint.read("q.tar").tensors
    largest = state["conv3.op.weight"].abs().max()
    assert "conv3.op.bias" not in tensors and tensors["conv3.output_shift"] == largest.log2().ceil()
    assert answer("evaluate", "q.tar", "--data", "digits", "--limit", 9)["size_bytes"] == 160_578


def test_bad_files_are_refused_by_every_command(state, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    whole = Path(save(state)).read_bytes()
    save_file(state, "cut.safetensors")
    contents = {
        "cut.tar": (whole[: len(whole) // 2], "truncated or damaged"),
        "flipped.tar": (whole[:500_000] + b"\x55" * 99 + whole[500_099:], "checksum"),
        "cut.safetensors": (Path("cut.safetensors").read_bytes()[:-9], "truncated or damaged"),
        "empty.tar": (b"", "is empty"),
        "page.tar": (b"<html>Not found</html>", "not a checkpoint"),
        "lfs.tar": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        "text.onnx": (b"hello there", "truncated or damaged"),
    }
    for name, (content, _) in contents.items():
        Path(name).write_bytes(content)
    causes = {name: cause for name, (_, cause) in contents.items()}
    for name, content, cause in [
        ("code.pt", {"state_dict": state, "extras": Payload()}, "needs code"),
        ("module.pt", nn.Linear(1, 1), "needs code"),
        ("list.pt", [1, 2], "no weights"),
        ("vast.pt", {"a.weight": torch.zeros(1).expand(10**6, 10**6)}, "the limit"),
    ]:
        torch.save(content, name)
        causes[name] = cause
    causes |= {"missing.pt": "No such file", ".": "not a run's"}
    for path, cause in causes.items():
        for name, *flags in (["inspect"], ["evaluate"], ["quantize", "--out", "out.tar"]):
            with pytest.raises(UserError, match=cause):
                command(name, path, *flags)
    assert not Path("ran").exists() and not Path("out.tar").exists()


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        ({"conv2.weight_bits": torch.tensor([3.0])}, [], "conv2 has 3-bit"),
        ({"conv2.op.bias": torch.full([20], np.nan)}, [], "not finite"),
        ({"conv2.final_scale": torch.ones(1)}, [], "final_scale"),
        ({"conv2.op.weight": torch.ones(2, 2, 3, 3)}, [], "not the layers of"),
        ({}, ["--out", "model.pth.tar"], "the checkpoint itself"),
        ({}, ["--out", "q.onnx"], "becomes MAX78000 integers"),
        ({}, ["--out", "model.pth.tar/q.tar"], "cannot write"),
    ],
)
def test_what_cannot_be_converted_is_named(state, change, flags, cause):
    with pytest.raises(UserError, match=cause):
        command("quantize", save({**state, **change}), "--out", "q.tar", *flags)
    assert [path.name for path in Path().iterdir()] == ["model.pth.tar"]


def test_data_with_other_classes_is_refused():
    path = save(quantized(SimpleNet(100), SimpleNet.mixed_bits).state_dict())
    with pytest.raises(UserError, match="100 scores an image, but digits has 10"):
        command("evaluate", path, "--data", "digits")


def test_the_max78000s_limits():
    for widths, expected in (
        (NasLarge.mixed_bits, {}),
        (itertools.repeat(8), {("all layers", "weight bytes"): (1_144_192, 442_368)}),
    ):
        fits, _ = integer.convert(quantized(NasLarge(100), widths), "accumulator")
        assert failures(save(fits), "max78000") == expected
    fits, _ = integer.convert(quantized(SimpleNet(10), SimpleNet.mixed_bits), "accumulator")
    fits["conv3.output_shift"], fits["conv4.output_shift"] = torch.tensor([[10.0], [9.0]])
    fits["conv5.op.weight"][0, 0, 0, 0] = 2
    assert failures(save(fits), "max78000") == {
        ("conv3", "output_shift + 8 − bits"): (16, "±15"),
        ("conv5", "a weight"): ("2", "whole, -2 to 1"),
    }
    layers = [nn.Conv2d(1, 1025, 5), nn.Linear(1025, 1), nn.Linear(1, 1024, bias=False)]
    layers += [nn.Conv2d(1, 512, 1), nn.Conv2d(1, 512, 1), *(nn.Linear(1, 1) for _ in range(28))]
    assert failures(save(nn.Sequential(*layers).state_dict()), "max78000") == {
        ("all layers", "bias bytes"): (2078, 2048),
        ("all layers", "layers"): (33, 32),
        ("0", "output channels"): (1025, 1024),
        ("0", "biased channels"): (1025, 512),
        ("0", "kernel"): ("5×5", "1×1 or 3×3"),
        ("1", "input features"): (1025, 1024),
    }


def test_the_resnet_is_that_of_the_prototxt():
    text = (outside("E2AM_EDGE", "edge") / "resnet_cifar10.prototxt").read_text()
    expected = {}
    for block in (block for block in text.split("layer {") if '"Convolution"' in block):
        values = dict(re.findall(r"(\w+): (\d+)", block))
        sizes = [int(values.get(key, 0)) for key in ("num_output", "kernel_size", "stride", "pad")]
        expected[re.search(r'name: "(\w+)"', block)[1]] = sizes
    assert expected == {
        name.replace(".", "_"): [m.out_channels, m.kernel_size[0], m.stride[0], m.padding[0]]
        for name, m in CifarResNet(10).named_modules()
        if isinstance(m, nn.Conv2d)
    }


@pytest.mark.slow
def test_a_low_mean_fails_nvdla_until_it_is_folded():
    onnx_file = pytest.importorskip("e2am.edge.onnx_file", exc_type=UserError)
    model = lively(CifarResNet(10))
    with torch.no_grad():
        for channel, offset in ((3, -200), (4, 900)):  # The compiler ignores high means.
            model.first_conv.bias[channel] += offset
            model.first_conv_bn.running_mean[channel] += offset
    path = save(model.state_dict())
    ((place, (value, limit)),) = failures(path, "nvdla").items()
    assert (place, round(value, -1), limit) == (("first_conv_bn", "running mean 3"), -200, -127)
    assert failures(path, "nvdla", "--precision", "int16") == {}
    command("quantize", path, "--float", "--out", "folded.onnx")
    assert failures("folded.onnx", "nvdla") == {}
    folded = checkpoint.read("folded.onnx").onnx
    torch.testing.assert_close(
        onnx_file.Session(folded)(images()), model(images()), atol=1e-3, rtol=0
    )
    assert ("stride", (2, 1)) in [(k[1], v) for k, v in failures("folded.onnx", "max78000").items()]
    # An ONNX file that still has its BatchNorm fails as the state_dict does.
    first = nn.Sequential(model.first_conv_bn).eval()
    torch.onnx.export(first, (torch.ones(1, 16, 2, 2),), "unfolded.onnx", verbose=False)
    assert [limit for _, limit in failures("unfolded.onnx", "nvdla").values()] == [-127]


@pytest.mark.slow
def test_batch_norms_with_equal_scales_give_an_int8_file_that_runs():
    pytest.importorskip("onnx")
    record = train("model.name=fastnet_wide", "+model.args.widths=[16,32,32]", "train.epochs=1")
    command("quantize", Store("results").folder(record), "--out", "q.onnx", "--calibration", 16)
    assert answer("evaluate", "q.onnx", "--limit", 20)["images"] == 20


@pytest.mark.parametrize("name", ["cifar_resnet", "test_convnext"])
@pytest.mark.slow
def test_a_float_run_becomes_per_channel_int8(name):
    onnx = pytest.importorskip("onnx")
    epochs = 3 if name == "cifar_resnet" else 6
    settings = ["data.train_limit=256", f"train.epochs={epochs}", "data.test_limit=100"]
    record = train(f"model.name={name}", *settings, "techniques.budget_lr.enabled=true")
    folder = Store("results").folder(record)
    whole = answer("evaluate", folder, "--limit", 100)
    assert whole["accuracy"] == record.totals.best_accuracy > 0.3
    assert (
        "64 training images"
        in command("quantize", folder, "--out", "q.onnx", "--calibration", 64)[1]
    )
    small = answer("evaluate", "q.onnx", "--limit", 100)
    assert small["accuracy"] == pytest.approx(whole["accuracy"], abs=0.05)
    assert small["size_bytes"] < 0.5 * whole["size_bytes"]
    graph = onnx.load("q.onnx").graph
    stored, made_by = {t.name: t for t in graph.initializer}, {n.output[0]: n for n in graph.node}
    assert "BatchNormalization" not in {node.op_type for node in graph.node}
    for conv in (node for node in graph.node if node.op_type == "Conv"):
        weight, scales = (stored[name] for name in made_by[conv.input[1]].input[:2])
        assert weight.data_type == onnx.TensorProto.INT8 and scales.dims == weight.dims[:1]
    assert str(ROOT).encode() not in Path("q.onnx").read_bytes()
    if name == "test_convnext":
        assert {"stride", "groups", "operation"} <= {k[1] for k in failures(folder, "max78000")}


def test_a_record_cannot_name_code_to_run():
    folder = Store("results").folder(train("train.epochs=1"))
    record = json.loads((folder / "run.json").read_text())
    nested = {"name": "fastnet", "args": {"widths": {"_target_": "os.mkdir", "path": "ran"}}}
    made = "${oc.create:'{${u}target_: os.mkdir, path: ran}'}"
    spelled = {"name": "fastnet", "args": {"u": "_", "widths": made}}
    for change in ({"factory": "os.mkdir", "args": {"path": "ran"}}, nested, spelled):
        config = {**record["config"], "model": record["config"]["model"] | change}
        (folder / "run.json").write_text(json.dumps({**record, "config": config}))
        with pytest.raises(UserError, match=r"only a file names|runs none"):
            command("evaluate", folder)
    assert not Path("ran").exists()
    record["config"]["model"]["args"] = {
        "pretrained": True,
        "pretrained_cfg_overlay": {"file": "x"},
    }
    (folder / "run.json").write_text(json.dumps(record))
    assert restore.model(checkpoint.read(folder)).num_classes == 10


@pytest.mark.filterwarnings("ignore")
def test_no_weights_escape_a_check():
    wide = nn.Sequential(nn.Linear(1025, 2), nn.BatchNorm1d(2))
    wide[1].running_mean[0] = -200
    torch.save(
        {"kept": wide.state_dict(), "best": torch.tensor(0.9), "args": Namespace(a=1)}, "a.pt"
    )
    assert list(failures("a.pt", "nvdla")) == [("1", "running mean 0")]
    dynamic = torch.ao.quantization.quantize_dynamic(wide, {nn.Linear})
    prune.l1_unstructured(wide[0], "weight", 0.5)
    for model in (wide, dynamic):
        assert list(failures(save(model.state_dict()), "max78000")) == [("0", "input features")]
    attention = nn.MultiheadAttention(4, 1).state_dict()
    assert [key[1] for key in failures(save(attention), "max78000")] == [
        "tensors of no known layer"
    ]
    torch.save(attention, "new.pt", pickle_protocol=4)
    with pytest.raises(UserError, match="pickle protocol"):
        command("inspect", "new.pt")


def test_an_integer_file_needs_its_shifts():
    whole, _ = integer.convert(quantized(SimpleNet(10), SimpleNet.mixed_bits), "accumulator")
    path = save({key: value for key, value in whole.items() if key != "conv2.output_shift"})
    for name, *flags in (["evaluate"], ["inspect", "--target", "max78000"]):
        with pytest.raises(UserError, match="conv2 has no output_shift"):
            command(name, path, *flags)


def test_other_peoples_onnx_files_run():
    quantization = pytest.importorskip("onnxruntime.quantization")
    model = nn.Sequential(nn.Flatten(), nn.Linear(3072, 10, bias=False)).eval()
    torch.onnx.export(model, (images(7),), "fixed.onnx", verbose=False)
    flags = ["--data", "digits", "--limit", 20]
    assert answer("evaluate", "fixed.onnx", *flags)["images"] == 20
    onnx_file = pytest.importorskip("e2am.edge.onnx_file")
    found = checkpoint.read("fixed.onnx").onnx
    torch.testing.assert_close(onnx_file.Session(found)(images(9)), model(images(9)).detach())
    found.graph.ClearField("value_info")
    quantization.quantize_dynamic(found, "dynamic.onnx")
    assert answer("inspect", "dynamic.onnx")["layers"][0]["tensors"]["weight"]["shape"] == [
        10,
        3072,
    ]


@pytest.mark.slow
def test_the_command_line(state):
    failed = e2am("inspect", save(NasLarge(10).state_dict()), "--target", "max78000")
    assert (failed.returncode, failed.stderr) == (1, "")
    assert "weight bytes is 1,098,112, and the limit is 442,368" in failed.stdout
    script = "import sys, importlib\nfor n in ('inspect', 'evaluate', 'quantize'):\n"
    script += "  importlib.import_module('e2am.commands.' + n)\nassert 'torch' not in sys.modules"
    assert python("-c", script).returncode == 0


def test_the_benchmark_has_the_grid_and_compares_two_runs(capsys):
    import runpy

    benchmark = runpy.run_path(ROOT / "experiments/benchmarks/per_channel.py")
    names = {name for name, *_ in benchmark["cases"]()}
    assert len(names) == 337 and "quantize_per_channel_4d_channels_last/N:16/C:4/H:8/W:8" in names
    header = "name,iterations,real_time,cpu_time,time_unit\n"
    Path("old.csv").write_text(f'Run on 2 CPUs\n{header}"a/1",9,8,8,us\n"a/2",9,2000,2000,ns\n')
    Path("new.csv").write_text(f"{header}a/1,9,1000,1,ns\na/2,9,1000,1,ns\nb/1,9,1,1,ns\n")
    benchmark["compare"](Path("old.csv"), Path("new.csv"))
    assert re.search(r"all +4.00×  \(2 cases, 2.00 to 8.00\)\n1 cases", capsys.readouterr().out)
