"""Everything a run needs, gathered and checked before the meter starts."""

import hashlib
import json
import platform
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import psutil
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

import e2am
from e2am import models
from e2am.config import Config
from e2am.data import Dataset, open_dataset
from e2am.data.batches import Batches
from e2am.energy import JointMeter, Meter
from e2am.errors import UserError
from e2am.models import engine, stats
from e2am.results import metering
from e2am.results.record import Evidence, Record, Totals, new_run_id
from e2am.techniques.base import Technique
from e2am.training import curves, stopping
from e2am.training import device as devices
from e2am.training.ranks import ALONE, Ranks
from e2am.training.state import Training


@dataclass
class Job:
    config: Config
    device: torch.device
    dataset: Dataset
    model: nn.Module
    techniques: dict[str, Technique]
    meter: Meter
    record: Record
    ranks: Ranks

    def check(self) -> None:
        """The slower checks, which a run that is skipped does not need."""
        config = self.config
        ranks = self.ranks
        if config.train.batch_size < ranks.size:
            raise UserError(f"train.batch_size is shared by {ranks.size} ranks, and is too small.")
        batch = min(config.train.batch_size, len(self.dataset.train)) // ranks.size
        if batch <= 1 and any(isinstance(m, _BatchNorm) for m in self.model.modules()):
            each = " on each rank" * (ranks.size > 1)
            raise UserError(f"this model's BatchNorm needs batches of at least two images{each}.")
        batch *= ranks.local_size
        if self.device.type == "cpu":
            # Linux grants any request for RAM and later kills the process without a word.
            # Half of float32's need is the least that any precision takes.
            need = batch * stats.activation_bytes(self.model, config.data.image_size) / 2
            if need > (free := psutil.virtual_memory().available):
                detail = f": a batch needs over {need / 2**30:.0f} GiB, of {free / 2**30:.0f} free"
                raise devices.out_of_memory(config.train.batch_size, detail)
        if not config.data.skip_unreadable:
            self.dataset.check()

    def start_training(self) -> Training:
        config, device = self.config, self.device
        workers = config.data.workers
        if workers is None:
            # On a CPU, workers would only take cores from the model.
            hardware = self.record.hardware
            cores = hardware["threads"]
            if self.ranks.size > 1:  # torchrun allows one thread, whatever the node has.
                cores = max(cores, hardware["cpu_count"] // self.ranks.local_size)
            workers = min(4, cores) if device.type == "cuda" else 0
        normalisation = models.normalisation(self.model, config.model.pretrained)
        # Channels-last is faster, but users' own models and MPS's backward pass may not take it.
        last = config.model.factory is None and device.type != "mps"
        layout = torch.channels_last if last else torch.contiguous_format
        batches = Batches(
            self.dataset, config.data, config.seed, device, workers, normalisation, layout
        )
        # For dropout: apart from the start weights' stream, and from the other ranks'.
        torch.manual_seed(config.seed + 1 + self.ranks.rank * 1_000_003)
        return Training(
            self.model, batches, config.train, self.techniques, config.model.pretrained, self.ranks
        )


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "timm", "codecarbon", "numpy")}
    return {"e2am": e2am.__version__, "python": platform.python_version(), **libraries}


class Preparer:
    """Makes jobs. From one to the next it keeps the data, and for a survey the model too."""

    def __init__(self, reuse_models: bool = False, ranks: Ranks = ALONE) -> None:
        self._reuse_models, self._ranks = reuse_models, ranks
        self._dataset: tuple[object, Dataset] | None = None
        self._model: tuple[object, nn.Module, int] | None = None

    def __call__(self, config: Config) -> Job:
        device = devices.choose(config.device, self._ranks)
        if config.tensorboard:
            curves.check_installed()
        if not self._dataset or self._dataset[0] != config.data:
            self._dataset = config.data, open_dataset(config.data)
        dataset = self._dataset[1]
        size, classes = config.data.image_size, len(dataset.classes)
        wanted = config.model, size, classes
        if not (self._reuse_models and self._model and self._model[0] == wanted):
            torch.manual_seed(config.seed)
            model = models.build(config.model, classes, size)
            self._model = wanted, model, stats.count_macs(model, size, classes)
        return _assemble(config, device, dataset, *self._model[1:], self._ranks)


def _assemble(
    config: Config,
    device: torch.device,
    dataset: Dataset,
    model: nn.Module,
    macs: int,
    ranks: Ranks,
) -> Job:
    chosen = engine.choose(config.engine, model, device.type, config.data.image_size)
    if chosen == "fast":
        engine.accelerate(model)
    reading = (config.energy, *devices.metered(device))
    meter = Meter(*reading) if ranks.size == 1 else JointMeter(*reading, ranks.rank, ranks.gather)
    stopping.check(config.train, meter)
    group, name = config.label()
    record = Record(
        run_id=ranks.from_leader(lambda: new_run_id(name, config.seed)),
        model_name=config.model.name,
        dataset_name=dataset.name,
        method_group=group,
        variant_name=name,
        seed=config.seed,
        engine=chosen,
        engine_revision=engine.REVISION if chosen == "fast" else None,
        config=config.stored(),
        data=dataset.describe(),
        hardware=devices.describe(device, config.train.threads, ranks),
        versions=versions(),
        energy=metering.energy(meter),
        totals=Totals(flops_or_macs=macs),
    )
    techniques = {}
    for name, technique in config.build_techniques().items():
        if reason := technique.unavailable(device):
            record.techniques[name] = Evidence.model_validate({"acted": False, "reason": reason})
        else:
            technique.check(model, config.train)
            techniques[name] = technique
    record.config_key = config_key(record)
    if len(set(ranks.gather((record.config_key, *techniques)))) > 1:
        raise UserError(
            "the ranks differ in their settings, data, library versions, or in which techniques "
            "their hardware allows. Give every node the same command, data and environment."
        )
    return Job(config, device, dataset, model, techniques, meter, record, ranks)


def config_key(record: Record) -> str:
    """A hash of all that affects the result or its cost. Twins differ by name, so both run."""
    config = {
        **record.config,
        "device": None,
        "engine": [record.engine, record.engine_revision],
        "variant": [record.method_group, record.variant_name],
        "techniques": {n: t for n, t in record.config["techniques"].items() if t["enabled"]},
    }
    libraries = [record.versions[name] for name in ("torch", "timm")]
    facts = [_without_nulls(config), record.data, record.hardware, record.energy.source, libraries]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _without_nulls(values: Any) -> Any:
    """So that a new setting, null by default, leaves existing keys as they are."""
    if not isinstance(values, dict):
        return values
    return {key: _without_nulls(value) for key, value in values.items() if value is not None}
