"""`e2am runs`, `e2am predict` and `load_model`."""

import json
import shlex
from pathlib import Path

import pytest
from PIL import Image

import e2am
from e2am.commands import predict, runs
from e2am.results.store import Store
from tests.support import simulated
from tests.support.runs import on, same_weights, small, weights

COLOURS = {"rose": (220, 30, 30), "fern": (30, 220, 30), "sky": (30, 30, 220)}


def test_new_images_get_the_names_of_their_classes(capsys):
    for name, colour in COLOURS.items():
        Path("photos", name).mkdir(parents=True)
        for shade in range(30):
            image = Image.new("RGB", (40, 30), tuple(value + shade for value in colour))
            image.save(f"photos/{name}/{shade}.png")
        Image.new("RGB", (90, 70), colour).save(f"new {name}.jpg")
    settings = ["model.name=test_convnext", "train.batch_size=8", "train.lr=2e-3", "train.epochs=3"]
    row = e2am.run("device=cpu", "data=folder", "data.root=photos", *settings)
    folder = f"results/runs/{row['run_id']}"
    capsys.readouterr()
    predict.main([folder, *(f"new {name}.jpg" for name in COLOURS), "--json"])
    answers = json.loads(capsys.readouterr().out)["predictions"]
    assert [answer["class"] for answer in answers] == list(COLOURS)
    model = e2am.load_model(folder)
    logits = model(model.preprocess(Image.open("new sky.jpg"))[None])
    expected = dict(zip(model.class_names, logits.softmax(1)[0].tolist(), strict=True))
    assert answers[2]["probabilities"] == pytest.approx(expected, abs=1e-5)
    with pytest.raises(e2am.UserError, match=r"cannot read results/results\.csv"):
        predict.main([folder, "results/results.csv"])


def test_the_command_that_a_run_shows_repeats_it(capsys):
    row = e2am.run(*small("optimizer=sgd", *on("mixup")))
    capsys.readouterr()
    runs.main([row["run_id"], "--json"])
    shown = json.loads(capsys.readouterr().out)
    assert shown["settings"]["optimizer.name"] == "sgd" and shown["evidence"]["mixup"]["acted"]
    e2am.run(*shlex.split(shown["command"])[2:], "repeat=true")
    first, second = Store("results").records()
    assert same_weights(weights(first), weights(second))


def test_the_list_shows_how_far_a_cut_run_got(capsys):
    cut = simulated.run("M0_baseline_fp32", 1, status="running", config_key="abc123")
    simulated.save([simulated.run("M0_baseline_fp32", 0, train={"epochs": 4}), cut])
    runs.main([])
    lines = [line.split()[1:3] for line in capsys.readouterr().out.splitlines()]
    assert ["completed", "4/4"] in lines and ["interrupted", "4/50"] in lines
