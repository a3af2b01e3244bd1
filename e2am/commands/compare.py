"""Say whether commands cost less than the first one. They run as they are."""

from __future__ import annotations

import argparse
import logging
import shlex
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING

from e2am.commands.flags import Parser
from e2am.common.errors import JobsFailed, UserError, unknown

if TYPE_CHECKING:
    from e2am.energy import EnergySettings
    from e2am.results.store import Run

log = logging.getLogger(__name__)

MAX_SEEDS = 1000


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser("compare", __doc__)
    add = parser.add_argument
    add("commands", nargs="+", metavar='"COMMAND"', help="{seed} and each {NAME} are filled in")
    add_repeatable = partial(add, action="append", default=[])
    add_repeatable("--param", metavar="NAME=A,B", help="run with each value; several make a grid")
    add("--seeds", type=int, default=3, metavar="N", help="run seeds 0 to N−1 (default: 3)")
    add("--until-decided", type=int, metavar="N", help="add seeds while it cannot tell, up to N")
    add_repeatable("--name", help="give it once for each command, in their order")
    add("--quality", metavar="REGEX", help="where the output has the accuracy, as 'acc=([0-9.]+)'")
    add("--start", metavar="REGEX", help="the line at which start-up ends and the work begins")
    add("--results-dir", default="results", metavar="DIR")
    taking_turns = "run a seed's commands in short turns (default: unless there is a GPU)"
    add("--turns", action=argparse.BooleanOptionalAction, help=taking_turns)
    add("--repeat", action="store_true", help="run again what is finished")
    add("--model", metavar="NAME", help="for the tables")
    add("--dataset", metavar="NAME", help="for the tables")
    add_repeatable("--energy", metavar="KEY=VALUE", help="an energy setting, as country=FRA")
    add_repeatable("--gpu", type=int, metavar="N", help="count this card of nvidia-smi's for all")
    add("--json", action="store_true", help="print JSON in place of the tables")
    args = parser.parse_intermixed_args(argv)
    if not 1 <= args.seeds <= MAX_SEEDS:
        raise UserError(f"--seeds should be from 1 to {MAX_SEEDS}, not {args.seeds}.")
    return args


def _energy(texts: list[str]) -> EnergySettings:
    from e2am.common.settings import check
    from e2am.energy import EnergySettings

    given = dict(text.partition("=")[::2] for text in texts)
    known = [field.name for field in fields(EnergySettings)]
    for key in given.keys() - known:
        raise unknown("energy setting", key, known)
    return check(EnergySettings, given, "energy.")


def _cards(numbers: list[int]) -> list[str]:
    from e2am.energy.readers import gpu

    cards = gpu.cards()
    for number in numbers:
        if not 0 <= number < len(cards):
            raise UserError(f"there is no --gpu {number}: the drivers show {len(cards)} cards.")
    return [cards[number].uuid for number in dict.fromkeys(numbers)]


def _to_repeat(args: argparse.Namespace) -> list[str]:
    """The arguments that decide what runs."""
    words = [*args.commands, f"--seeds={args.seeds}"]
    words += {True: ["--turns"], False: ["--no-turns"], None: []}[args.turns]
    for flag in ("param", "name", "energy", "gpu"):
        words += [f"--{flag}={value}" for value in vars(args)[flag]]
    single = ("model", "dataset", "quality", "start")
    words += [f"--until-decided={args.until_decided}"] if args.until_decided else []
    return words + [f"--{key}={vars(args)[key]}" for key in single if vars(args)[key]]


def _for_output(runs: list[Run]) -> list[Run]:
    """As a report has them, but under the names that their user has just typed."""
    from e2am.results import sharing

    shared = sharing.share(runs)
    for run, typed in zip(shared, runs, strict=True):
        run.record.variant_name = typed.record.variant_name
    return shared


def main(argv: list[str]) -> None:
    args = _parse(argv)

    from e2am.compare import command_lines, start_pattern
    from e2am.compare.command_plan import CompareSettings
    from e2am.compare.command_sweep import CommandSweep
    from e2am.compare.quality_pattern import QualityPattern
    from e2am.processes import turns
    from e2am.results.commands import failed_commands
    from e2am.results.record import UNSTATED
    from e2am.results.store import Store

    if args.quality is not None:
        QualityPattern(args.quality)
    if args.start is not None:
        start_pattern.compiled(args.start)
    settings = CompareSettings(
        command_lines.variants(args.commands, args.name, args.param),
        args.seeds,
        turns=turns.takes_turns(args.turns, bool(args.gpu) or turns.gpu_is_visible()),
        turns_given=args.turns is not None,
        repeat=args.repeat,
        model=args.model or UNSTATED,
        dataset=args.dataset or UNSTATED,
        energy=_energy(args.energy),
        gpus=_cards(args.gpu),
        quality=args.quality,
        start=args.start,
        arguments=_to_repeat(args),
        until_decided=args.until_decided,
    )
    settings.check()
    store = Store(args.results_dir)
    store.check_writable("--results-dir")
    sweep = CommandSweep(settings, store)
    runs = sweep.run()

    from e2am.analysis import cohorts, footprint, study
    from e2am.report import caveats, formats, settling

    shown = _for_output(runs)
    studies = study.analyse_all(
        cohorts.gather(shown), baseline=settings.variants[0].name, question=settings.question
    )
    notes = caveats.unfinished_runs(runs)
    report = formats.Report(studies, notes, footprint=footprint.add_up(shown))
    if args.json:
        print(formats.as_json(report))
    else:
        formats.print_report(report, settling.Typed(args.results_dir, settings.arguments))
    if failed := failed_commands(run.record for run in runs):
        shared = any(record.turn_group for record in failed)
        hint = " If the commands lack memory or a port together, add --no-turns." if shared else ""
        raise JobsFailed(f"{len(failed)} of {sweep.runs_asked} runs failed.{hint}")
    first = settings.variants[0].name
    reordered = any(r.position == 0 and r.variant_name != first for r, _ in runs)
    words = [str(store.root), *([f"--baseline={first}"] if reordered else [])]
    log.info("For plots and a page: e2am report %s", shlex.join(words))
