"""Hydra's overrides, as typed. Records keep them, and are read without Hydra."""


def key_of(override: str) -> str:
    """`train.lr`, of `+train.lr=0.1`."""
    return override.partition("=")[0].lstrip("+")
