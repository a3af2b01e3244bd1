import pytest

from e2am.launch import compose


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
