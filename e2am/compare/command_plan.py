"""Which runs of a comparison are finished, and which must run for each seed."""

import json
import os
import uuid
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path

from e2am.analysis import rounds
from e2am.analysis.looks import LOOKS, Question, has_verdict
from e2am.common.errors import UserError
from e2am.common.limits import waits_passively
from e2am.compare import named_files
from e2am.compare.code_manifest import digest
from e2am.compare.code_versions import CodeVersions
from e2am.compare.command_lines import CommandVariant
from e2am.compare.command_run import Invocation
from e2am.compare.git_baseline import GitBaseline
from e2am.compare.start_pattern import UNBUFFERED
from e2am.energy import EnergySettings, describe_machine
from e2am.energy.readers import nvml
from e2am.processes import order, turns
from e2am.results.builder import new_record
from e2am.results.record import COMMANDS, UNSTATED, Command, Record


@dataclass
class CompareSettings:
    """A comparison, as its user asked for it. The first variant is the baseline."""

    variants: list[CommandVariant]
    seeds: int
    turns: bool = True
    # Whether its user chose that.
    turns_given: bool = False
    repeat: bool = False
    model: str = UNSTATED
    dataset: str = UNSTATED
    energy: EnergySettings = field(default_factory=EnergySettings)
    gpus: list[str] = field(default_factory=list)
    quality: str | None = None
    start: str | None = None
    # Of `e2am compare`, for the records.
    arguments: list[str] = field(default_factory=list)
    # The most seeds that it may come to while `question` is open. `rounds.rounds` describes both.
    until_decided: int | None = None
    question: Question = has_verdict
    warmup: bool = False
    git: GitBaseline | None = None

    def invocation(self, record: Record) -> Invocation:
        position = record.position or 0
        line = self.variants[position].line(record.seed or 0)
        return self.git.invocation(position, line) if self.git else Invocation(line)

    @property
    def most_seeds(self) -> int:
        return max([self.seeds, *rounds.look_sizes(self.until_decided or 0)])

    def check(self) -> None:
        if (limit := self.until_decided) is None:
            return
        if limit < (least := max(self.seeds, rounds.FEWEST_SEEDS)):
            raise UserError(
                f"--until-decided is the most seeds to run, so it should be {least} or more, "
                f"not {limit}."
            )
        if len(self.variants) < 2:
            raise UserError("--until-decided needs two commands to compare, or a --param.")
        if self.repeat:
            raise UserError("--until-decided adds seeds, and --repeat adds none. Give one of them.")


def are_compared(one: Record, other: Record) -> bool:
    """The baseline is with each of the others."""
    return (one.position == 0) != (other.position == 0)


def config_keys(settings: CompareSettings) -> dict[str, list[str]]:
    """By variant, the config_key of each seed."""
    shared = [
        *(settings.variants[0].template, settings.model, settings.dataset),
        *(asdict(settings.energy), len(settings.gpus), settings.turns),
        *(describe_machine(), sorted({card.name for card in nvml.cards()})),
        # A log has no readings, so a run cannot be split afterwards.
        *([settings.start] if settings.start else []),
        *([settings.git.state] if settings.git else []),
    ]
    # Seeds that a higher limit added count too, as they do in a report.
    seeds = max(settings.seeds, rounds.MOST_SEEDS if settings.until_decided else 0)
    return {
        variant.name: [
            digest(json.dumps([variant.identity, seed, shared], sort_keys=True))
            for seed in range(seeds)
        ]
        for variant in settings.variants
    }


class Plan:
    def __init__(self, settings: CompareSettings, results: Path, stored: list[Record]) -> None:
        self.settings, self._keys = settings, config_keys(settings)
        lines = {
            v.name: [v.line(seed) for seed in range(settings.most_seeds)] for v in settings.variants
        }
        self.versions = CodeVersions(results, settings.variants[0].template, lines)
        self.versions.choose(self.by_variant(stored))
        # For the commands alone: in this process they would pass for a change of the environment.
        self.variables = turns.passive_waits() if len(settings.variants) > 1 else {}
        self.variables |= UNBUFFERED if settings.start else {}

    def by_variant(self, stored: list[Record]) -> dict[str, list[Record]]:
        """The runs of these commands, of any version."""
        return {
            name: [record for record in stored if record.command and record.config_key in keys]
            for name, keys in self._keys.items()
        }

    def includes(self, record: Record) -> bool:
        """Whether it is a run of one of these commands as they now are."""
        name, command = record.variant_name, record.command
        is_ours = record.config_key in self._keys.get(name, ())
        return is_ours and command is not None and command.version == self.versions.chosen[name]

    def group(
        self, seed: int, stored: list[Record], wanted: Collection[str] | None = None
    ) -> list[Record]:
        """What is left of the `wanted` variants, in order, with controls to compare them with."""
        settings, baseline = self.settings, self.settings.variants[0]
        wanted = list(self._keys) if wanted is None else wanted
        ours = [record for record in stored if self.includes(record)]
        rows = [r for r in ours if r.finished and r.seed == seed and not r.control]
        done = {record.variant_name for record in rows if not settings.repeat}
        keys = {name: by_seed[seed] for name, by_seed in self._keys.items()}

        def was_cut_between(first: CommandVariant, second: CommandVariant) -> bool:
            firsts = [record for record in ours if record.config_key == keys[first.name]]
            seconds = [record for record in stored if record.config_key == keys[second.name]]
            return order.was_cut_between(firsts, keys[second.name], seconds)

        names = set(wanted) - done
        left = set(names)
        for other in (variant for variant in settings.variants[1:] if variant.name in wanted):
            for one, partner in ((baseline, other), (other, baseline)):
                is_unmatched = one.name in left and not was_cut_between(partner, one)
                if is_unmatched or was_cut_between(one, partner):
                    names.add(partner.name)
        members = [variant for variant in settings.variants if variant.name in names]
        if not members:
            return []
        members = (order.in_turns if settings.turns else order.one_by_one)(members, seed)
        name = uuid.uuid4().hex[:10] if settings.turns and len(members) > 1 else None
        group = [self._new_record(variant, seed) for variant in members]
        for place, record in enumerate(group):
            record.turn_group, record.control = name, record.variant_name in done
            if not settings.turns:
                later = group[place + 1 :]
                record.followed_by = [r.config_key for r in later if are_compared(record, r)]
        return group

    def _new_record(self, variant: CommandVariant, seed: int) -> Record:
        settings, files = self.settings, named_files.find(variant.line(seed))
        command = Command(
            template=variant.template,
            baseline=settings.variants[0].template,
            label=variant.label,
            params=variant.params,
            files=[(path, named_files.fingerprint(path)) for path in files],
            version=self.versions.chosen[variant.name],
            has_manifest=True,
            quality=settings.quality,
            start=settings.start,
            arguments=settings.arguments,
            turns=settings.turns,
            git_state=settings.git.state if settings.git else None,
        )
        return new_record(
            variant.name,
            seed,
            config_key=self._keys[variant.name][seed],
            model_name=settings.model,
            dataset_name=settings.dataset,
            method_group=COMMANDS,
            position=settings.variants.index(variant),
            command=command,
            looks=LOOKS if settings.until_decided else [],
            passive_waits=waits_passively(os.environ | self.variables),
        )
