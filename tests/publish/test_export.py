import getpass
import json
import shlex
import socket
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt

import e2am
from e2am.commands import export
from e2am.common.errors import UserError
from e2am.overrides import arguments, compose
from e2am.results.table import COLUMNS
from tests.support import simulated
from tests.support.pages import NASTY, Page
from tests.support.processes import python
from tests.support.runs import rows, train

LOAD = """
import datasets, json
found = {name: datasets.load_dataset("out", name)["train"] for name in (None, "summary", "epochs")}
print(json.dumps({
    str(name): {"rows": table.to_list(), "types": {k: v.dtype for k, v in table.features.items()}}
    for name, table in found.items()
}))
"""


def snapshot(folder="out"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_real_client_loads_a_cpu_row_and_then_a_gpu_row(tmp_path, monkeypatch):
    if not find_spec("datasets"):
        pytest.skip("needs the datasets library")
    record = train("+variant=C1_cache")
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("no network is due"))
    export.main(["--out", "out"])
    assert pq.read_schema("out/data/runs.parquet").field("peak_vram_mb").type == "double"
    gpu = simulated.run("C0_baseline", 5, totals={"peak_vram_mb": 626.5}, started_at="2999")
    simulated.save([gpu], "gpu")
    export.main(["gpu", "--out", "out"])
    result = python("-c", LOAD, env={"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")})
    assert result.returncode == 0, result.stderr
    runs, summary, epochs = json.loads(result.stdout).values()
    dtypes = {str: "string", int: "int64", float: "float64"}
    assert list(runs["types"].items()) == [(n, dtypes[kind]) for n, (kind, _) in COLUMNS.items()]
    assert [row["peak_vram_mb"] for row in runs["rows"]] == [None, 626.5]
    assert {k: "" if v is None else str(v) for k, v in runs["rows"][0].items()} == rows()[0]
    assert [row["total_energy_j_mean"] for row in summary["rows"]] == [
        record.totals.total_energy_j,
        1000,
    ]
    assert summary["types"]["vs_baseline_energy_low"] == "float64"
    assert [row["epoch"] for row in epochs["rows"]] == [1, 2, 1, 2, 3, 4]
    assert epochs["types"]["epoch"] == "int64"


def test_a_repeat_changes_nothing_and_other_folders_are_safe():
    simulated.save([simulated.run("C0_baseline", 0)])
    export.main(["--out", "out", "--dry-run"])
    assert not Path("out").exists()
    export.main(["--out", "out"])
    before = snapshot()
    export.main(["--out", "out"])
    assert snapshot() == before
    Path("README.md").write_text("my project")
    with pytest.raises(UserError, match="--overwrite"):
        export.main(["--out", "."])
    assert Path("README.md").read_text() == "my project"


def test_names_stay_text_and_the_cards_command_repeats_the_study():
    runs = simulated.study(np.random.default_rng(0), seeds=2, names=["C0_baseline", "C1_cache"])
    for record, _ in runs:
        record.overrides = [
            "data.mean=[0,0,0]",
            f"seed={record.seed}",
            f"+variant={record.variant_name}",
        ]
    simulated.save(runs + [simulated.run(n, 0, engine=None, model_name=NASTY[0]) for n in NASTY])
    export.main(["--out", "out"])
    text = Path("out/README.md").read_text("utf-8")
    page = Page(MarkdownIt().enable("table").render(text))
    assert set(NASTY) <= set(page.texts) and "script" not in page.tags
    assert page.links and all(Path("out", link).is_file() for link in page.links)
    assert set(NASTY) <= set(pq.read_table("out/data/runs.parquet")["variant_name"].to_pylist())
    (command,) = (line for line in text.splitlines() if line.startswith("    e2am train"))
    jobs, _ = compose.expand(arguments.split(shlex.split(command)[2:])[1])
    assert sorted(map(sorted, jobs)) == sorted(sorted(record.overrides) for record, _ in runs)


def test_nothing_private_gets_in(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "jdoe")
    monkeypatch.setattr(socket, "gethostname", lambda: "labbox7.example.org")
    token = "hf_" + "a1" * 17
    private = {
        "checkpoint_path": "secretdir/w.safetensors",
        "other": "/home/someone/my secretdir/w",
        "windows": "C:\\secretdir\\w",
        "token": "hunter2",
        "wandb_key": "hunter2",
        "weights": "clients/secretdir/w.pt",
        "note": f"see ~/secretdir on LabBox7 with {token}",
    }
    run = simulated.run("jdoe_try", 0, model_name="hf-hub:timm/resnet18.a1_in1k")
    run.record.config["model"] = {"args": private}
    run.record.overrides = [f"+model.args.{key}='{value}'" for key, value in private.items()]
    run.record.overrides += [
        "hydra.sweep.dir=secretdir",
        "+model.args={a:/x/secretdir,api_key:hunter2}",
    ]
    run.record.energy.warnings = ["CPU energy cannot be read ('/secretdir/a b')"]
    simulated.save([run, simulated.run("failed", 0, status="failed", error="in secretdir")])
    export.main(["--out", "out"])
    for path, content in snapshot().items():
        if path.suffix == ".parquet":
            content = str(pq.read_table(path).to_pylist()).encode()
        for secret in ("jdoe", "labbox7", "secretdir", "hunter2", token, str(Path.cwd())):
            assert secret.encode() not in content.lower(), path
    assert "hf-hub:timm/resnet18.a1_in1k" in Path("out/README.md").read_text("utf-8")
    monkeypatch.setattr(getpass, "getuser", lambda: "colleague")
    before = snapshot()
    export.main(["--out", "out"])
    assert snapshot() == before
    assert e2am.load_results()["variant_name"].tolist() == ["jdoe_try"]
