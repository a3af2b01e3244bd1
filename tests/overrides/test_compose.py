import pytest

from e2am.common.errors import UserError
from e2am.overrides import compose


@pytest.mark.parametrize(
    ("name", "jobs"), [("individual", 24), ("cumulative", 21), ("ablation", 45)]
)
def test_a_study_is_a_sweep_even_without_the_flag(name, jobs):
    found, is_sweep = compose.expand([f"+experiment={name}"])
    assert (len(found), is_sweep) == (jobs, True)
    assert len(compose.expand([f"+experiment={name}", "seed=5"])[0]) == jobs // 3


def test_the_published_study_follows_the_published_recipe():
    jobs, _ = compose.expand(["+experiment=published", "seed=0"])
    requests = compose.requests(jobs)
    assert len(requests) == 15
    for values in (request.config for request in requests):
        doubled = "amp" in values["variant"]["techniques"]
        assert values["train"]["batch_size"] == (128 if doubled else 64)
        assert values["energy"]["scope"] == "gpu"
        assert values["energy"]["carbon_intensity_g_per_kwh"] == 475


@pytest.mark.parametrize(
    "sweep",
    [
        "seed=range(0,1000000000)",
        "seed=shuffle(range(0,1000000000))",
        "train.lr=range(0,1,1e-12)",
        "seed=range(101) train.epochs=range(100)",
    ],
)
def test_a_sweep_past_the_limit_is_refused_before_it_is_listed(sweep):
    with pytest.raises(UserError, match="more than 10,000 jobs"):
        compose.expand(sweep.split())


def test_jobs_that_share_a_composition_get_what_each_would_alone():
    jobs, _ = compose.expand(["seed=0,7", "data.title=run${seed}", "+variant=green,C1_cache"])
    together = compose.requests(jobs)
    assert together == [compose.requests([job])[0] for job in jobs]
    assert [(r.config["seed"], r.config["data"]["title"]) for r in together[1:3]] == [
        (0, "run0"),
        (7, "run7"),
    ]
