import pytest
import torch

from e2am.runs.job import JobBuilder
from tests.support.runs import PRETRAINED, ROOT, config, save_pretrained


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
