"""Everything a run needs, built before the meter starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version

import torch
from torch import nn

from e2am import models
from e2am.common import limits
from e2am.common.errors import UserError
from e2am.data import Dataset, open_dataset
from e2am.data.batches import Batches
from e2am.data.feeds import DecodingFeed
from e2am.energy import JointMeter, Meter
from e2am.models import engine, stats
from e2am.recording.recording import describe_meter
from e2am.results.builder import new_record, new_run_id
from e2am.results.identity import config_key
from e2am.results.record import Record
from e2am.runs import user_code
from e2am.runs.config import Config
from e2am.training import device as devices
from e2am.training.distributed import ALONE, Ranks
from e2am.training.hooks import Technique
from e2am.training.state import Training
from e2am.training.trainer import Trainer


@dataclass
class Job:
    config: Config
    device: torch.device
    dataset: Dataset
    model: nn.Module
    techniques: dict[str, Technique]
    # Those that are switched on, but cannot act here, each with its reason.
    unavailable: dict[str, str]
    meter: Meter
    record: Record
    ranks: Ranks
    _feed: DecodingFeed | None = None

    @contextmanager
    def metered(self) -> Iterator[None]:
        """The window. Loader workers start before it, since without a fork each imports torch."""
        threads, kernels = self._threads(), self.config.train.kernels
        with devices.prepared(self.device, threads, kernels):
            self._feed = DecodingFeed(self.dataset, self.device, self.workers())
            self._feed.start_workers()
            with self.meter:
                yield

    def build_trainer(self) -> Trainer:
        config, device, pretrained = self.config, self.device, self.config.model.pretrained
        normalisation = models.normalisation(self.model, pretrained)
        # Channels-last is faster, but users' own models and MPS's backward pass may not take it.
        channels_last = config.model.factory is None and device.type != "mps"
        layout = torch.channels_last if channels_last else torch.contiguous_format
        batches = Batches(self.dataset, config.data, config.seed, device, normalisation, layout)
        if self._feed:  # Handed over, so that its workers end if a cache takes its place.
            batches.feed, self._feed = self._feed, None
        # For dropout: apart from the start weights' stream, and from the other ranks'.
        torch.manual_seed(config.seed + 1 + self.ranks.rank * 1_000_003)
        parts = self.model, batches, config.train, self.techniques
        return Trainer(Training(*parts, pretrained, self.ranks, config.optimizer))

    def _threads(self) -> int | None:
        # The record has the first rank's, and the others' nodes may differ.
        return self.config.train.threads if self.ranks.size > 1 else self.record.hardware["threads"]

    def workers(self) -> int:
        if self.config.data.workers is not None:
            return self.config.data.workers
        cores = self.record.hardware["threads"]
        if self.ranks.size > 1:  # torchrun allows one thread, whatever the node has.
            cores = max(cores, limits.usable_cores() // self.ranks.local_size)
        # On a CPU, workers would only take cores from the model.
        return min(4, cores) if self.device.type == "cuda" else 0


class JobBuilder:
    """From one job to the next it keeps the data, and the model too if none will be trained."""

    def __init__(self, reuse_models: bool = False, ranks: Ranks = ALONE) -> None:
        self._reuse_models, self._ranks = reuse_models, ranks
        self._dataset: tuple[object, Dataset] | None = None
        self._model: tuple[object, nn.Module, int, dict[str, str]] | None = None

    def build(self, config: Config) -> Job:
        ranks = self._ranks
        device = devices.choose(config.device, ranks)
        dataset = self._open_data(config)
        model, macs, code = self._build_model(config, len(dataset.classes))
        chosen = engine.choose(config.engine, model, device.type, config.data.image_size)
        if chosen == "fast":
            engine.accelerate(model)
        parts = (config.energy, *devices.metered(device))
        meter = Meter(*parts) if ranks.size == 1 else JointMeter(*parts, ranks.rank, ranks.gather)
        techniques, unavailable = {}, {}
        for name, technique in config.build_techniques().items():
            if reason := technique.unavailable(device):
                unavailable[name] = reason
            else:
                technique.check(model, config.train)
                techniques[name] = technique
        group, variant = config.label()
        kernels, stored = config.train.kernels.in_effect(device), config.stored()
        if config.train.tf32 == "convolutions" and not (kernels and kernels["tf32"]):
            del stored["train"]["tf32"]  # It does nothing here, so the run is that of tf32=false.
        hardware = devices.describe(device, config.train.threads, ranks)
        record = new_record(
            variant,
            config.seed,
            {name: version(name) for name in ("torch", "timm", "codecarbon", "numpy")},
            run_id=ranks.from_leader(lambda: new_run_id(variant, config.seed)),
            model_name=config.model.name,
            dataset_name=dataset.name,
            method_group=group,
            engine=chosen,
            engine_revision=engine.REVISION if chosen == "fast" else None,
            kernels=kernels,
            passive_waits=hardware["threads"] > 1 and limits.waits_passively(os.environ),
            config=stored,
            code=code | user_code.technique_hashes(config),
            data=dataset.describe(),
            class_names=dataset.classes,
            hardware=hardware,
            energy=describe_meter(meter),
            totals={"flops_or_macs": macs},
            techniques={name: {"acted": False, "reason": why} for name, why in unavailable.items()},
        )
        record.config_key = config_key(record)
        if len(set(ranks.gather((record.config_key, *techniques)))) > 1:
            raise UserError(
                "the ranks differ in their settings, data, library versions, or in which techniques"
                " their hardware allows. Give every node the same command, data and environment."
            )
        return Job(config, device, dataset, model, techniques, unavailable, meter, record, ranks)

    def _open_data(self, config: Config) -> Dataset:
        if not self._dataset or self._dataset[0] != config.data:
            self._dataset = config.data, open_dataset(config.data)
        return self._dataset[1]

    def _build_model(self, config: Config, classes: int) -> tuple[nn.Module, int, dict[str, str]]:
        """With its multiply-accumulates for one image, and the hash of any code of the user's."""
        size = config.data.image_size
        wanted = config.model, size, classes
        if not (self._reuse_models and self._model and self._model[0] == wanted):
            torch.manual_seed(config.seed)
            model = models.build(config.model, classes, size)
            macs = stats.count_macs(model, size, classes)
            self._model = wanted, model, macs, user_code.model_hashes(config.model, model)
        return self._model[1:]
