"""Say whether commands cost less than the first one. They run as they are."""

from __future__ import annotations

import argparse
import logging
import shlex
import sys
from contextlib import nullcontext
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING

from e2am.commands.flags import Parser
from e2am.common.errors import JobsFailed, UserError, unknown

if TYPE_CHECKING:
    from pathlib import Path

    from e2am.energy import EnergySettings
    from e2am.report.gate import GateResult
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
    add("--warmup", action="store_true", help="run each command once first, unmetered")
    add("--git", metavar="REF", help="the baseline is the command in a clean checkout of REF")
    add_repeatable("--share", metavar="PATH", help="untracked data for the checkout of --git")
    add("--fail-above", metavar="PERCENT", help="exit with 3 above this extra energy, as 5%%")
    add("--model", metavar="NAME", help="for the tables")
    add("--dataset", metavar="NAME", help="for the tables")
    add_repeatable("--energy", metavar="KEY=VALUE", help="an energy setting, as country=FRA")
    add_repeatable("--gpu", type=int, metavar="N", help="count this card of nvidia-smi's for all")
    add("--json", action="store_true", help="print JSON in place of the tables")
    return parser.parse_intermixed_args(argv)


def _check(args: argparse.Namespace) -> None:
    from e2am.compare import start_pattern
    from e2am.compare.quality_pattern import QualityPattern

    if not 1 <= args.seeds <= MAX_SEEDS:
        raise UserError(f"--seeds should be from 1 to {MAX_SEEDS}, not {args.seeds}.")
    if args.share and args.git is None:
        raise UserError("--share gives data to the checkout of --git, which is missing.")
    if args.fail_above is not None and args.repeat:
        raise UserError("--fail-above cannot --repeat. To start anew, use another --results-dir.")
    if args.quality is not None:
        QualityPattern(args.quality)
    if args.start is not None:
        start_pattern.compiled(args.start)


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
    for flag in ("param", "name", "energy", "gpu", "share"):
        words += [f"--{flag}={value}" for value in vars(args)[flag]]
    words += ["--warmup"] if args.warmup else []
    single = ("model", "dataset", "quality", "start", "git")
    words += [f"--fail-above={args.fail_above}"] if args.fail_above else []
    words += [f"--until-decided={args.until_decided}"] if args.until_decided else []
    return words + [f"--{key}={vars(args)[key]}" for key in single if vars(args)[key]]


def _for_output(runs: list[Run]) -> tuple[list[Run], dict[str, str]]:
    """As a report has them, but under the names just typed; and by those, a report's names."""
    from e2am.results import sharing

    shared, names = sharing.share(runs), {}
    for run, typed in zip(shared, runs, strict=True):
        names[typed.record.variant_name] = run.record.variant_name
        run.record.variant_name = typed.record.variant_name
    return shared, names


def _tell_gate(result: GateResult, names: dict[str, str], results: Path, as_json: bool) -> None:
    from e2am.common import files
    from e2am.common.text_table import wrapped
    from e2am.report import gate

    text = " ".join([f"Energy gate: {result.headline}.", *gate.sentences(result, {})])
    print(f"\n{wrapped(text)}", file=sys.stderr if as_json else sys.stdout)
    files.write_text(results / gate.FILE, gate.markdown(result, names))


def main(argv: list[str]) -> int:
    args = _parse(argv)

    from e2am.compare import command_lines
    from e2am.compare.command_plan import CompareSettings
    from e2am.compare.command_sweep import CommandSweep
    from e2am.compare.command_warmup import WarmupFailed
    from e2am.compare.gate import DEFAULT_MOST_SEEDS, Gate
    from e2am.compare.git_baseline import GitBaseline
    from e2am.processes import turns
    from e2am.report import gate as gate_report
    from e2am.results.commands import failed_commands
    from e2am.results.record import UNSTATED
    from e2am.results.store import Store

    store = Store(args.results_dir)
    if args.fail_above is not None:
        gate_report.remove_earlier(store.root)
    _check(args)
    gate = None if args.fail_above is None else Gate.parse(args.fail_above)
    git = None if args.git is None else GitBaseline(args.git, args.share, store.root)
    variants = git.variants if git else command_lines.variants
    settings = CompareSettings(
        variants(args.commands, args.name, args.param),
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
        warmup=args.warmup,
        git=git,
    )
    if gate:
        if len(settings.variants) < 2:
            raise UserError("--fail-above needs a baseline: --git REF, two commands, or a --param.")
        settings.question = gate.is_answered
        if args.until_decided is None:
            settings.until_decided = max(args.seeds, DEFAULT_MOST_SEEDS)
    settings.check()
    store.check_writable("--results-dir")
    sweep = CommandSweep(settings, store)
    try:
        with git or nullcontext():
            runs, failure = sweep.run(), None
    except WarmupFailed as error:
        runs, failure = [], error

    from e2am.analysis import cohorts, footprint, study
    from e2am.report import caveats, formats, settling

    shown, shared_names = _for_output(runs)
    studies = study.analyse_all(
        cohorts.gather(shown), baseline=settings.variants[0].name, question=settings.question
    )
    notes = caveats.unfinished_runs(runs)
    report = formats.Report(studies, notes, footprint=footprint.add_up(shown) if shown else None)
    names = [variant.name for variant in settings.variants]
    records = [run.record for run in runs]
    result = gate and gate.result(names, studies, records, failure.side if failure else None)
    if args.json:
        further = {"gate": gate_report.as_values(result)} if result else {}
        print(formats.as_json(report, **further))
    else:
        formats.print_report(report, settling.Typed(args.results_dir, settings.arguments))
    if result:
        _tell_gate(result, shared_names, store.root, args.json)
    if failure:
        raise failure
    if failed := failed_commands(records):
        shared = any(record.turn_group for record in failed)
        hint = " If the commands lack memory or a port together, add --no-turns." if shared else ""
        raise JobsFailed(f"{len(failed)} of {sweep.runs_asked} runs failed.{hint}")
    first = settings.variants[0].name
    reordered = any(r.position == 0 and r.variant_name != first for r, _ in runs)
    words = [str(store.root), *([f"--baseline={first}"] if reordered else [])]
    log.info("For plots and a page: e2am report %s", shlex.join(words))
    return gate_report.EXIT_CODES[result.answer] if result else 0
