"""Which jobs take turns together."""

from hypothesis import given
from hypothesis import strategies as st

from e2am.launch import groups
from e2am.launch.groups import Memory, PlannedJob
from e2am.overrides.compose import Request
from tests.support import simulated

M0, C0 = "M0_baseline_fp32", "C0_baseline"


def job(name, seed=0, ram=1, done=False, **fields):
    record = simulated.run(name, seed, config_key=f"{name}-{seed}").record
    request = Request({"seed": seed, "results_dir": "results"}, [])
    fields = {"takes_turns": True, "finished": record if done else None, **fields}
    return PlannedJob(name, request, record=record, need=Memory(ram), seed_number=seed, **fields)


def names(planned):
    return [
        [job.name[:2] + ("*" if job.control else "") for job in group.jobs] for group in planned
    ]


def test_a_seed_is_one_group_if_it_fits():
    planned = groups.plan([job(name, s) for name in simulated.VARIANTS for s in (0, 1)], Memory(15))
    assert [{j.record.seed for j in group.jobs} for group in planned] == [{0}, {1}]
    assert [len(group.jobs) for group in planned] == [15, 15]
    assert len({group.name for group in planned} - {None}) == 2


def test_an_ablation_that_does_not_fit_splits_into_its_two_tables():
    first, second = names(groups.plan([job(name) for name in simulated.VARIANTS], Memory(10)))
    assert first == [f"M{n}" for n in range(8)]
    assert second == ["M0*", *(f"C{n}" for n in range(7))]


def test_a_variant_added_later_gets_a_control():
    jobs = [job(M0, done=True), job("M1_cache_only", done=True), job("M2_amp_only")]
    assert names(groups.plan(jobs, Memory(9))) == [["M0*", "M2"]]
    assert groups.plan(jobs[:2], Memory(9)) == []


def test_a_job_that_is_too_large_for_turns_still_gets_a_control():
    jobs = [job(M0), job("M1_cache_only"), job("M2_amp_only", ram=9)]
    assert names(groups.plan(jobs, Memory(9))) == [["M0", "M1"], ["M0*"], ["M2"]]


def test_resumed_jobs_keep_their_group_and_fresh_ones_do_not_join_them():
    resumed = {"resumes": True, "resumes_group": "old"}
    jobs = [job(M0, **resumed), job("M1_cache_only", **resumed), job("M2_amp_only")]
    planned = groups.plan(jobs, Memory(9))
    assert names(planned) == [["M0", "M1"], ["M0*", "M2"]]
    assert planned[0].name == "old" != planned[1].name


def test_one_configuration_twice_never_shares_a_group_whose_lock_it_would_wait_for():
    planned = groups.plan([job(M0), job("M1_cache_only"), job("M1_cache_only")], Memory(9))
    assert names(planned) == [["M0", "M1"], ["M1"]] and planned[1].name is None


def test_a_job_that_could_not_be_checked_runs_alone_and_the_rest_take_turns():
    jobs = [job(M0), PlannedJob("??", Request({}, [])), job("M1_cache_only")]
    assert names(groups.plan(jobs, Memory(9))) == [["M0", "M1"], ["??"]]


def test_without_turns_jobs_go_alone_seed_by_seed_and_shuffled():
    jobs = [job(name, s, takes_turns=False) for name in simulated.VARIANTS for s in range(3)]
    order = [alone for group in groups.plan(jobs, Memory(99)) for (alone,) in [group.jobs]]
    assert [alone.record.seed for alone in order] == [0] * 15 + [1] * 15 + [2] * 15
    blocks = [tuple(alone.name for alone in order[i : i + 15]) for i in (0, 15, 30)]
    assert len({*blocks, tuple(simulated.VARIANTS)}) == 4
    assert blocks[1] == blocks[0][::-1]


@given(
    st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=15, max_size=15),
    st.integers(1, 40),
)
def test_every_job_runs_once_in_a_group_that_fits_and_has_its_baseline(sizes, room):
    jobs = [
        job(n, ram=ram, done=done) for n, (ram, done) in zip(simulated.VARIANTS, sizes, strict=True)
    ]
    planned = groups.plan(jobs, Memory(room))
    real = [member.name for group in planned for member in group.jobs if not member.control]
    assert sorted(real) == sorted(j.name for j in jobs if not j.finished)
    for members in (group.jobs for group in planned if len(group.jobs) > 1):
        assert sum(member.need.ram_bytes for member in members) <= room
        present = [member.record.variant_name for member in members]
        assert len(set(present)) == len(present)
        assert {M0 if name[0] == "M" else C0 for name in present} <= set(present)
