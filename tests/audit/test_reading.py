"""The values that the audit reads from cells, headings and sections."""

from pathlib import Path

import pytest

from e2am.audit import audit, grid, rows
from e2am.common.errors import UserError

KWH = 3.6e6


def sheets(text, renamed=None):
    Path("table").write_text(text, "utf-8")
    (table,) = grid.read("table", renamed or {})
    return rows.sheets(table)


def energies(text, renamed=None):
    return {
        sheet.dataset: {variant.name: variant.values("energy") for variant in sheet.variants}
        for sheet in sheets(text, renamed)
    }


def markdown(*lines):
    head, *body = (f"| {line.replace('&', '|')} |" for line in lines)
    return "\n".join([head, "|--" * (head.count("|") - 1) + "|", *body])


def latex(*lines):
    return "\\begin{tabular}{lll}\n" + " \\\\\n".join(lines) + "\n\\end{tabular}"


def separated(*lines):
    return "\n".join(lines).replace("&", ";")


def value(form, heading, cell, role="energy"):
    (sheet,) = sheets(form(f"Method & {heading}", f"base & {cell}"))
    return sheet.variants[0].mean(role)


@pytest.mark.parametrize(
    ("form", "cell"),
    [
        *((separated, c) for c in ("55¹", "55¹,²", "¹55", "55ᵃ", "55 [1]", "55§", "55¹ ± 2²")),
        *((separated, c) for c in ("55 J¹", "5.5 × 10¹", "5.5e1²", "5.5×10^1")),
        *((markdown, c) for c in ("55<sup>1</sup>", "55<sup>[a](#a)</sup>", "55[^1]", "55$^{1}$")),
        *((markdown, c) for c in ("**55**<sup>1,2</sup>", "550 × 10<sup>-1</sup>", "55^1^")),
        *((latex, c) for c in (r"55\tnote{1}", "55$^{1}$", "$55^1$", r"55\textsuperscript{1}")),
        *((latex, c) for c in (r"55\footnote{of 3}", r"55\footnotemark[1]", r"55$^\dagger$")),
        *((latex, c) for c in ("$^{1}$55", r"$5.5\times10^{1}$\tnote{2}", r"55\phantom{0}")),
        *((latex, c) for c in (r"$55^{\pm 2}$", r"$55_{\pm 2}$", r"\scalebox{0.9}{55}")),
    ],
)
def test_a_footnote_mark_is_no_digit(form, cell):
    assert value(form, "Energy (J)", cell) == 55


@pytest.mark.parametrize(
    ("form", "heading", "cell", "role", "expected"),
    [
        (markdown, "Energy<sup>1</sup> (kJ)²", "2", "energy", 2e3),
        (markdown, "CO<sub>2</sub> (g)", "2", "co2", 2e-3),
        (markdown, "Energy (J)", "OOM<sup>1</sup>", "energy", None),
        (separated, "Energy", "1.2 (kWh)", "energy", 1.2 * KWH),
        (separated, "Energy", "1.2 ± 0.1 [kWh]", "energy", 1.2 * KWH),
        (separated, "Energy (J)", "900 (Wh) (-4%)", "energy", 0.9 * KWH),
        (separated, "Energy", "2 (mJ)", "energy", 2e-3),
        (separated, "Energy", "2 MJ*", "energy", 2e6),
        (separated, "Energy", "2 µJ", "energy", 2e-6),
        (separated, "Energy (J)", "2 (baseline)", "energy", 2),
        (separated, "Emissions", "2 (gCO₂e)", "co2", 2e-3),
        (separated, "Accuracy", "77 (%)", "accuracy", 0.77),
        (separated, "Energy (MWh)", "2", "energy", 2e3 * KWH),
        (separated, "energy_mWh", "2", "energy", 7.2),
        (separated, "energy_MJ", "2", "energy", 2e6),
        (separated, "Time", "1h 20m", "time", 4800),
        (separated, "Time (h)", "2d 1h 3min 4.5s", "time", 176_584.5),
        (separated, "Time", "20m", "time", 1200),
        (separated, "Time", "0:45:10", "time", 2710),
        (latex, r"{Energy (\si{\kilo\watt\hour})}", r"\num{1.2}", "energy", 1.2 * KWH),
        (latex, r"Energy [\unit{\kWh}]", "1.2", "energy", 1.2 * KWH),
        (latex, "Energy", r"\SI{60}{\milli\joule}", "energy", 0.06),
        (latex, "Time", r"\qty[mode=text]{2}{\hour}", "time", 7200),
    ],
)
def test_units_in_headings_and_cells(form, heading, cell, role, expected):
    assert value(form, heading, cell, role) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("form", "heading", "cell"),
    [
        *((separated, "Energy", c) for c in ("10³", "55 1", "55₁", "55①", "2 mj", "2 (kWh/epoch)")),
        (separated, "Energy", "1.2(3)"),
        *((separated, "Time", c) for c in ("45:10", "1.3M")),
        (markdown, "Energy", "55<sub>1</sub>"),
        (markdown, "Energy", "55[1](#note)"),
        (latex, "Energy", "$55_{1}$"),
        (latex, "Energy", r"\SI{2}{\joule\per\token}"),
    ],
)
def test_a_cell_with_two_readings_is_refused(form, heading, cell):
    with pytest.raises(UserError, match=f"2, {heading}: "):
        value(form, heading, cell)


def test_a_bare_figure_among_units_is_refused():
    with pytest.raises(UserError, match="only some cells of 'energy' have a unit"):
        sheets("method,energy\nbase,1.2 (kWh)\namp,0.9\n")


@pytest.mark.parametrize("heading", ["energy_mj", "ENERGY_MJ", "energy (mwh)"])
def test_milli_or_mega_is_not_guessed(heading):
    Path("table").write_text(f"variant,{heading},time_s\nbaseline,1200,0.5\namp,800,0.4\n")
    result = audit("table")
    assert [finding["rule"] for finding in result.findings] == ["single_run"]
    assert result.assumptions[0].startswith(f"'{heading}' has no certain unit")


@pytest.mark.parametrize(
    ("heading", "unit", "joules"),
    [
        ("energy_kwh", "kwh", KWH),
        ("Energy (J)", "joules", 1),
        ("GPU energy (kWh)", "(kWh)", KWH),
        ("energy_mj", "mJ", 1e-3),
        ("Energy (MWh)", "mwh", 1e3 * KWH),
        ("energy", "kWh", KWH),
    ],
)
def test_a_row_of_units_may_repeat_the_headings(heading, unit, joules):
    (sheet,) = sheets(f"method,seed,{heading},time_sec\n,-,{unit},s\nbase,0,1,2\n")
    assert (sheet.variants[0].mean("energy"), sheet.variants[0].mean("time")) == (joules, 2)


def test_a_row_of_units_that_contradicts_a_heading_needs_a_flag():
    text = "method,energy_j\n,kWh\nbase,1\n"
    with pytest.raises(UserError, match="another unit, kWh"):
        sheets(text)
    assert energies(text, {"energy_j": "energy (Wh)"}) == {None: {"base": [3600]}}


APART = {"A": {"base": [1000], "amp": [600]}, "B": {"base": [100], "amp": [60]}}


@pytest.mark.parametrize(
    "lines",
    [
        (r"\multirow{2}{*}{A} & base & 1000", "& amp & 600", "B & base & 100", "& amp & 60"),
        (
            *("& base & 1000", r"\multirow{-2}{*}{A} & amp & 600"),
            *("& base & 100", r"\multirow{-2}*[1pt]{\rotatebox{90}{B}} & amp & 60"),
        ),
        (
            *(r"A & \multirow{2}{*}{base} & 1000", "B & & 100"),
            *("A & & 600", r"B & \multirow{-2}{*}{amp} & 60"),
        ),
    ],
)
def test_a_cell_that_spans_rows_is_in_each(lines):
    assert energies(latex("Dataset & Method & Energy (J)", *lines)) == APART


@pytest.mark.parametrize(
    ("form", "title"),
    [
        (latex, r"\midrule \multicolumn{2}{l}{\textit{%s}}"),
        (latex, "& %s"),
        (markdown, "**%s** &"),
        (separated, "%s"),
        (separated, "# %s"),
    ],
)
def test_sections_with_the_same_names_are_audited_apart(form, title):
    lines = [title % "A", "base & 1000", "amp & 600", title % "B", "base & 100", "amp & 60"]
    assert energies(form("Method & Energy (J)", *lines)) == APART


def test_a_title_that_comes_again_is_another_section():
    text = "method,energy_j\nCNN\nA\nbase,9\nViT\nA\nbase,5\n"
    assert energies(text) == {"A": {"base": [9]}, "A (line 6)": {"base": [5]}}


def test_sections_of_different_methods_are_compared_and_that_is_stated():
    (sheet,) = sheets("method,energy_j\nTheirs\nbase,9\nOurs\namp,5\n")
    assert "('Theirs', 'Ours') open sections, which are compared as one" in sheet.assumptions[0]


def test_a_run_without_figures_is_no_section():
    text = "method,energy_j\nbase,9\namp,\nbase,8\namp,5\n"
    assert energies(text) == {None: {"base": [9, 8], "amp": [5]}}


@pytest.mark.parametrize(
    "labels",
    [("qa", "qa", "sum", "sum"), ("qa", "", "ner", ""), ("8-bit", "8-bit", "4-bit", "4-bit")],
)
def test_an_unknown_column_of_text_parts_rows_of_one_name(labels):
    text = "kind,method,energy_j\n{},base,1000\n{},amp,600\n{},base,100\n{},amp,60\n"
    expected = {f"kind={labels[0]}": APART["A"], f"kind={labels[2]}": APART["B"]}
    assert energies(text.format(*labels)) == expected
    assert "'kind' are audited apart" in sheets(text.format(*labels))[0].assumptions[0]


def test_flags_pool_rows_and_part_them():
    text = "model,quantization,energy_j\nllama,fp16,9\nllama,int8,5\n"
    assert len(energies(text)) == 2
    assert energies(text, {"quantization": "other"}) == {None: {"llama": [9, 5]}}
    text = "model,bits,energy_j\nllama,16,9\nllama,8,5\n"
    assert "HEADING=condition" in sheets(text)[0].assumptions[0]
    assert list(energies(text, {"bits": "condition"})) == ["condition=16", "condition=8"]


@pytest.mark.parametrize(
    "table",
    [
        "run_id,notes/a,warm/b,cold",
        "started,speed/2024-01-01T10:00,31 tok per s/2024-01-01T11:00,32 tok per s",
        "seed,checkpoint/0,a.pt/1,b.pt",
    ],
)
def test_what_differs_between_any_two_runs_parts_nothing(table):
    text = "method,energy_j,{}\nbase,9,{}\nbase,8,{}\n".format(*table.split("/"))
    assert energies(text) == {None: {"base": [9, 8]}}
