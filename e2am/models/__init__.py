"""Models: `build` makes one, `stats` counts it, `engine` speeds ConvNeXts up."""

from e2am.models.build import ModelSettings, build, gather_factory

__all__ = ["ModelSettings", "build", "gather_factory"]
