"""A table reads alike in every form that people save it in."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from e2am.audit import audit, formats, grid, numbers, rows
from e2am.common.errors import UserError
from tests.support.audits import BODY, HEAD, PUBLISHED, by_rule, findings_in, written
from tests.support.processes import e2am
from tests.support.runs import ROOT


def grouped(cell, thousands=",", decimal="."):
    if not cell[:1].isdigit():
        return cell
    whole, point, fraction = cell.partition(".")
    return f"{int(whole):,}".replace(",", thousands) + (decimal if point else "") + fraction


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
    assert findings_in(FORMS[form]) == audit(str(PUBLISHED)).findings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["base", "modèle réduit", "größer"])
def test_a_short_table_reads_alike_in_every_usual_encoding(encoding, name):
    text = f"method,energy_j\nbaseline,1000 ± 200\namp {name},990 ± 200\n"
    assert [found["variants"] for found in findings_in(text.encode(encoding))] == [[f"amp {name}"]]


@pytest.mark.parametrize("note", [b"f\x81r", b"caf\xc3\xa9 \x8d", "省エネ".encode("shift_jis")])
def test_a_note_in_another_encoding_does_no_harm(note):
    table = b"method,energy_j,notes\nbase,9,%s\namp,5,\n"
    assert findings_in(table % note) == findings_in(table % b"plain")


@pytest.mark.parametrize("name", ["另户凑帆", "é", "Суви", "✅", "×", "猫", "CO₂ °C"])
def test_one_foreign_name_in_a_long_table_stays_itself(name):
    first = [name if cell.startswith("M0") else cell for cell in BODY[0]]
    assert findings_in(written(body=[first, *BODY[1:]]))[0]["variants"][0] == name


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


def test_a_guess_is_stated_and_a_flag_settles_it():
    Path("t.csv").write_text("Aufbau,energy,Dauer\nbase,0.07,2194\nTotal,0.07,2194\n")
    result = json.loads(e2am("audit", "t.csv", "--json").stdout)
    assert [text.split()[1] for text in result["assumptions"]] == ["are", "row", "has"]
    flags = ["--column", "energy=energy (J)", "--column", "Dauer=time (s)"]
    assert "implausible power" in e2am("audit", "t.csv", *flags).stdout
    with pytest.raises(UserError, match="no heading 'Zeit'"):
        audit("t.csv", renamed={"Zeit": "time (s)"})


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
        findings_in(content)


@given(st.decimals(0, 10**9, places=4), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_round_trip(value, marks):
    text = grouped(str(value), *marks)
    assert numbers.parse(text, None).value == float(value)
