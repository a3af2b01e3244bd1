import csv
import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from e2am.commands import report
from e2am.common.errors import UserError
from e2am.report import formats
from tests.support import simulated
from tests.support.latex import needs_latex
from tests.support.pages import NASTY, Page
from tests.support.processes import python
from tests.support.simulated import run

BASE, AMP, CACHE = "M0_baseline_fp32", "M2_amp_only", "M1_cache_only"


def arm(name, joules, accuracies=(0.8, 0.8, 0.8), **fields):
    pairs = enumerate(zip(joules, accuracies, strict=False))
    return [run(name, seed, j, a, **fields) for seed, (j, a) in pairs]


BASELINE = arm(BASE, [1000, 1100, 900])


def test_every_format_keeps_names_as_text(capsys):
    runs = simulated.study(
        np.random.default_rng(0), seeds=2, names=[BASE, "C0_baseline", "C1_cache"]
    )
    simulated.save(runs + [run(name, seed) for name in NASTY for seed in (0, 1)])
    report.main(["--pdf"])
    out, screen = Path("results/report"), capsys.readouterr().out
    page = Page((out / "report.html").read_text("utf-8"))
    rendered = Page(MarkdownIt().enable("table").render((out / "report.md").read_text("utf-8")))
    drawn = (out / "pareto.svg").read_text("utf-8")
    for name in NASTY:
        assert name in page.texts and name in rendered.texts and name in screen
    assert not {"script", "a", "em"} & (page.tags | rendered.tags)
    assert len(page.links) == 5 and all(link.startswith("data:") for link in page.links)
    assert "<script" not in drawn and ElementTree.fromstring(drawn).tag.endswith("svg")
    with (out / "summary.csv").open() as file:
        assert "'=SUM(A1)" in [row["variant_name"] for row in csv.DictReader(file)]
    assert r"\_x\_ 100\% \$y\$ \{\textbackslash{}z\} {[}a](b) &" in (out / "report.tex").read_text(
        "utf-8"
    )
    assert {path.stem for path in out.glob("*.pdf")} == {"savings", "waterfall", "curves", "pareto"}


@given(st.text("a_*`[]()<>&|\\~#!é1 ", min_size=1).map(lambda text: f"a{text}a"))
def test_markdown_text_round_trips(text):
    html = MarkdownIt().enable("table").render(f"| h |\n|-|\n| {formats.markdown_text(text)} |")
    assert text in Page(html).texts


def test_damaged_and_newer_records_are_named_skipped_and_kept(capsys):
    store = simulated.save(arm(BASE, [1, 2, 3, 4, 5], [0.8] * 5))
    paths = sorted(store.root.glob("runs/*/run.json"))
    newer = json.loads(paths[1].read_text()) | {"format_version": 99}
    wrong = json.loads(paths[2].read_text()) | {"totals": {"total_energy_j": "lots"}}
    contents = [paths[0].read_text()[:100], json.dumps(newer), json.dumps(wrong)]
    for path, text in zip(paths, contents, strict=False):
        path.write_text(text)
    paths[3].with_name("epochs.csv").write_bytes(b"epoch\n\xff\xfe")
    report.main(["--json"])
    found = json.loads(capsys.readouterr().out)
    assert found["sets"][0]["variants"][0]["runs"] == 2
    notes = " ".join(found["notes"])
    assert all(path.parent.name in notes for path in paths[:4]) and "newer e2am" in notes
    assert [path.read_text() for path in paths[:3]] == contents


def test_several_folders_merge_by_run(capsys):
    simulated.save(BASELINE[:2], "a")
    simulated.save(BASELINE[1:], "b")
    report.main(["a", "b", "--json", "--out", "both"])
    assert json.loads(capsys.readouterr().out)["sets"][0]["variants"][0]["runs"] == 3


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["nowhere"], "not a results folder"),
        (["."], "no finished run.*results"),
        (["--target", "75"], "0.75 or 75%"),
        (["--baseline", "M0"], f"Did you mean {BASE}"),
        (["--out", "results/results.csv/x"], "cannot write"),
    ],
)
def test_mistakes(argv, message):
    simulated.save(BASELINE)
    with pytest.raises(UserError, match=message):
        report.main(argv)


def test_analysis_never_imports_torch():
    simulated.save(BASELINE)
    result = python("-X", "importtime", "-m", "e2am", "report")
    assert result.returncode == 0 and "M0 baseline" in result.stdout
    assert " torch" not in result.stderr


def test_a_run_whose_process_is_dead_is_called_interrupted(capsys):
    unfinished = run(AMP, 0, status="running", config_key="abc123")
    store = simulated.save([run(BASE, 0), unfinished])
    with store.claim(unfinished.record):
        report.main([])
    assert "Runs left out: 1 running." in capsys.readouterr().out
    report.main([])
    assert "Runs left out: 1 interrupted." in capsys.readouterr().out


def test_the_margin_decides_what_is_no_difference(capsys):
    simulated.save(arm(BASE, [1000, 1100, 900]) + arm(AMP, [1030, 1134, 926]))
    for flags, verdict in (([], "costs"), (["--margin", "0.05"], "no difference (within 5%)")):
        report.main(flags)
        assert f"  {verdict}\n" in capsys.readouterr().out


@needs_latex
def test_names_in_any_script_compile():
    names = ["基线 baseline", "café þ ą 😀", "cr\r=1+1", 'a"b_c']
    simulated.save([simulated.run(name, seed) for name in names for seed in range(2)])
    report.main([])
    preamble = r"\documentclass{article}\usepackage{booktabs,adjustbox}\begin{document}"
    Path("paper.tex").write_text(preamble + r"\input{results/report/report}\end{document}")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stdout[-900:]
    assert "基线" in Path("results/report/curves.svg").read_text("utf-8").split("<text", 1)[1]
