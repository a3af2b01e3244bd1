import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from e2am.audit import audit, grid, numbers
from e2am.common.errors import UserError
from tests.support import simulated
from tests.support.processes import e2am
from tests.support.runs import ROOT

PUBLISHED = ROOT / "results" / "reference" / "published.csv"

HEAD, *BODY = csv.reader(io.StringIO(PUBLISHED.read_text()))


def of(content):
    Path("table").write_bytes(content if isinstance(content, bytes) else content.encode())
    return audit("table")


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
    "parquet": pd.read_csv(PUBLISHED).to_parquet(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_findings(form):
    assert of(FORMS[form]) == audit(str(PUBLISHED))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["base", "modèle réduit", "größer"])
def test_a_short_table_reads_alike_in_every_usual_encoding(encoding, name):
    text = f"method,energy_j\nbaseline,1000 ± 200\namp {name},990 ± 200\n"
    assert [finding["variants"] for finding in of(text.encode(encoding))] == [[f"amp {name}"]]


@pytest.mark.parametrize("note", [b"f\x81r", b"caf\xc3\xa9 \x8d", "省エネ".encode("shift_jis")])
def test_a_note_in_another_encoding_does_no_harm(note):
    table = b"method,energy_j,notes\nbase,9,%s\namp,5,\n"
    assert of(table % note) == of(table % b"plain")


def test_models_are_audited_apart():
    other = [["resnet50", *row[1:]] for row in BODY]
    found = of(written(body=BODY + other))
    single = audit(str(PUBLISHED))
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
            "method,energy_j/cache,5/full without amp,9/full precision,7",
            "twins_disagree",
            [["cache", "full without amp"]],
        ),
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


def test_a_sound_table_of_ours_has_no_faults():
    names = ["M0_baseline_fp32", "M2_amp_only", "C0_baseline"]
    simulated.save(simulated.study(np.random.default_rng(0), {"amp": 0.5}, names=names))
    assert set(by_rule(audit("results/results.csv"))) == {"empty_column"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no heading row"),
        ("a,b\n1,2\n", "no heading row"),
        ("variant,energy_j\n", "no rows"),
        ("model,energy_j\nx,1\n", "no column of names"),
        ("variant,energy_j\na,1\nb,1 or 2\n", "line 3, energy_j: '1 or 2' is not a number"),
        ("variant;energy_j\na;1,234\n", "line 2.*--decimal"),
        ("variant,energy_j\na,1,234.5\n", "line 2 has 3 cells"),
        ("variant,energy_j\n" + "a,1\n" * (grid.MAX_ROWS + 1), "more than 20,000 rows"),
        (b"x" * (grid.MAX_BYTES + 1), "larger than 20 MiB"),
        (b"PK\x03\x04\x14\x00\x00\x00", "save a workbook as CSV"),
        (FORMS["parquet"][:500], "truncated"),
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
