"""Hydra: composing overrides, users' config files, and their mistakes."""
