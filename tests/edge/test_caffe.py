"""OpenCV's Caffe reader is the oracle."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import e2am
from e2am.commands import quantize
from e2am.edge import caffe
from tests.support.runs import small, train


def test_opencv_computes_the_runs_logits_from_the_files():
    cv2 = pytest.importorskip("cv2")
    settings = [text for text in small("train.epochs=1") if not text.startswith("model.")]
    folder = f"results/runs/{e2am.run('model=cifar_resnet', *settings)['run_id']}"
    quantize.main([folder, "--out", "net.prototxt", "--calibration", "32"])
    network, images = (
        cv2.dnn.readNetFromCaffe("net.prototxt", "net.caffemodel"),
        torch.randn(1, 3, 32, 32),
    )
    network.setInput(images.numpy())
    np.testing.assert_allclose(
        network.forward(), e2am.load_model(folder)(images).detach(), atol=1e-4
    )
    table = json.loads(Path("net.calibration.json").read_text())
    assert set(table) == {"data", *network.getLayerNames()}


def test_each_scale_just_holds_its_layers_values():
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU(inplace=True)]
    model, images = torch.nn.Sequential(*layers).eval(), torch.randn(4, 3, 8, 8)
    model[1].bias.data -= 1
    table = json.loads(caffe.Network(model, 8).calibration_table(images.split(2)))
    largest = [values.abs().max().item() for values in (images, model[:2](images), model(images))]
    assert [127 * entry["scale"] for entry in table.values()] == pytest.approx(largest)


def test_other_layers_are_refused_by_name():
    with pytest.raises(e2am.UserError, match=r"no layer for .*stem"):
        quantize.main([f"results/runs/{train().run_id}", "--out", "net.prototxt"])
    assert not list(Path().glob("net.*"))
