"""The faults that the audit finds in a table."""

import json

import numpy as np
import pytest

from e2am.audit import audit
from tests.support import simulated
from tests.support.audits import BODY, HEAD, PUBLISHED, by_rule, findings_in, written
from tests.support.processes import e2am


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


def test_models_are_audited_apart():
    other = [["resnet50", *row[1:]] for row in BODY]
    found = findings_in(written(body=BODY + other))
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
        f
        for f in findings_in(written(body=[first, *BODY[1:]]))
        if f["rule"] == "inconsistent_units"
    )
    assert found["variants"] == ["M0_baseline_fp32"] and message in found["message"]


def test_the_rules_know_no_particular_table():
    found = findings_in(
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
    assert by_rule(findings_in(table.replace("/", "\n")), 99).get(rule) == expected


def test_codecarbons_file_has_known_units_and_a_flush_is_no_repeat():
    head = "timestamp,project_name,run_id,duration,emissions,energy_consumed,cloud_region\n"
    runs = [("baseline", "a", 1), ("baseline", "a", 2), ("amp", "b", 1)]
    body = "".join(f"t,{name},{run},{1000 * n},{0.01 * n},{0.03 * n},\n" for name, run, n in runs)
    assert by_rule(findings_in(head + body), 9) == {"single_run": [["baseline", "amp"]]}


def test_runs_that_a_budget_cut_are_not_pooled_with_whole_ones():
    whole = [("base", 44, 46, 54, ""), ("cache", 52, 45, 41, "")]
    lines = [
        f"{name},{seed},{joules},{stop}"
        for name, *costs, stop in [*whole, ("cache", 18, 17, 18, "max_energy_j")]
        for seed, joules in enumerate(costs)
    ]
    found = by_rule(findings_in("\n".join(["variant,seed,energy_j,stopped_by", *lines])), 99)
    assert found["effect_within_noise"] == [["cache"]]
    assert ["cache", "cache (stopped_by=max_energy_j)"] in found["confounded_settings"]


def test_full_is_no_twin_of_the_only_other_technique():
    table = "method,energy (kJ)\nbaseline,163.1\namp,91.2\nfull,100.9\n"
    assert list(by_rule(findings_in(table))) == ["single_run"]


def test_a_sound_table_of_ours_has_no_faults():
    names = ["M0_baseline_fp32", "M2_amp_only", "C0_baseline"]
    simulated.save(simulated.study(np.random.default_rng(0), {"amp": 0.5}, names=names))
    assert set(by_rule(audit("results/results.csv").findings)) == {"empty_column"}
