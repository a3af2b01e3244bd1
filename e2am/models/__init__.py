"""Models: `build` makes one, `stats` counts it, `engine` speeds ConvNeXts up.

`fastnet`, `resnet` and `max78000` hold those that timm does not have.
"""

from e2am.models.build import MeanStd, ModelSettings, build, gather_factory, normalisation

__all__ = ["MeanStd", "ModelSettings", "build", "gather_factory", "normalisation"]
