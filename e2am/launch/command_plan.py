"""Which runs of a comparison are finished, and which must take turns for each seed."""

import hashlib
import json
import re
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from e2am.energy import EnergySettings, describe_machine
from e2am.energy.readers import nvml
from e2am.launch import file_kinds, named_files
from e2am.launch.code_versions import CodeVersions
from e2am.launch.command_lines import CommandVariant
from e2am.results.builder import RecordBuilder, new_run_id
from e2am.results.record import COMMANDS, UNSTATED, Command, Record


@dataclass
class Wanted:
    """A comparison, as its user asked for it. The first variant is the baseline."""

    variants: list[CommandVariant]
    seeds: int
    turns: bool = True
    repeat: bool = False
    model: str = UNSTATED
    dataset: str = UNSTATED
    energy: EnergySettings = field(default_factory=EnergySettings)
    gpus: list[str] = field(default_factory=list)
    quality: str | None = None
    # Of `e2am compare`, for the records.
    arguments: list[str] = field(default_factory=list)


@dataclass(eq=False)
class PlannedCommand:
    line: str
    builder: RecordBuilder
    # Of an earlier run, if there is one.
    expected_sec: float | None

    @property
    def record(self) -> Record:
        return self.builder.record


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


class Plan:
    def __init__(self, wanted: Wanted, results: Path) -> None:
        self._wanted = wanted
        self._setting = [
            *(wanted.variants[0].template, wanted.model, wanted.dataset),
            *(asdict(wanted.energy), len(wanted.gpus), wanted.turns),
            *(describe_machine(), sorted({card.name for card in nvml.cards()})),
        ]
        self._keys = {
            v.name: [self._key(v, n) for n in range(wanted.seeds)] for v in wanted.variants
        }
        lines = {v.name: [v.line(seed) for seed in range(wanted.seeds)] for v in wanted.variants}
        self.versions = CodeVersions(results, wanted.variants[0].template, lines)

    def _key(self, variant: CommandVariant, seed: int) -> str:
        return _digest([variant.identity, seed, self._setting])

    def by_variant(self, stored: list[Record]) -> dict[str, list[Record]]:
        """The runs of these commands, of any version."""
        return {
            name: [record for record in stored if record.command and record.config_key in keys]
            for name, keys in self._keys.items()
        }

    def includes(self, record: Record) -> bool:
        """Whether it is a run of one of these commands as they now are."""
        name, command = record.variant_name, record.command
        is_wanted = record.config_key in self._keys.get(name, ())
        return is_wanted and command is not None and command.version == self.versions.chosen[name]

    def group(self, seed: int, stored: list[Record]) -> list[PlannedCommand]:
        """What is left to run. In turns, what that is compared with runs again, as a control."""
        wanted = self._wanted
        ours = [record for record in stored if self.includes(record) and record.finished]
        done = {r.variant_name for r in ours if r.seed == seed and not (r.control or wanted.repeat)}
        left = [variant for variant in wanted.variants if variant.name not in done]
        baseline, members = wanted.variants[0], left
        if left and wanted.turns:
            members = wanted.variants if baseline in left else [baseline, *left]
        name = uuid.uuid4().hex[:10] if wanted.turns and len(members) > 1 else None
        seconds = {record.variant_name: record.totals.total_time_sec for record in ours}
        planned = [self._planned(variant, seed, seconds.get(variant.name)) for variant in members]
        for job in planned:
            job.record.turn_group, job.record.control = name, job.record.variant_name in done
        return planned

    def _planned(self, variant: CommandVariant, seed: int, seconds: float | None) -> PlannedCommand:
        wanted, files = self._wanted, named_files.find(variant.line(seed))
        command = Command(
            template=variant.template,
            baseline=wanted.variants[0].template,
            label=variant.label,
            params=variant.params,
            files=[(path, named_files.fingerprint(path)) for path in files],
            version=self.versions.chosen[variant.name],
            has_manifest=True,
            quality=wanted.quality,
            arguments=wanted.arguments,
            turns=wanted.turns,
        )
        builder = RecordBuilder(
            variant.name,
            seed,
            run_id=new_run_id(_folder_name(variant, files), seed),
            config_key=self._keys[variant.name][seed],
            model_name=wanted.model,
            dataset_name=wanted.dataset,
            method_group=COMMANDS,
            position=wanted.variants.index(variant),
            command=command,
        )
        return PlannedCommand(variant.line(seed), builder, seconds)


def _folder_name(variant: CommandVariant, files: list[str]) -> str:
    """Without the command's paths and arguments, which an export could no longer recognise."""
    scripts = [Path(path).stem for path in files if file_kinds.is_source(path)]
    is_named = not variant.label.startswith(variant.template)
    values = [value for value in variant.params.values() if re.fullmatch(r"[\w.-]{1,20}", value)]
    return "_".join([variant.label if is_named else "_".join(scripts) or "command", *values])
