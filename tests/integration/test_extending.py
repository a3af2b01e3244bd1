"""The user's own model, technique, variant, study and loop."""

import json
import runpy
import sys
from pathlib import Path

import pytest

from e2am.commands import export, report
from e2am.common.errors import UserError
from tests.support.processes import python
from tests.support.runs import ROOT, rows, train

pytestmark = pytest.mark.usefixtures("users_imports")


def write_the_manuals_files():
    """Each code block of the page that starts with a file's name."""
    for block in (ROOT / "docs" / "extending.md").read_text("utf-8").split("```")[1::2]:
        lines = block.split("\n")[1:]
        if name := next(
            (x[2:] for x in lines[:2] if x.endswith((".py", ".yaml")) and x[0] == "#"), None
        ):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text("\n".join(lines))


@pytest.mark.slow
def test_the_manuals_own_study_runs():
    write_the_manuals_files()
    program = Path(sys.executable).with_name("e2am")
    result = python(program, "train", "+experiment=my_study", "seed=0", "train.epochs=1")
    assert result.returncode == 0, result.stderr
    found = {(r["model_name"], r["variant_name"], r["active_techniques"]) for r in rows()}
    assert found == {("my_net", "M0_baseline_fp32", ""), ("my_net", "clipped", "clip")}


def test_editing_your_code_makes_a_new_run():
    write_the_manuals_files()
    first = train("+model._target_=mine.make_net", "+model.width=8")
    assert (first.model_name, first.totals.num_parameters) == ("mine.make_net", 8 * 3073 + 90)
    Path("mine.py").write_text(Path("mine.py").read_text().replace("ReLU", "Sigmoid"))
    del sys.modules["mine"]
    assert train("+model._target_=mine.make_net", "+model.width=8").run_id != first.run_id


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+model._target_=mine.nothing", "cannot load _target_ mine.nothing"),
        ("+model._target_=collections.OrderedDict", "torch module"),
        ("+model._target_=torch.nn.Flatten", r"should return \(1, 10\)"),
        ("+model._target_=torch.nn.Linear", "in_features"),
        ("+model.width=3", "unknown setting"),
        ("+techniques.x._target_=collections.OrderedDict", r"e2am\.Technique"),
    ],
)
def test_mistakes(override, message):
    with pytest.raises(UserError, match=message):
        train(override)


def test_the_own_loop_example_reports_and_exports(capsys):
    runpy.run_path(str(ROOT / "examples" / "own_loop.py"))
    capsys.readouterr()
    report.main(["--json"])
    (found,) = json.loads(capsys.readouterr().out)["sets"]
    baseline, large = found["variants"]
    assert (large["vs_baseline"]["reference"], large["vs_baseline"]["seeds"]) == ("baseline", 3)
    assert baseline["figures"]["best_accuracy"]["mean"] > 0.8 and len(baseline["curve"]) == 10
    assert found["twins"] == []
    export.main(["--out", "out"])
    assert "Added 6 runs" in capsys.readouterr().out


@pytest.mark.slow
def test_the_notebook_example():
    results = runpy.run_path(str(ROOT / "examples" / "notebook.py"))["results"]
    assert results["variant_name"].tolist() == ["C0_baseline", "C3_cache_amp_gradaccum"]
    assert results["peak_vram_mb"].dtype == "float64" and results["peak_vram_mb"].isna().all()
    assert (results["total_energy_j"] > 0).all()
