"""The techniques of the green recipe, and the stopping rules."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from e2am import UserError, models
from e2am.models import ModelSettings, stats
from e2am.models.torch_adapter import batch_norms
from e2am.overrides import compose
from e2am.runs.config import parse
from e2am.techniques import muon
from tests.support.runs import (
    PRETRAINED,
    build_trainer,
    on,
    one_epoch,
    save_pretrained,
    train,
    training,
    weights,
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_orthogonalising_keeps_the_directions_and_levels_the_singular_values(dtype):
    torch.manual_seed(0)
    matrices = 1e-4 * torch.randn(3, 16, 48)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ muon.orthogonalise(matrices.to(dtype), 5).float() @ right.mT
    assert (core - torch.eye(16)).abs().max() < 0.4
    assert (core - core.diagonal(dim1=1, dim2=2).diag_embed()).abs().max() < 0.05
    assert not muon.orthogonalise(torch.zeros(1, 4, 4, dtype=dtype), 5).any()


@pytest.mark.parametrize("shape", [(12, 40), (40, 12), (12, 12), (8, 4, 3, 3), (40, 2, 2, 2)])
@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs a torch with its own Muon")
def test_muon_matches_torchs(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.flatten(1).clone())
    settings = {"lr": 0.1, "weight_decay": 0.1, "momentum": 0.9}
    optimizers = (
        muon.MuonOptimizer([ours], torch.float32, steps=5, **settings),
        torch.optim.Muon([theirs], adjust_lr_fn="match_rms_adamw", **settings),
    )
    for _ in range(3):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours.flatten(1) - theirs).norm() < 0.05 * (ours - start).norm()


def test_muon_moves_weights_together_as_it_would_each_alone():
    torch.manual_seed(0)
    shapes = [(8, 36), (36, 8), (8, 36), (8, 4, 3, 3), (36, 2, 2, 2), (8, 8)]
    together = [torch.nn.Parameter(torch.randn(shape)) for shape in shapes]
    alone = [torch.nn.Parameter(weight.detach().clone()) for weight in together]
    for a, b in zip(together, alone, strict=True):
        a.grad = torch.randn_like(a)
        b.grad = a.grad.clone()
    settings = {"lr": 0.1, "weight_decay": 0.1, "momentum": 0.9, "steps": 5}
    for weights_of_one in [together, *([weight] for weight in alone)]:
        muon.MuonOptimizer(weights_of_one, torch.float32, **settings).step()
    torch.testing.assert_close(together, alone)


@pytest.mark.parametrize("shape", [(12, 40), (40, 12), (8, 4, 3, 3), (40, 2, 2, 2)])
def test_a_kept_whitening_stands_in_for_the_iteration_until_it_is_refreshed(shape):
    torch.manual_seed(0)
    settings = {"lr": 1.0, "weight_decay": 0.0, "momentum": 0.0, "steps": 3}
    first, second = torch.randn(shape), torch.randn(shape)

    def updates(**more):
        weight = torch.nn.Parameter(torch.zeros(shape))
        optimizer = muon.MuonOptimizer([weight], torch.float32, **settings, **more)
        for gradient in (first, 100 * first, second, second):
            weight.data.zero_()
            weight.grad = gradient.clone()
            optimizer.step()
            yield weight.detach().clone()

    exact, kept = list(updates()), list(updates(refresh_every=3))
    for number in (0, 1, 3):
        torch.testing.assert_close(kept[number], exact[number], atol=1e-3, rtol=0)
    assert not torch.allclose(kept[2], exact[2], atol=1e-2)
    torch.testing.assert_close(kept[2].norm(), kept[0].norm(), rtol=1e-4, atol=0)
    assert (kept[2] * second).sum() < 0  # It still goes downhill.


@pytest.mark.parametrize("refresh_every", ["null", 4])
def test_a_relative_step_holds_the_norm_and_moves_by_its_share(refresh_every):
    trainer = build_trainer(
        *on("muon"),
        "model.name=fastnet",
        "techniques.muon.relative_step=0.05",
        "techniques.muon.steps=8",
        f"techniques.muon.refresh_every={refresh_every}",
    )
    weight = trainer.model.features[6].weight  # 32 filters of 288 values each
    expected_norm = 32**0.5
    rescaled = weight.detach() * expected_norm / weight.detach().norm()
    next(trainer.train_epoch())
    assert ((weight - rescaled).norm() / expected_norm).item() == pytest.approx(0.05, rel=0.25)
    assert weight.norm().item() == pytest.approx(expected_norm, rel=0.02)


@pytest.mark.parametrize(
    ("model", "matrices"),
    # qat folds simplenet's BatchNorms into its weights, whose scale then matters.
    [(["model.name=fastnet"], 6), (["model.name=simplenet"], 0), ([], 0)],
)
def test_a_relative_step_is_only_for_matrices_before_a_batch_norm(model, matrices, caplog):
    state = training(*on("muon"), *model, "techniques.muon.relative_step=0.05")
    evidence = state.techniques["muon"].evidence(state)
    assert evidence["acted"] and evidence["fixed_norm_matrices"] == matrices
    assert ("relative_step has no effect" in caplog.text) == (not matrices)


@pytest.mark.parametrize(
    ("name", "args"),
    [("fastnet", {}), ("test_resnet", {}), ("resnetv2_50", {"channels": [64, 64, 64, 64]})],
)
def test_the_weights_found_before_batch_norms_are_those_whose_scale_is_cancelled(name, args):
    torch.manual_seed(0)
    model = models.build(ModelSettings(name, False, args), 10, 32)
    found = {id(weight) for weight in stats.weights_before_batch_norms(model, 32)}
    for norm in batch_norms(model):
        norm.eps, norm.weight.data = 1e-14, torch.ones_like(norm.weight)
    layers = [m for m in model.modules() if isinstance(m, torch.nn.Conv2d)][1:]
    for layer in layers:
        torch.nn.init.normal_(layer.weight)
    model.double()(torch.randn(8, 3, 32, 32).double()).square().sum().backward()
    for weight in (layer.weight for layer in layers):
        # Scaling a weight changes nothing only if its gradient is at right angles to it.
        cosine = F.cosine_similarity(weight.flatten(), weight.grad.flatten(), dim=0, eps=0)
        assert (id(weight) in found) == (cosine.abs().item() < 1e-9)


def test_a_relative_step_is_a_share():
    with pytest.raises(UserError, match="relative_step"):
        training(*on("muon"), "techniques.muon.relative_step=6")


def test_every_parameter_has_one_optimiser(monkeypatch):
    monkeypatch.setattr(muon, "all_have_bfloat16", lambda *_: False)
    state = training(*on("muon"), "techniques.muon.max_side=48")
    adam, orthogonal = ([p for g in o.param_groups for p in g["params"]] for o in state.optimizers)
    assert sorted(map(id, adam + orthogonal)) == sorted(map(id, state.model.parameters()))
    names = {id(p): name for name, p in state.model.named_parameters()}
    assert all("fc" in names[id(p)] or "downsample.1" in names[id(p)] for p in orthogonal)
    assert not any(names[id(p)].startswith(("head", "stages.3")) for p in orthogonal)
    assert state.techniques["muon"].evidence(state)["dtype"] == "float32"


def test_sparsity_counts_muons_weights_too():
    found = [
        train(*on("l1", *more)).techniques["l1"].weights_with_gradient for more in ([], ["muon"])
    ]
    assert found[0] == found[1]


def test_whitened_patches_are_uncorrelated_and_the_filters_stay_frozen():
    trainer = build_trainer(*on("whiten"), "techniques.whiten.eps=1e-9")
    conv = trainer.model.stem[0]
    before = conv.weight.clone()
    images, _ = next(trainer.training.batches.plain(trainer.training.batches.dataset.train, 96))
    features = F.conv2d(images, before, stride=4).transpose(0, 1).flatten(1)
    half = len(features) // 2
    power = features[:half] @ features[:half].T / features.shape[1]
    torch.testing.assert_close(power, torch.eye(half), atol=0.01, rtol=0)
    assert torch.equal(features[half:], -features[:half])
    assert torch.equal(one_epoch(trainer).model.stem[0].weight, before)


def test_identity_start():
    net = training(*on("identity_init"), "model.name=fastnet").model
    x = torch.randn(2, 24, 8, 8)
    torch.testing.assert_close(net.features[2](x)[:, :24], x)
    taps = (
        training(*on("identity_init")).model.stages[3].blocks[0].conv_dw.weight.detach().std((0, 1))
    )
    assert taps[3, 3] == pytest.approx(0.3, rel=0.3) and taps[0, 0] < 1e-4


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_only_batch_norms_biases_move_faster(optimizer):
    def first_update(*overrides):
        trainer = build_trainer("model.name=fastnet", f"optimizer={optimizer}", *overrides)
        before = copy.deepcopy(dict(trainer.model.named_parameters()))
        next(trainer.train_epoch())
        return {name: p - before[name] for name, p in trainer.model.named_parameters()}

    plain, faster = first_update(), first_update(*on("bias_lr"), "techniques.bias_lr.scale=5")
    expected = {name: 5 * step if name.endswith("bias") else step for name, step in plain.items()}
    assert all(step.any() for step in plain.values())
    torch.testing.assert_close(faster, expected, rtol=1e-5, atol=0)
    assert not train(*on("bias_lr")).techniques["bias_lr"].acted


def test_two_epochs_show_each_image_both_ways():
    plain, batches = (training("data.flip=true", *more).batches for more in ([], on("alt_flip")))
    draws = [batches.draw(epoch) for epoch in range(3)]
    by_image = [flips[np.argsort(order)] for order, _, flips in draws]
    assert (by_image[0] != by_image[1]).all() and (by_image[1] != by_image[2]).all()
    assert all(map(np.array_equal, draws[0], plain.draw(0)))
    assert all(map(np.array_equal, draws[1][:2], plain.draw(1)))
    assert not train(*on("alt_flip")).techniques["alt_flip"].acted


def test_the_budgeted_schedule_is_a_triangle():
    trainer = build_trainer(*on("budget_lr"), "train.epochs=1", "train.batch_size=2")
    factors = [trainer.progress.lr_factor for _ in trainer.train_epoch()]
    assert factors == pytest.approx(np.interp((np.arange(48) + 0.5) / 48, [0, 0.1, 1], [0, 1, 0]))


@pytest.fixture
def pretrained():
    save_pretrained()
    return PRETRAINED


def test_unfreezing_goes_from_the_head_down(pretrained):
    trainer = build_trainer(*on("unfreeze"), *pretrained, "train.epochs=1", "train.batch_size=8")
    start = copy.deepcopy(dict(trainer.model.named_parameters()))
    moved = [
        [not torch.equal(p, start[name]) for name, p in trainer.model.named_parameters()]
        for _ in trainer.train_epoch()
    ]
    assert sum(moved[0]) == 2 and moved[0][-2:] == [True, True]
    assert not moved[9][0] and moved[-1][0]
    assert [sum(m) for m in moved] == sorted(map(sum, moved))


def test_a_technique_knows_when_it_does_not_apply(pretrained):
    names = on("whiten", "identity_init", "unfreeze")
    assert [e.acted for e in train(*names, *pretrained).techniques.values()] == [False, False, True]
    assert [e.acted for e in train(*names).techniques.values()] == [True, True, False]


@pytest.mark.slow
def test_compiling_changes_no_result():
    eager = train("data.train_limit=40")
    record = train(*on("compile"), "techniques.compile.backend=aot_eager", "data.train_limit=40")
    assert record.techniques["compile"].acted
    torch.testing.assert_close(weights(record), weights(eager), atol=2e-3, rtol=0)


def test_green_takes_the_models_own_settings_and_the_users_first():
    def settings(*overrides):
        return parse(compose.requests([["+variant=green", *overrides]])[0].config)

    models = [], ["model=fastnet"], ["model=resnet50"], ["model.pretrained=true"]
    found = [settings(*overrides).train for overrides in models]
    assert len({(train.epochs, train.lr) for train in found}) == 4
    assert settings("model=fastnet", "train.epochs=1").train.epochs == 1
    assert settings().label() == ("recipes", "green")


@pytest.mark.parametrize("model", ["fastnet", "resnet50", "convnextv2_tiny model.pretrained=true"])
def test_green_is_its_first_revision_for_other_models(model):
    jobs = [[f"+variant={name}", *f"model={model}".split()] for name in ("green", "green_v1")]
    new, old = (parse(request.config) for request in compose.requests(jobs))
    assert (new.train, new.data) == (old.train, old.data)
    assert new.build_techniques() == old.build_techniques()


def test_the_frontier_leaves_out_one_technique_at_a_time():
    jobs, _ = compose.expand(["+experiment=frontier", "seed=0"])
    found = {c.label(): set(c.enabled()) for c in (parse(r.config) for r in compose.requests(jobs))}
    green = found.pop(("recipes", "green"))
    assert found.pop(("recipes", "green_v1")) < green
    assert found.pop(("recipes", "decayed_baseline")) == {"cache", "amp", "budget_lr"}
    left_out = {"whiten", "identity_init", "muon", "alt_flip"}
    assert left_out < green
    assert found == {("recipes", f"green_no_{name}"): green - {name} for name in left_out}


@pytest.mark.parametrize("model", ["fastnet", pytest.param("fastnet_wide", marks=pytest.mark.slow)])
def test_green_fastnet_learns(model):
    record = train("+variant=green", f"model.name={model}", "data.train_limit=256", "train.lr=0.01")
    assert record.totals.best_accuracy > 0.85
    scale = weights(record)["features.4.weight"]
    assert torch.equal(scale, torch.ones_like(scale)) == (model == "fastnet_wide")
