"""ConvNeXtV2-tiny's tuned defaults, their warm-up, and the runs from before them."""

import shlex

import pytest
import torch

from e2am.analysis import cohorts, study
from e2am.launch import checks, cluster, messages
from e2am.overrides import compose
from e2am.report import methods
from e2am.results import defaults
from e2am.results.commands import repeating
from e2am.results.store import Store
from e2am.runs import notices
from e2am.runs.config import parse
from e2am.runs.job import JobBuilder
from tests.support import simulated
from tests.support.runs import EARLIER_DEFAULTS, build_trainer, on

DIGITS = ["device=cpu", "data=digits"]
BUILDER = JobBuilder(reuse_models=True)


def request(*overrides):
    return compose.requests([[*DIGITS, *overrides]])[0]


def job(*overrides):
    made = BUILDER.build(parse(request(*overrides).config))
    made.record.overrides = [*DIGITS, *overrides]
    return made


def released(*overrides):
    """As a release stored the run of this command."""
    typed = {text.partition("=")[0] for text in overrides}
    earlier = [text for text in EARLIER_DEFAULTS.split() if text.partition("=")[0] not in typed]
    record = job(*overrides, *earlier).record
    del record.config["train"]["warmup_updates"]
    record.overrides = [*DIGITS, *overrides]
    return record


def rates(*overrides):
    trainer = build_trainer("train.batch_size=8", "train.epochs=1", *overrides)
    return [trainer.training.optimizers[0].param_groups[0]["lr"] for _ in trainer.train_epoch()]


def test_the_warmup_is_torchs_linear_one():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=2e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=5)
    expected = []
    for _ in range(12):
        expected += schedule.get_last_lr()
        optimizer.step()
        schedule.step()
    assert rates("train.warmup_updates=5") == pytest.approx(expected)


def test_a_schedule_is_held_below_the_warmup_and_otherwise_left_alone():
    slower = [*on("adaptive_lr"), "techniques.adaptive_lr.warmup_fraction=0.9"]
    assert rates(*slower, "train.warmup_updates=5") == rates(*slower)
    cosine, warmup = rates(*on("adaptive_lr")), rates("train.warmup_updates=5")
    assert rates(*on("adaptive_lr"), "train.warmup_updates=5") == list(map(min, cosine, warmup))


@pytest.mark.parametrize(
    "model", ["model=resnet50", "model.pretrained=true", "+model._target_=a.b"]
)
def test_other_models_keep_the_cautious_values(model):
    earlier = request(model, *EARLIER_DEFAULTS.split())
    assert request(model).config["train"] == earlier.config["train"] != request().config["train"]


def test_the_defaults_that_a_report_assumes_are_hydras():
    record = job().record
    for name in ("lr", "weight_decay", "label_smoothing", "warmup_updates"):
        assert defaults.when_it_ran(record)[f"train.{name}"] == record.config["train"][name]


@pytest.mark.parametrize("typed", [(), ("train.lr=1e-3",), ("optimizer=sgd",)])
def test_a_repeated_command_is_told_the_overrides_that_find_its_run(typed):
    stored = released(*typed)
    (notice,) = notices.before_start(job(*typed).record, [stored])
    advised = notice.partition(" add: ")[2].split()
    assert job(*typed).record.config_key != stored.config_key
    assert job(*typed, *advised).record.config_key == stored.config_key
    assert notices.before_start(job(*typed, *advised, "seed=1").record, [stored]) == []
    (command,) = repeating([stored])
    assert job(*shlex.split(command)[4:]).record.config_key == stored.config_key


def test_a_sweep_that_extends_the_study_is_told_once_and_for_which_jobs(caplog):
    Store("results").save(released("+variant=M0_baseline_fp32"))
    names = ("+variant=M1_cache_only", "+variant=M2_amp_only", "+variant=green")
    jobs, *_ = checks.Checker(forks=True).check_all([(n[9:11], request(n)) for n in names])
    messages.warn_once([(job.name, job.notices) for job in jobs])
    (warning,) = (text for text in caplog.messages if "other defaults" in text)
    assert warning.startswith("for M1 and M2, and not for this command's other jobs")


def test_a_cluster_is_told_before_its_jobs_are_submitted(caplog):
    Store("results").save(released())
    with cluster.handing_over("RayLauncher", [request("seed=1")], "logs"):
        assert "add: train.lr=0.0002" in caplog.text


def test_the_methods_say_when_no_run_reached_the_peak_rate():
    def paragraph(epochs):
        train = {"warmup_updates": 400, "epochs": epochs}
        made = simulated.run("M0_baseline_fp32", 0, train=train, data={"train_images": 1280})
        return methods.paragraphs(study.analyse_all(cohorts.gather([made]))[0])[0]

    assert "never reached" in paragraph(40) and "never reached" not in paragraph(41)


@pytest.mark.parametrize("other", ["train.epochs=49", "data.train_limit=1000", "train.lr=1e-3"])
def test_another_study_in_the_folder_is_told_nothing(other):
    assert notices.before_start(job(other).record, [released()]) == []


@pytest.mark.parametrize(
    ("overrides", "is_told"),
    [
        (["train.lr=1e-3", "train.epochs=2"], True),
        (["train.lr=1e-3", "train.epochs=2", "train.warmup_updates=100"], False),
        (["train.lr=1e-3"], False),
        (["train.epochs=2"], False),
    ],
)
def test_a_typed_rate_that_the_run_never_reaches_is_named(overrides, is_told):
    assert bool(notices.before_start(job(*overrides).record, [])) == is_told
