"""The fast engine: ConvNeXt's function, parameters and `state_dict`, by cheaper means.

`depthwise`, `products` and `grn` each hold a drop-in subclass of one kind of layer.
"""

from torch import nn

from e2am.models.engine.depthwise import SmallDepthwise
from e2am.models.engine.products import FastLinear, PatchConv

# Raise this when a change alters the engine's cost, so that old and new runs are never pooled.
REVISION = 1
# The largest input at which `auto` takes the fast engine; see docs/findings.md.
AUTO_MAX_IMAGE_SIZE = 64


def choose(setting: str, model: nn.Module, device_type: str, image_size: int) -> str:
    """`fast` or `stock`, by a fixed rule, so that all runs of a study share one engine."""
    from timm.models.convnext import ConvNeXt  # Late, since a report may import this package.

    if setting == "stock" or not isinstance(model, ConvNeXt):
        return "stock"
    measured_to_win = device_type == "cpu" and image_size <= AUTO_MAX_IMAGE_SIZE
    return "fast" if setting == "fast" or measured_to_win else "stock"


def accelerate(model: nn.Module) -> nn.Module:
    """Switch each layer that has a faster form to it, in place. Others stay as they are."""
    from e2am.models.engine.grn import FastGrn, GlobalResponseNorm

    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = FastLinear
        elif type(layer) is GlobalResponseNorm:
            layer.__class__ = FastGrn
        elif type(layer) is nn.Conv2d and PatchConv.fits(layer):
            layer.__class__ = PatchConv
        elif type(layer) is nn.Conv2d and SmallDepthwise.fits(layer):
            layer.__class__ = SmallDepthwise
    return model
