import csv
import json
import math
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.stats
import simulated
from helpers import python
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from simulated import run

from e2am.analysis import cohorts, formats, plots, report, stats, study
from e2am.errors import UserError
from e2am.text_table import Table, print_table

BASE, AMP, CACHE = "M0_baseline_fp32", "M2_amp_only", "M1_cache_only"


def analyse(runs, **options):
    return study.analyse_all(cohorts.gather(runs), **options)


def variants(runs, **options):
    (found,) = analyse(runs, **options)
    return {variant.name: variant for variant in found.variants}


def arm(name, joules, accuracies=(0.8, 0.8, 0.8), **fields):
    pairs = enumerate(zip(joules, accuracies, strict=False))
    return [run(name, seed, j, a, **fields) for seed, (j, a) in pairs]


BASELINE = arm(BASE, [1000, 1100, 900])


def test_changes_match_scipys_paired_test():
    ours, scores = [520, 560, 440], [0.81, 0.79, 0.83]
    found = variants(BASELINE + arm(AMP, ours, scores)[::-1])[AMP].vs_baseline
    oracle = scipy.stats.ttest_rel(np.log(ours), np.log([1000, 1100, 900]))
    assert found.energy.p == pytest.approx(oracle.pvalue)
    assert [found.energy.low, found.energy.high] == pytest.approx(
        np.expm1(oracle.confidence_interval())
    )
    interval = scipy.stats.ttest_rel(scores, [0.8] * 3).confidence_interval()
    assert (found.accuracy.low, found.accuracy.high) == pytest.approx(tuple(interval))


def test_welch_matches_scipy():
    a, b = [1.0, 1.4, 0.9], [2.0, 3.5, 2.2, 2.9]
    found = stats.welch((stats.spread(a), 3), (stats.spread(b), 4))
    oracle = scipy.stats.ttest_ind(a, b, equal_var=False)
    assert (found.p, found.low, found.high) == pytest.approx(
        (oracle.pvalue, *oracle.confidence_interval())
    )


def test_a_sweep_over_settings_is_compared_with_its_first_row():
    sweep = arm("custom_none", [1000, 1100, 900], train={"batch_size": 32})
    first, second = variants(sweep + arm("custom_none", [500, 555, 449])).values()
    found = second.vs_baseline
    assert (found.reference, found.verdict, found.confounded_by) == (first.name, "saves", [])


def test_holm():
    assert stats.holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@given(st.lists(st.floats(0, 1), max_size=20))
def test_holm_lies_between_raw_and_bonferroni(raw):
    for p, adjusted in zip(raw, stats.holm(raw), strict=True):
        assert p <= adjusted <= min(1, p * len(raw))


def test_intervals_cover_the_truth_95_percent_of_the_time():
    random, covered = np.random.default_rng(0), []
    factors = {"amp": 0.55, "l1": 1.1, "grad_accum": 0.9}
    for _ in range(100):
        for name, variant in variants(simulated.study(random, factors, epochs=1)).items():
            if found := variant.vs_baseline:
                on = simulated.VARIANTS[name]["techniques"]
                truth = math.prod(factors.get(technique, 1) for technique in on) - 1
                covered.append(
                    [
                        found.energy.low < truth < found.energy.high,
                        found.accuracy.low < 0 < found.accuracy.high,
                    ]
                )
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.02)


def test_studies_without_an_effect_seldom_show_a_saving():
    random = np.random.default_rng(1)

    def any_saving():
        found = variants(simulated.study(random, epochs=1)).values()
        return any(
            c and "saves" in c.verdict for v in found for c in (v.vs_baseline, v.vs_previous)
        )

    assert np.mean([any_saving() for _ in range(200)]) <= 0.05


@pytest.mark.parametrize(
    ("runs", "verdict", "reason"),
    [
        (arm(AMP, [500, 555, 449]), "saves", None),
        (arm(AMP, [500, 555, 449], [0.7, 0.71, 0.69]), "saves but is less accurate", None),
        (arm(AMP, [500, 555, 449], [0.1, 0.7, 0.6]), "saves", "may be less accurate"),
        (arm(AMP, [1500, 1660, 1349]), "costs", None),
        (arm(AMP, [900, 1200, 880]), "cannot tell", None),
        (arm(AMP, [500, 555, 449], inactive=["amp"]), "did not act", "amp"),
        (arm(AMP, [500]), "cannot tell", "one seed"),
        (arm(AMP, [500]) + arm(AMP, [501]) + arm(AMP, [499]), "cannot tell", "one seed"),
        ([run(AMP, 7), run(AMP, 8)], "cannot tell", "no seed in common"),
        (arm(AMP, [None] * 3), "cannot tell", "no energy reading"),
        (arm(AMP, [0.0] * 3), "cannot tell", "no energy reading"),
        ([*arm(AMP, [500, 550]), run(AMP, 2, status="diverged")], "cannot tell", "a run diverged"),
        (
            arm(AMP, [990, 1089, 891]) + arm("C0_baseline", [1050, 1040, 950]),
            "cannot tell",
            "within the noise floor",
        ),
    ],
)
def test_verdicts(runs, verdict, reason):
    found = variants(BASELINE + runs)[AMP].vs_baseline
    assert (found.verdict, found.reason) == (verdict, reason)


def test_steps_and_twins():
    runs = simulated.study(np.random.default_rng(0), {"amp": 0.5}, seeds=5, inactive=["eag"])
    (found,) = analyse(runs)
    by_id = {variant.name[:2]: variant for variant in found.variants}
    assert [(a[:2], b[:2]) for a, b in found.twins] == [("M0", "C0"), ("M1", "C1"), ("M7", "C6")]
    assert found.noise_floor == pytest.approx(0.02 * math.sqrt(2), rel=0.4)
    steps = [by_id[f"C{n}"].vs_previous for n in range(1, 7)]
    assert [step.reference[:2] for step in steps] == [f"C{n}" for n in range(6)]
    assert [step.verdict for step in steps] == [
        "cannot tell",
        "saves",
        *["cannot tell"] * 3,
        "did not act",
    ]
    assert by_id["C6"].vs_baseline.reference == "C0_baseline"
    assert by_id["M7"].vs_baseline.reference == BASE


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"hardware": {"device": "cuda", "gpu": "Another GPU"}}, "hardware"),
        (
            {"energy": {"source": "gpu:nvml_sampled", "carbon_intensity_g_per_kwh": 475}},
            "energy source",
        ),
        (
            {"energy": {"source": "gpu:nvml_counter", "carbon_intensity_g_per_kwh": 56}},
            "carbon intensity",
        ),
        ({"data": {"fingerprint": "beef"}}, "data"),
        ({"train": {"epochs": 5}}, "budget"),
        ({"engine": "fast"}, "engine"),
        ({"model_name": "resnet18"}, "model"),
    ],
)
def test_unlike_runs_are_never_compared_and_the_report_says_why(change, why):
    first, second = analyse(BASELINE + arm(AMP, [500, 550], **change))
    assert [len(first.variants), len(second.variants)] == [1, 1]
    assert second.variants[0].vs_baseline is None
    assert f"differs in {why} (" in second.notes[0]


def test_other_settings_are_not_pooled_and_mark_a_comparison_as_confounded():
    runs = BASELINE + arm(AMP, [500, 550, 450]) + arm(AMP, [300, 330], train={"batch_size": 256})
    found = variants(runs)
    same, doubled = (found[f"{AMP} (train.batch_size={size})"] for size in (128, 256))
    assert (same.vs_baseline.confounded_by, same.seeds) == ([], 3)
    assert doubled.vs_baseline.confounded_by == ["train.batch_size"]


def test_the_cheapest_reaches_the_target_in_every_run_and_never_diverged():
    runs = BASELINE + arm(CACHE, [800, 880, 720])
    runs += [*arm(AMP, [100, 100]), run(AMP, 2, 1.0, status="diverged")]
    runs += arm("M6_eag_only", [100] * 3, [0.8, 0.8, 0.6])
    (found,) = analyse(runs, target=0.69)
    assert found.cheapest == CACHE
    costs = [v.energy_to_target_j and v.energy_to_target_j.mean for v in found.variants]
    assert costs == [750, 600, None, None]
    assert [v.runs_at_target for v in found.variants] == [3, 3, 2, 2]
    assert analyse(runs)[0].target_accuracy == 0.8


def test_a_busy_machine_is_flagged():
    (found,) = analyse([run(BASE, 0, totals={"other_load_cores": 0.9}), run(BASE, 1)])
    assert f"Other work kept the machine busy during: {BASE} (1 run)." in found.notes


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1))
def test_pareto_front(points):
    def beaten(p):
        return any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)

    assert plots.pareto_front(points) == sorted({p for p in points if not beaten(p)})


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


NASTY = ["<script>x</script>", "=SUM(A1)", "a|b", "_x_ 100% $y$ {\\z} [a](b)"]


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


def test_a_narrow_terminal_splits_no_figure(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    print_table(Table("T", ["Variant", "Energy"], [["v" * 36, "10.0 ± 0.1 kJ"]]))
    assert capsys.readouterr().out.splitlines()[3:5] == ["v" * 36, "  10.0 ± 0.1 kJ"]


def test_analysis_never_imports_torch():
    simulated.save(BASELINE)
    result = python("-X", "importtime", "-m", "e2am", "report")
    assert result.returncode == 0 and BASE in result.stdout
    assert " torch" not in result.stderr
