"""Headings that name a unit, a part or a median."""

from pathlib import Path

import pytest

from e2am.audit import audit
from e2am.audit.columns import Meaning, meanings


@pytest.mark.parametrize(
    ("heading", "expected"),
    [
        ("mean_gpu_joules", Meaning("energy", 1, True)),
        ("avg_gpu_energy_kj", Meaning("energy", 1e3, True)),
        ("gpu_joules_mean", Meaning("energy", 1, True)),
        ("energy_gpu_j", Meaning("energy", 1, True)),
        ("GPU J", Meaning("energy", 1, True)),
        ("CPU Wh", Meaning("energy", 3600, True)),
        ("joules_per_query", Meaning("energy", 1, True)),
        ("Energy per token (mJ)", Meaning("energy", 1e-3, True)),
        ("total_kwh", Meaning("energy", 3.6e6)),
        ("median_seconds", Meaning("time", 1, True)),
        ("elapsed_s", Meaning("time", 1)),
        ("Hours", Meaning("time", 3600)),
        *((name, None) for name in ("min", "joules_per_second", "tokens_per_joule", "gpu_watts")),
        *((name, None) for name in ("train_accuracy", "images_per_sec", "gpu_count", "median")),
    ],
)
def test_a_heading(heading, expected):
    assert meanings([heading]).get(0) == expected


def test_a_total_comes_before_the_gpus_part_and_that_before_the_cpus():
    assert list(meanings(["cpu_joules", "gpu_joules"])) == [1]
    assert list(meanings(["gpu_joules", "total_joules", "median_seconds", "mean_seconds"])) == [
        1,
        3,
    ]


def test_a_table_of_gpu_joules_is_read_and_its_short_row_is_named():
    lines = ["route_id,queries,success_rate,mean_gpu_joules,median_seconds"]
    lines += ["plain,100,0.2,50.5,1.4", "search,100,0.3,150.2,3.4", "checked,100,0.4,180.9"]
    Path("t.csv").write_text("\n".join(lines))
    result = audit("t.csv")
    assert [finding["variants"] for finding in result.findings] == [["plain", "search", "checked"]]
    assert "'mean_gpu_joules' stands in for the total energy" in result.assumptions
    assert any(text.endswith("at the end: line 4") for text in result.assumptions)


def test_headings_in_words_and_in_any_order():
    Path("t.csv").write_text(
        "Median Seconds,Mean Gpu Joules,Route Id\n1.4,50.5,plain\n3.4,150,search"
    )
    assert [finding["variants"] for finding in audit("t.csv").findings] == [["plain", "search"]]
