import pytest
import torch
import torchvision

from e2am.common.errors import UserError
from e2am.runs.job import JobBuilder
from tests.support.runs import PRETRAINED, ROOT, build_trainer, config, one_epoch, save_pretrained


@pytest.mark.parametrize(
    "preset", ["convnextv2_nano", "resnet50", "efficientnetv2_s", "mobilevitv2"]
)
def test_presets_take_small_images(preset):
    settings = config(f"model={preset}")
    settings.model.name = (ROOT / "conf" / "model" / f"{preset}.yaml").read_text().split()[-1]
    job = JobBuilder().build(settings)
    assert job.record.totals.flops_or_macs > 1e7
    assert job.record.engine == ("fast" if "convnext" in preset else "stock")


def test_pretrained_weights_load_with_their_own_normalisation():
    source = save_pretrained()
    state = JobBuilder().build(config(*PRETRAINED)).build_trainer().training
    assert torch.equal(state.model.conv1[0].weight, source.conv1[0].weight)
    images, _ = next(state.batches.plain(state.batches.dataset.test, 8))
    mean, std = (source.pretrained_cfg[key][0] for key in ("mean", "std"))
    assert images[:, 0].min().item() == pytest.approx(-mean / std)


def test_torchvisions_models_train_as_they_come(monkeypatch):
    small = ["data.train_limit=16", "train.epochs=1"]
    googlenet = ["+model._target_=torchvision.models.googlenet", "+model.init_weights=false"]
    assert one_epoch(build_trainer(*googlenet, *small)).progress.updates == 1
    released = torchvision.models.squeezenet1_1().state_dict()
    weights = type(torchvision.models.SqueezeNet1_1_Weights.DEFAULT)
    monkeypatch.setattr(weights, "get_state_dict", lambda *_, **__: released)
    for asking in ("model.pretrained=true", "+model.weights=IMAGENET1K_V1"):
        trainer = build_trainer("+model._target_=torchvision.models.squeezenet1_1", asking, *small)
        assert trainer.training.pretrained and len(trainer.model.classifier[1].weight) == 10
        assert trainer.model.features[0].weight.equal(released["features.0.weight"])


def test_a_name_from_the_hub_gets_the_way_to_write_it():
    with pytest.raises(UserError, match=r"model\.name=hf-hub:timm/resnet18"):
        build_trainer("model.name=timm/resnet18.a1_in1k")
