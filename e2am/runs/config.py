"""A run's whole configuration, typed and checked. The defaults are in conf/config.yaml."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from pydantic import StrictBool

from e2am import techniques as registry
from e2am.common import environment, usercode
from e2am.common.errors import UserError
from e2am.common.settings import Count, Settings, Whole, check
from e2am.data import DataSettings
from e2am.energy import EnergySettings
from e2am.models import ModelSettings, gather_factory
from e2am.results.identity import UNSTORED_DEFAULTS
from e2am.results.record import Objective
from e2am.runs import loggers
from e2am.training.hooks import Technique
from e2am.training.optimizers import OptimizerSettings
from e2am.training.state import TrainSettings


@dataclass
class SearchSettings(Settings):
    objective: Objective = "energy_to_target"


@dataclass
class Variant(Settings):
    name: str
    group: str = "custom"
    techniques: list[str] | None = None
    # Left out of `techniques`, for a variant that builds on another.
    without: list[str] | None = None
    # Runs of different revisions are never pooled, whatever their settings.
    revision: Count | None = None


@dataclass
class Config(Settings):
    seed: Whole
    device: str
    engine: Literal["auto", "fast", "stock"]
    results_dir: str
    repeat: StrictBool | Whole
    tensorboard: bool
    model: ModelSettings
    data: DataSettings
    train: TrainSettings
    energy: EnergySettings
    techniques: dict[str, dict[str, Any]]
    variant: Variant | None = None
    mlflow: bool = False
    wandb: bool = False
    turns: StrictBool | Literal["auto"] = "auto"
    controls: StrictBool = True
    until_decided: Count | None = None
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    search: SearchSettings = field(default_factory=SearchSettings)
    # By each text that came from the environment, what a record holds in its place.
    environment_masks: dict[str, str] = field(default_factory=dict)

    def enabled(self) -> list[str]:
        return [name for name, entry in self.techniques.items() if entry["enabled"]]

    def live_loggers(self) -> list[str]:
        return [name for name in loggers.TITLES if getattr(self, name)]

    def build_techniques(self) -> dict[str, Technique]:
        names = registry.in_order(self.enabled())
        return {name: registry.build(name, self.techniques[name]) for name in names}

    def label(self) -> tuple[str, str]:
        """The row's group and name. A variant keeps its name only while its techniques are on."""
        on = self.enabled()
        variant = self.variant
        if variant and (variant.techniques is None or set(variant.techniques) == set(on)):
            return variant.group, variant.name
        return "custom", "_".join(["custom", *(on or ["none"])])

    def stored(self) -> dict[str, Any]:
        """The settings as a record keeps them: without paths, or secrets from the environment."""
        values = json.loads(json.dumps(asdict(self)))
        launching = ("results_dir", "repeat", "turns", "controls", "until_decided", "search")
        for key in (*launching, *loggers.TITLES):
            del values[key]
        del values["data"]["root"]
        masks = values.pop("environment_masks")
        for section in ("model", "optimizer"):
            values[section]["args"] = environment.masked(values[section]["args"], masks)
        for name, entry in values["techniques"].items():
            if target := entry.get("_target_"):
                values["techniques"][name] = environment.masked(entry, masks) | {"_target_": target}
        # The optimiser's section is kept or left out as a whole.
        if self.optimizer == OptimizerSettings():
            del values["optimizer"]
        for key, default in UNSTORED_DEFAULTS.items():
            section, _, name = key.partition(".")
            if section != "optimizer" and values[section][name] == default:
                del values[section][name]
        return values


def parse(values: dict[str, Any]) -> Config:
    """Check a resolved Hydra config, the settings of disabled techniques included."""
    config = check(Config, {**values, "model": gather_factory(values.get("model"))})
    variant = config.variant or Variant("")
    for name in [*(variant.techniques or []), *(variant.without or [])]:
        if name not in config.techniques:
            raise UserError(f"the variant lists '{name}', which has no entry under techniques.")
    if variant.techniques and variant.without:
        variant.techniques = [name for name in variant.techniques if name not in variant.without]
    listed = variant.techniques or []
    for name, entry in config.techniques.items():
        enabled = entry.get("enabled")
        if not isinstance(enabled, bool | None):
            raise UserError(f"techniques.{name}.enabled={enabled}: should be true or false.")
        entry.update(asdict(registry.build(name, entry)))
        if "_target_" in entry:
            entry["source_hash"] = usercode.fingerprint(entry["_target_"])
        entry["enabled"] = name in listed if enabled is None else enabled
    return config
