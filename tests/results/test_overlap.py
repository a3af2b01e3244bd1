from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from e2am.commands import report
from e2am.results import overlap
from e2am.results.record import Energy, Record, Span
from tests.support import simulated
from tests.support.processes import python

SPANS = st.tuples(st.integers(0, 20), st.integers(1, 6), st.sampled_from("ab"))


@given(st.lists(SPANS, max_size=8))
def test_overlap_is_found_as_by_comparing_every_pair(spans):
    names = dict.fromkeys(("model_name", "dataset_name", "method_group", "variant_name"), "x")
    records = [
        Record(run_id="r", energy=Energy(spans=[Span(began=t, ended=t + d, counters=[c])]), **names)
        for t, d, c in spans
    ]
    overlap.mark(records)
    for record, (t, d, c) in zip(records, spans, strict=True):
        met = sum(c == c2 and t < t2 + d2 and t2 < t + d for t2, d2, c2 in spans)
        assert record.overlapped == (met > 1)


OVERLAP = """
from e2am import Meter
from e2am.training import device
def meter(card):
    device.metered = lambda _: ([card], lambda: None)
    return Meter("cpu", scope="gpu")
first, second, apart, later = map(meter, ["GPU-cool", "GPU-cool", "GPU-hot", "GPU-cool"])
with first, second, apart:
    pass
with later:
    pass
for name, folder in [("first", "a"), ("second", "b"), ("apart", "a"), ("later", "a")]:
    globals()[name].save(name, model="m", dataset="d", seed=0, results_dir=folder)
"""


def test_runs_on_one_counter_are_flagged_across_folders(fake_nvml, capsys):
    import e2am

    result = python("-c", OVERLAP, env=fake_nvml)
    assert result.returncode == 0, result.stderr
    frame = e2am.load_results("a", "b")
    flagged = frame[frame.warnings.str.contains("shared counter", na=False)]
    assert sorted(flagged.variant_name) == ["first", "second"]
    report.main(["a", "b", "--json"])
    assert "at the same time: first (1 run), second (1 run)." in capsys.readouterr().out
    assert not any("GPU-" in path.read_text() for path in Path().glob("*/runs/*/run.json"))


def test_taking_turns_is_no_overlap_but_another_groups_run_is():
    def on_the_counter(group):
        spans = [{"began": 0, "ended": 9, "counters": ["a"], "turn_group": group}]
        return simulated.run("x", 0, energy={"spans": spans}).record

    mates = [on_the_counter("one"), on_the_counter("one")]
    overlap.mark(mates)
    assert not any(record.overlapped for record in mates)
    overlap.mark([*mates, on_the_counter("two")])
    assert all(record.overlapped for record in mates)


def test_jobs_that_share_only_a_processor_are_each_billed_their_own():
    def job(card):
        spans = [{"began": 0, "ended": 9, "counters": ["cpu", card], "billed_by_share": ["cpu"]}]
        return simulated.run("x", 0, energy={"spans": spans}).record

    jobs = [job("first card"), job("second card"), job("second card")]
    overlap.mark(jobs)
    assert [record.overlapped for record in jobs] == [False, True, True]
