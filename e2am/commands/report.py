"""Say which savings are real: tables in the terminal, and as CSV, Markdown, LaTeX and HTML."""

from __future__ import annotations

import argparse
import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from e2am.commands.flags import Parser
from e2am.common.errors import UserError, unknown
from e2am.common.paths import expand

if TYPE_CHECKING:
    from e2am.analysis.cohorts import Cohort
    from e2am.publish.sources import Sources
    from e2am.report.formats import Report
    from e2am.results.store import Run

log = logging.getLogger(__name__)


# Of a price or a count. No sum of such figures overflows.
_MAX_AMOUNT = 1e18


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _share(text: str) -> float:
    value = _number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 < value <= 1:
        raise argparse.ArgumentTypeError(f"write a share as 0.75 or 75%, not {text}")
    return value


class _Target(NamedTuple):
    value: float
    is_percentage: bool


def _target(text: str) -> _Target:
    if text.endswith("%"):
        return _Target(_share(text), is_percentage=True)
    if not 0 < _number(text) < _MAX_AMOUNT:
        raise argparse.ArgumentTypeError(
            f"write an accuracy as 0.75 or 75%, or a loss or perplexity above 0, not {text}"
        )
    return _Target(_number(text), is_percentage=False)


def _price(text: str) -> float:
    if not 0 < _number(text) < _MAX_AMOUNT:
        raise argparse.ArgumentTypeError(
            f"write a number above 0, as 0.30, without a currency, not {text}"
        )
    return _number(text)


def _count(text: str) -> int:
    value = _number(text)
    if not (1 <= value <= _MAX_AMOUNT and value.is_integer()):
        raise argparse.ArgumentTypeError(f"write a whole number from 1 to 1e18, as 1e6, not {text}")
    return int(value)


def _checked_target(target: _Target, sets: list[Cohort]) -> float:
    from e2am.analysis.quality import most_reported

    lower_is_better = [most_reported(cohort.arms).lower_is_better for cohort in sets]
    if target.value > 1 and not any(lower_is_better):
        raise UserError(
            "these runs are not judged by a loss or a perplexity, so --target is an accuracy. "
            f"Write it as 0.75 or 75%, not {target.value:g}."
        )
    if target.is_percentage and lower_is_better and all(lower_is_better):
        raise UserError(
            "these runs are judged by a loss or a perplexity, so --target is not a percentage. "
            "Write the value to reach, as 2.5."
        )
    return target.value


def _write(report: Report, folder: Path, pdf: bool) -> None:
    from e2am.common import files
    from e2am.report import footprint, formats, latex, phases, plots, summary

    (folder / "tables").mkdir(parents=True, exist_ok=True)
    plots.draw(report.sections, folder, ["svg", "pdf"] if pdf else ["svg"])
    files.write_csv(folder / "summary.csv", *summary.by_variant(report.sections))
    files.write_csv(folder / "ablation.csv", *summary.as_published(report.studies))
    files.write_csv(folder / "phases.csv", *phases.as_rows(report.studies))
    assert report.footprint
    totals = [
        table(report.footprint, report.joules)
        for table in (footprint.by_purpose, footprint.by_hardware)
    ]
    texts = latex.files(report.sections, report.opening + report.notes, totals)
    texts["footprint.md"] = formats.markdown_footprint(report.footprint)
    texts["report.md"] = formats.markdown(report)
    texts["methods.md"] = formats.markdown_methods(report.sections) + "\n"
    texts["report.html"] = formats.html(report)
    for old in folder.glob("tables/*.tex"):  # A paper must not go on quoting one that is gone.
        if f"tables/{old.name}" not in texts and old.read_bytes().startswith(latex.MARK.encode()):
            old.unlink()
    for name, text in texts.items():
        files.write_text(folder / name, text)


def _check_keys(keys: tuple[str, ...], runs: list[Run]) -> None:
    from e2am.analysis.conditions import topics_of
    from e2am.common.settings import flatten
    from e2am.results.identity import UNSTORED_DEFAULTS

    known = {key for run in runs for key in flatten(run.record.config)} | set(UNSTORED_DEFAULTS)
    known -= {"seed"}
    for key in keys:
        if not topics_of(key) and not any(f".{key}." in f".{name}." for name in known):
            raise unknown("--by key", key, [*known, "model", "epochs", "data", "hardware"])


def _labels(texts: list[str], names: set[str], loaded: Sources) -> dict[str, str]:
    """Either side of OLD=NEW may hold an equals sign, so the longest OLD that is a name counts."""
    labels: dict[str, str] = {}
    for text in texts:
        splits = [(text[:n], text[n + 1 :].strip()) for n, sign in enumerate(text) if sign == "="]
        if not splits:
            raise UserError(f"--label takes OLD=NEW, as in M2_amp_only=AMP, not '{text}'.")
        known = [(name, new) for old, new in splits if (name := loaded.shared_name(old)) in names]
        if not known:
            raise unknown("variant", splits[-1][0], names)
        name, new = known[-1]
        if not new or new in labels.values():
            raise UserError(f"--label {text}: each variant needs a label that no other has.")
        labels[str(name)] = new
    return labels


def _default_folder(first: Path, is_dataset: bool) -> Path:
    """Beside a file or a dataset, which could otherwise be uploaded with the report inside it."""
    if is_dataset:
        return first.resolve().with_name(f"{first.resolve().name}-report")
    return first.with_name(f"{first.stem}-report") if first.is_file() else first / "report"


def main(argv: list[str]) -> None:
    parser = Parser("report", __doc__)
    parser.add_argument(
        "paths", nargs="*", default=["results"], metavar="RESULTS_DIR|DATASET|emissions.csv"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: RESULTS_DIR/report")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the tables")
    parser.add_argument("--pdf", action="store_true", help="write the plots as PDF too")
    parser.add_argument(
        "--by", action="append", default=[], metavar="KEY", help="compare across model, epochs, …"
    )
    parser.add_argument(
        "--target", type=_target, help="validation accuracy (as 0.75), loss or perplexity to reach"
    )
    parser.add_argument("--price", type=_price, metavar="PER_KWH", help="of electricity")
    parser.add_argument("--hourly", type=_price, metavar="PRICE", help="of the machine")
    parser.add_argument(
        "--inferences",
        type=_count,
        metavar="N",
        help="add so many to training; find the break-even",
    )
    parser.add_argument("--baseline", metavar="VARIANT", help="the variant to compare with")
    parser.add_argument(
        "--label", action="append", default=[], metavar="OLD=NEW", help="what to call a variant"
    )
    parser.add_argument(
        "--margin",
        type=_share,
        help="changes in energy within it are no difference (default: 0.02)",
    )
    parser.add_argument(
        "--same-code", action="store_true", help="compare runs although your own code was edited"
    )
    parser.add_argument("--with-commands", action="store_true", help="show what you typed too")
    args = parser.parse_args(argv)

    from e2am.analysis import cohorts, footprint, searches, study
    from e2am.analysis.comparison import DEFAULT_MARGIN
    from e2am.analysis.prices import Prices
    from e2am.publish import sources
    from e2am.report import formats, plots, settling
    from e2am.results import stand_ins

    paths = list(map(expand, args.paths))
    loaded = sources.load(paths, args.with_commands)
    runs, notes, baseline = loaded.runs, loaded.notes, loaded.shared_name(args.baseline)
    by = tuple(key for text in args.by for key in text.split(","))
    _check_keys(by, runs)
    sets = cohorts.gather(runs, args.same_code, by)
    names = {name for cohort in sets for arm in cohort.arms for name in (arm.name, arm.variant)}
    if baseline and baseline not in names:
        raise unknown("variant", baseline, names)
    target = _checked_target(args.target, sets) if args.target else None
    labels = _labels(args.label, names, loaded)
    studies = study.analyse_all(sets, target, baseline, args.margin or DEFAULT_MARGIN)
    prices = Prices(args.price, args.hourly)
    for found in studies:
        study.add_costs(found, prices, args.inferences)
    if len(studies) > plots.MAX_SETS:
        notes.append(f"Only the {plots.MAX_SETS} largest sets have plots.")
    whole = footprint.add_up(runs, prices, has_dataset=any(map(sources.is_dataset, paths)))
    report = formats.Report(studies, notes, searches.summarise(runs), whole, labels)

    folder = expand(args.out or _default_folder(paths[0], sources.is_dataset(paths[0])))
    try:
        _write(report, folder, args.pdf)
        written = f"Wrote {folder / 'report.html'}, with tables, plots and methods beside it."
    except OSError as error:
        written = f"cannot write to {folder} ({error.strerror}). Choose a folder with --out."
        if args.out:
            raise UserError(written) from None
    if args.json:
        print(formats.as_json(report))
    else:
        is_one_folder = len(paths) == 1 and (paths[0] / "runs").is_dir()
        formats.print_report(report, settling.Typed(args.paths[0]) if is_one_folder else None)
    if loaded.local and any(map(stand_ins.PATTERN.search, names)):
        log.info(
            "Reports get passed around, so commands and your own text settings are withheld. "
            "`e2am runs` shows them, and so does --with-commands if you typed them."
        )
    log.info("%s", written)
