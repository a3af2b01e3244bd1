from e2am.results.identity import with_tf32
from e2am.results.store import Store
from e2am.runs.job import JobBuilder
from tests.support.runs import config, on, train


def test_the_key_covers_what_matters_and_nothing_else():
    builder = JobBuilder(reuse_models=True)

    def key(*overrides):
        return builder.build(config(*overrides)).record.config_key

    for same in (
        "results_dir=elsewhere",
        "repeat=true",
        "turns=false",
        "controls=false",
        "train.tf32=false",
        "engine=fast",
        "techniques.l1.strength=1",
    ):
        assert key(same) == key()
    others = ["seed=1", "train.lr=1", "engine=stock", "train.threads=3", "energy.pue=2", *on("l1")]
    others += ["data.test_limit=41", "+variant=M0_baseline_fp32", "+variant=C0_baseline"]
    assert len({key(), *map(key, others)}) == len(others) + 1


def test_a_cpu_run_that_stored_an_idle_tf32_setting_stays_finished():
    record = train("train.epochs=1")
    assert "tf32" not in record.config["train"] and record.precision == "float32"
    Store("results").save(with_tf32(record, "convolutions"))
    assert train("train.epochs=1", "train.tf32=convolutions").run_id == record.run_id
