"""Users' techniques import the base class from here."""

from e2am.training.hooks import Technique

__all__ = ["Technique"]
