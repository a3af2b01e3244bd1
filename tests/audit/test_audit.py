import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from e2am.audit import audit, formats, grid, numbers, rows
from e2am.common.errors import UserError
from tests.support import simulated
from tests.support.processes import e2am
from tests.support.runs import ROOT

PUBLISHED = ROOT / "results" / "reference" / "published.csv"

HEAD, *BODY = csv.reader(io.StringIO(PUBLISHED.read_text()))


def of(content):
    Path("table").write_bytes(content if isinstance(content, bytes) else content.encode())
    return audit("table").findings


def by_rule(findings, length=2):
    found = {}
    for finding in findings:
        found.setdefault(finding["rule"], []).append(
            [name[:length] for name in finding["variants"]]
        )
    return found


def test_each_fault_of_the_published_table():
    result = e2am("audit", "-", "--json", input=PUBLISHED.read_text())
    found = by_rule(json.loads(result.stdout)["findings"])
    assert len(found.pop("single_run")[0]) == 15
    noisy = {name for (name,) in found.pop("effect_within_noise")}
    assert {"M1", "M5", "M6"} <= noisy and not {"M2", "C2"} & noisy
    assert found == {
        "twins_disagree": [["M0", "C0"], ["M1", "C1"], ["M7", "C6"]],
        "contaminated_memory": [["M0", "C0", "M5"]],
        "technique_did_nothing": [["M4", "M7", "C5", "C6"], ["M6", "M7", "C6"]],
        "confounded_settings": [["M2"], ["C2"]],
        "stack_costs_more": [["M7", "C3", "C4"], ["C6", "C3", "C4"]],
        "empty_column": [[]],
        "no_validation_split": [[]],
    }


def grouped(cell, thousands=",", decimal="."):
    if not cell[:1].isdigit():
        return cell
    whole, point, fraction = cell.partition(".")
    return f"{int(whole):,}".replace(",", thousands) + (decimal if point else "") + fraction


def written(separator=",", cell=str, head=HEAD, body=BODY):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([head, *([cell(c) for c in r] for r in body)])
    return text.getvalue()


def viewer_cell(cell):
    return grouped(cell) or "null"


RENAMED = {"dataset_name": "dataset", "best_accuracy": "best_top1", "variant_name": "Variant"}

RENAMED |= {"total_energy_j": "Energy (J)", "total_energy_kwh": "Energy (kWh)"}

TYPED = [
    f"{h}\n" + ("stringclasses\n2 values" if n < 4 else "float64\n0.7\n163k")
    for n, h in enumerate(HEAD)
]

FRAME = pd.DataFrame(BODY, columns=HEAD)


def workbook():
    with pd.ExcelWriter(buffer := io.BytesIO(), engine="openpyxl") as writer:
        pd.read_csv(PUBLISHED).to_excel(
            writer, sheet_name="runs", startrow=2, startcol=1, index=False
        )
        writer.sheets["runs"]["A1"] = "My energy study"
        writer.book.create_sheet("empty")
    return buffer.getvalue()


FORMS = {
    "semicolons and decimal commas": written(";", lambda c: grouped(c, "", ",")),
    "thousands commas": written(",", grouped),
    "thousands points": written(";", lambda c: grouped(c, ".", ",")),
    "thousands spaces": written(";", lambda c: grouped(c, "\u202f", ",")),
    "a BOM": "\ufeff" + written(),
    "a title and notes": "Energy, time and accuracy of my model,,\n\n"
    + written()
    + "\nSource: me\n",
    "empty rows": "\n" + written().replace("\n", "\n,,,,\r\n\n"),
    "Excel's Unicode text": written("\t").encode("utf-16"),
    "other headings": written(head=[RENAMED.get(h, h) for h in HEAD]),
    "Markdown": "# Results\n\n"
    + "\n".join(f"| {' | '.join(r)} |" for r in [HEAD, [":--"] * 16, *BODY]).replace(
        "0.7877", "**0.7877**"
    ),
    "aligned": "\n".join("  ".join((c or "NaN").ljust(40) for c in row) for row in [HEAD, *BODY]),
    "pasted, typed headings": "\n\t".join(TYPED)
    + "\n"
    + written("\t", viewer_cell).split("\n", 1)[1],
    "pasted, a cell a line": "\n".join([*TYPED, *(viewer_cell(c) for row in BODY for c in row)]),
    "pasted, with bars": "\n".join(
        " | ".join(r) + " |"
        for r in [
            [t.replace("\n", " ") for t in TYPED],
            *([viewer_cell(c) for c in r] for r in BODY),
        ]
    ),
    "a workbook with a title and an empty sheet": workbook(),
    "HTML": "<h2>Results</h2>" + FRAME.to_html(index=False),
    "LaTeX": FRAME.to_latex(index=False, escape=True).replace("0.7877", r"\textbf{0.7877}"),
    "on its side": written(
        head=next(zip(HEAD, *BODY, strict=True)), body=list(zip(HEAD, *BODY, strict=True))[1:]
    ),
    "the viewer's page, wrapped": "Rows: 15\n\n"
    + " | ".join(TYPED)
    + " |\n"
    + "|---" * 16
    + "|\n"
    + "".join(" | ".join(map(viewer_cell, row)) + " |\n" for row in BODY),
    "parquet": pd.read_csv(PUBLISHED).to_parquet(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_findings(form):
    assert of(FORMS[form]) == audit(str(PUBLISHED)).findings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["base", "modèle réduit", "größer"])
def test_a_short_table_reads_alike_in_every_usual_encoding(encoding, name):
    text = f"method,energy_j\nbaseline,1000 ± 200\namp {name},990 ± 200\n"
    assert [finding["variants"] for finding in of(text.encode(encoding))] == [[f"amp {name}"]]


@pytest.mark.parametrize("note", [b"f\x81r", b"caf\xc3\xa9 \x8d", "省エネ".encode("shift_jis")])
def test_a_note_in_another_encoding_does_no_harm(note):
    table = b"method,energy_j,notes\nbase,9,%s\namp,5,\n"
    assert of(table % note) == of(table % b"plain")


@pytest.mark.parametrize("name", ["另户凑帆", "é", "Суви", "✅"])
def test_one_foreign_name_in_a_long_table_stays_itself(name):
    first = [name if cell.startswith("M0") else cell for cell in BODY[0]]
    assert of(written(body=[first, *BODY[1:]]))[0]["variants"][0] == name


def test_models_are_audited_apart():
    other = [["resnet50", *row[1:]] for row in BODY]
    found = of(written(body=BODY + other))
    single = audit(str(PUBLISHED)).findings
    assert found == single + [finding | {"model": "resnet50"} for finding in single]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("total_energy_kwh", "45.298", "different amounts"),
        ("best_accuracy", "77.81", "percentages"),
        ("total_co2_kg", "21.517", "grams"),
        ("total_time_sec", "36.57", "power"),
    ],
)
def test_inconsistent_units(column, value, message):
    first = [
        value if heading == column else cell for heading, cell in zip(HEAD, BODY[0], strict=True)
    ]
    (found,) = (
        f for f in of(written(body=[first, *BODY[1:]])) if f["rule"] == "inconsistent_units"
    )
    assert found["variants"] == ["M0_baseline_fp32"] and message in found["message"]


def test_the_rules_know_no_particular_table():
    found = of(
        "method,Energy (kJ),accuracy %,batch size,notes\n"
        "baseline,100 ± 1,90,64,\nmixup,60 ± 1,91,128,\nA1_distill,80 ± 1,90,64,\n"
        "B1_distill,90 ± 1,90,64,\n"
    )
    found = by_rule(found, 20)
    assert found["confounded_settings"] == [["mixup"]]
    assert found["twins_disagree"] == [["A1_distill", "B1_distill"]]
    assert "single_run" not in found and "inconsistent_units" not in found


@pytest.mark.parametrize(
    ("table", "rule", "expected"),
    [
        (
            "run,experiment,method,energy_j/1,x,baseline,9/2,x,amp,6",
            "single_run",
            [["baseline", "amp"]],
        ),
        (
            "method,GPU energy (kWh)/M0_base,1/C0_base,1.5",
            "twins_disagree",
            [["M0_base", "C0_base"]],
        ),
        ("method,accuracy/base,0.5", "empty_column", [[]]),
        ("method,Energy (mJ),energy_j/base,2000,2", "inconsistent_units", None),
        ("method,energy_j/FP16,6/BF16,7/bs32_amp,3/bs64_amp,1", "twins_disagree", None),
        (
            "method,energy_j,params,nonzero/no pruning,1,9,9/pruning,1,9,9",
            "technique_did_nothing",
            [["pruning"]],
        ),
        (
            "method,energy_j/cache,5/amp,5/full without amp,9/full precision,7/l1,5/pruning,9",
            "twins_disagree",
            None,
        ),
        ("method,energy_j/v1_cnn,5/v2_cnn,9/bert,5/bert-base,9", "twins_disagree", None),
        ("method,energy_j/llama,5/llama 8B,6/llama 8B chat,9", "stack_costs_more", None),
        ("method,energy,time,co2/a,0.07,2194,27/b,0.04,1278,16", "inconsistent_units", None),
        ("method,gpu_energy_j,co2_kg/a,1000,1/b,900,0.5", "inconsistent_units", None),
        ("method,energy_j/base,100 (3)/amp,99 (3)", "effect_within_noise", [["amp"]]),
        ("method,energy_j/base,100/amp,60 (-40%)", "single_run", [["base", "amp"]]),
        (
            "method,energy_j/baseline,1000 ± 200/amp,990 ± 200/l1,90 ± 9",
            "effect_within_noise",
            [["amp"]],
        ),
        (
            "method,energy_j,energy_std,runs/base,100,20,3/amp,99,20,3",
            "effect_within_noise",
            [["amp"]],
        ),
        (
            "method,seed,energy_j/base,0,9/base,1,11/amp,2,8/amp,3,11",
            "effect_within_noise",
            [["amp"]],
        ),
        (
            "model,method,energy_j/a,base,9/,amp,5/b,base,99/,amp,50",
            "single_run",
            [["base", "amp"]] * 2,
        ),
        (
            "# A/method,energy_j/base,9/amp,5//# B/method,energy_j/base,99/amp,5",
            "single_run",
            [["base", "amp"]] * 2,
        ),
        ("method,energy_j/base,OOM/amp,900*", "empty_column", [["base"]]),
        (
            "method,energy_j/base,1e300/amp,1e-300/C0_base,1e-300",
            "twins_disagree",
            [["base", "C0_base"]],
        ),
    ],
)
def test_tables_of_other_shapes(table, rule, expected):
    assert by_rule(of(table.replace("/", "\n")), 99).get(rule) == expected


def test_codecarbons_file_has_known_units_and_a_flush_is_no_repeat():
    head = "timestamp,project_name,run_id,duration,emissions,energy_consumed,cloud_region\n"
    runs = [("baseline", "a", 1), ("baseline", "a", 2), ("amp", "b", 1)]
    body = "".join(f"t,{name},{run},{1000 * n},{0.01 * n},{0.03 * n},\n" for name, run, n in runs)
    assert by_rule(of(head + body), 9) == {"single_run": [["baseline", "amp"]]}


def test_a_readme_whose_rows_are_models_and_whose_other_tables_are_named():
    Path("README.md").write_text(
        "# Tool\n\n| Flag | Meaning |\n|--|--|\n| -x | y |\n\n## Results\n\n"
        "| Model | Energy (Wh) |\n|:-|-:|\n| [**CNN**](a.md) | 7.1 × 10⁻³ |\n| `ViT` | 0 |\n",
        "utf-8",
    )
    result = audit("README.md")
    assert by_rule(result.findings, 9) == {
        "single_run": [["CNN", "ViT"]],
        "empty_column": [["ViT"]],
    }
    assert result.assumptions[0].startswith("Not read: Tool: found no heading of figures")


def test_latex_with_merged_cells_and_two_rows_of_headings():
    text = r"""\begin{tabular}{@{}ll*{2}{r}@{}} \toprule
    Model & Method & \multicolumn{1}{c}{Energy} & \makecell{Test\\accuracy} \\ % a & b
    & & (kJ) & (\%) \\ \cmidrule(lr){3-4}
    \multirow{2}{*}{A} & baseline~\cite{x} & $1{,}000.0 \pm 200$ & 77 \\
    & amp & $\mathbf{9.9 \times 10^{2}}$ & 78 \\[2pt] \bottomrule \end{tabular}"""
    Path("t.tex").write_text(text)
    (sheet,) = rows.sheets(*grid.read("t.tex", {}))
    read = [
        (v.name, v.mean("energy"), v.energy_spread(), v.mean("accuracy")) for v in sheet.variants
    ]
    assert read == [("baseline", 1e6, 2e5, 0.77), ("amp", 9.9e5, None, 0.78)] and sheet.model == "A"


def test_our_own_report_is_read_table_by_table():
    result = audit(str(ROOT / "results/ablation/report/report.md"))
    found = {(f["rule"], f["dataset"]) for f in result.findings if "3 seeds" in f["dataset"]}
    titles = ("Individual techniques, 3 seeds", "Cumulative ablation, 3 seeds")
    assert found == {("effect_within_noise", title) for title in titles}


def test_runs_that_a_budget_cut_are_not_pooled_with_whole_ones():
    whole = [("base", 44, 46, 54, ""), ("cache", 52, 45, 41, "")]
    lines = [
        f"{name},{seed},{joules},{stop}"
        for name, *costs, stop in [*whole, ("cache", 18, 17, 18, "max_energy_j")]
        for seed, joules in enumerate(costs)
    ]
    found = by_rule(of("\n".join(["variant,seed,energy_j,stopped_by", *lines])), 99)
    assert found["effect_within_noise"] == [["cache"]]
    assert ["cache", "cache (stopped_by=max_energy_j)"] in found["confounded_settings"]


def test_full_is_no_twin_of_the_only_other_technique():
    table = "method,energy (kJ)\nbaseline,163.1\namp,91.2\nfull,100.9\n"
    assert list(by_rule(of(table))) == ["single_run"]


def test_a_guess_is_stated_and_a_flag_settles_it():
    Path("t.csv").write_text("Aufbau,energy,Dauer\nbase,0.07,2194\nTotal,0.07,2194\n")
    result = json.loads(e2am("audit", "t.csv", "--json").stdout)
    assert [text.split()[1] for text in result["assumptions"]] == ["are", "row", "has"]
    flags = ["--column", "energy=energy (J)", "--column", "Dauer=time (s)"]
    assert "implausible power" in e2am("audit", "t.csv", *flags).stdout
    with pytest.raises(UserError, match="no heading 'Zeit'"):
        audit("t.csv", renamed={"Zeit": "time (s)"})


def test_a_sound_table_of_ours_has_no_faults():
    names = ["M0_baseline_fp32", "M2_amp_only", "C0_baseline"]
    simulated.save(simulated.study(np.random.default_rng(0), {"amp": 0.5}, names=names))
    assert set(by_rule(audit("results/results.csv").findings)) == {"empty_column"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no heading row"),
        ("a,b\n1,2\n", "no heading of figures.* among: a, b"),
        ("variant,energy_j\n", "no rows"),
        ("time,energy_j\n2,1\n", "no column of names"),
        ("variant,energy_j\na,1\nb,1 or 2\n", "line 3, energy_j: '1 or 2' is not a number"),
        ("variant;energy_j\na;1,234\n", "line 2.*--decimal"),
        ("variant,energy_j\na,1,234.5\n", "line 2 has 3 cells"),
        ("variant,energy_j\n" + "a,1\n" * (formats.MAX_ROWS + 1), "more than 20,000 rows"),
        (b"x" * (formats.MAX_BYTES + 1), "larger than 20 MiB"),
        (b"PK\x03\x04\x14\x00\x00\x00", "not a whole .xlsx"),
        (FORMS["parquet"][:500], "not a whole .xlsx or parquet"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_named(content, message):
    with pytest.raises(UserError, match=f"cannot audit table: .*{message}"):
        of(content)


@given(st.decimals(0, 10**9, places=4), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_round_trip(value, marks):
    text = grouped(str(value), *marks)
    assert numbers.parse(text, None).value == float(value)
