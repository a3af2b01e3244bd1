"""What every technique can count on."""

import pkgutil
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F

from e2am import Technique, UserError, techniques
from e2am.results.store import Store
from e2am.runs.job import JobBuilder
from e2am.runs.metered_training import MeteredTraining
from tests.support.runs import ROOT, config, on, same_weights, train, weights


@dataclass
class Quiet(Technique):
    def evidence(self, training):
        return {"acted": True}


def train_with(technique, *overrides):
    settings = config(*overrides)
    settings.techniques["own"] = {"enabled": False}
    job = JobBuilder().build(settings)
    job.techniques["own"], settings.techniques["own"]["enabled"] = technique, True
    return MeteredTraining(job, Store("own"), None).run()


def test_every_technique_has_a_file_a_config_entry_and_a_section():
    files = {module.name for module in pkgutil.iter_modules(techniques.__path__)} - {"base"}
    assert set(config().techniques) == set(techniques.BUILT_IN) == files
    manual = (ROOT / "docs" / "techniques.md").read_text("utf-8")
    assert [name for name in files if f"## `{name}`" not in manual] == []


def test_the_order_does_not_depend_on_the_config():
    settings = config(*on("grad_accum", "compile", "cache"))
    own = {"own": {"enabled": True, "_target_": "e2am.techniques.alt_flip.AltFlip"}}
    settings.techniques = own | dict(reversed(settings.techniques.items()))
    assert list(settings.build_techniques()) == ["cache", "grad_accum", "compile", "own"]


def test_the_hooks_run_as_the_manual_lists_them():
    names = list(vars(Technique))
    hooks = names[names.index("unavailable") : names.index("evidence") + 1]
    manual = (ROOT / "docs" / "extending.md").read_text("utf-8")
    assert sorted(hooks, key=lambda name: manual.index(f"| `{name}(")) == hooks
    technique, calls = Quiet(), []
    for name in hooks:
        hook = getattr(technique, name)
        setattr(technique, name, lambda *args, n=name, h=hook: calls.append(n) or h(*args))
    train_with(technique, "train.epochs=1", "data.train_limit=32", *on("grad_accum"))
    batch = ["adjust_batch", "forward_context", "adjust_loss"]
    update = ["accept_gradients", "lr_factor", "before_update", "after_update"]
    scoring = ["before_evaluation", "forward_context", "after_evaluation"]
    epoch = ["before_step", *batch, *batch, *update, *scoring, "end_epoch"]
    assert calls == ["start", *epoch, *scoring, "evidence"]


def test_class_probabilities_may_stand_in_for_labels():
    class Smooth(Quiet):
        def adjust_batch(self, training, images, labels):
            return images, 0.9 * F.one_hot(labels, 10) + 0.01

    ours = Store("own").epochs(train_with(Smooth()))[0]
    torchs = Store("results").epochs(train("train.label_smoothing=0.1"))[0]
    for key in ("train_loss", "train_accuracy", "val_loss"):
        assert ours[key] == pytest.approx(torchs[key], rel=1e-4)


def test_what_is_evaluated_is_what_is_kept_and_training_goes_on_as_it_was():
    class Shift(Quiet):
        """The same number on every logit changes no score."""

        def before_evaluation(self, training):
            self._bias = training.model.head.fc.bias.detach().clone()
            training.model.head.fc.bias.data += 1

        def after_evaluation(self, training):
            training.model.head.fc.bias.data.copy_(self._bias)

    shifted, plain = weights(train_with(Shift()), "own"), weights(train())
    assert torch.equal(shifted.pop("head.fc.bias"), plain.pop("head.fc.bias") + 1)
    assert same_weights(shifted, plain)


@pytest.mark.parametrize(
    ("hook", "images"), [("start", [16]), ("after_update", [16]), ("end_epoch", [96])]
)
def test_a_stop_may_be_requested_at_any_point(hook, images):
    technique = Quiet()
    setattr(technique, hook, lambda training: training.request_stop("enough"))
    record = train_with(technique)
    assert [epoch["images"] for epoch in Store("own").epochs(record)] == images
    assert (record.status, record.totals.stopped_by) == ("completed", "enough")


def test_a_model_that_is_replaced_at_the_start_is_the_one_that_is_kept():
    class Wrap(Quiet):
        def start(self, training):
            training.forward = training.model = torch.nn.Sequential(training.model)

    assert "0.head.fc.bias" in weights(train_with(Wrap()), "own")


def test_a_column_may_be_a_tensor_and_a_run_has_one_epoch_at_least():
    technique = Quiet()
    technique.start = lambda training: training.stop_after_epoch(0)
    technique.end_epoch = lambda training: training.add_columns(norm=torch.tensor(0.5))
    assert [epoch["norm"] for epoch in Store("own").epochs(train_with(technique))] == [0.5]


def test_a_batch_that_changes_its_size_is_refused():
    technique = Quiet()
    technique.adjust_batch = lambda training, images, labels: (images[:2], labels[:2])
    with pytest.raises(UserError, match="number of images"):
        train_with(technique)
