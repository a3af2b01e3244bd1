"""`evaluate` and `quantize` of a run on the user's folder."""

import json
from pathlib import Path

import pytest

from e2am.commands import evaluate, quantize
from e2am.common.errors import UserError
from e2am.data import dataset, open_dataset
from e2am.edge import measure
from tests.support.images import png, random_images
from tests.support.runs import config, train

SETTINGS = ["data=folder", "data.root=d", "data.image_size=40", "data.label_column=kind"]
SETTINGS += ["data.test_limit=7", "train.epochs=1"]


@pytest.fixture(autouse=True)
def images_with_copies():
    Path("d").mkdir()
    for n, pixels in enumerate([*random_images(30, side=8)[0]] * 2):
        Path(f"d/{n}.png").write_bytes(png(pixels))
    lines = (f"{n}.png,{'ab'[n % 2]}" for n in range(60))
    Path("d/labels.csv").write_text("\n".join(["file,kind", *lines]))


@pytest.mark.parametrize("copies_were_parted", [False, True])
def test_it_asks_for_the_folder_and_takes_the_runs_own_test_split(
    copies_were_parted, monkeypatch, capsys, caplog
):
    with monkeypatch.context() as patch:
        if copies_were_parted:  # As in a run that version 0.1 stored.
            patch.setattr(dataset, "USER_DATA", ())
        record, trained_on = train(*SETTINGS), open_dataset(config(*SETTINGS).data)
    folder = f"results/runs/{record.run_id}"
    for command, flags in ((evaluate, []), (quantize, ["--out", "net.onnx"])):
        with pytest.raises(UserError, match=r"^add --data-root DIR"):
            command.main([folder, *flags])
    used = []
    monkeypatch.setattr(measure, "measure", lambda subject: used.append(subject.dataset) or {})
    evaluate.main([folder, "--data-root", "d", "--json"])
    assert (used[0].rows.tolist(), used[0].image_size) == (trained_on.rows.tolist(), 40)
    assert json.loads(capsys.readouterr().out) == {} and "not the run's" not in caplog.text
    Path("d/0.png").write_bytes(png(random_images(1, seed=1)[0][0]))
    evaluate.main([folder, "--data-root", "d", "--json"])
    assert "not the run's" in caplog.text
