"""Say which savings are real: tables in the terminal, and as CSV, Markdown, LaTeX and HTML."""

from __future__ import annotations

import argparse
import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from e2am.commands.flags import Parser
from e2am.common.errors import UserError, unknown
from e2am.common.paths import expand

if TYPE_CHECKING:
    from e2am.analysis.study import Study

log = logging.getLogger(__name__)


def _share(text: str) -> float:
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = 0
    if not 0 < value <= 1:
        raise argparse.ArgumentTypeError(f"write a share as 0.75 or 75%, not {text}")
    return value


def _write(studies: list[Study], notes: list[str], folder: Path, pdf: bool) -> None:
    from e2am.analysis import formats, plots, tables
    from e2am.common import files

    folder.mkdir(parents=True, exist_ok=True)
    drawn = plots.draw(studies, folder, ["svg", "pdf"] if pdf else ["svg"])
    files.write_csv(folder / "summary.csv", *tables.summary(studies))
    files.write_text(folder / "report.md", formats.markdown(studies, drawn, notes))
    files.write_text(folder / "report.tex", formats.latex(studies, notes))
    files.write_text(folder / "report.html", formats.html(studies, drawn, notes))


def main(argv: list[str]) -> None:
    parser = Parser("report", __doc__)
    parser.add_argument("folders", nargs="*", default=["results"], metavar="RESULTS_DIR")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: RESULTS_DIR/report")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the tables")
    parser.add_argument("--pdf", action="store_true", help="write the plots as PDF too")
    parser.add_argument("--target", type=_share, help="validation accuracy to reach, as 0.75")
    parser.add_argument("--baseline", metavar="VARIANT", help="the variant to compare with")
    parser.add_argument(
        "--margin",
        type=_share,
        help="changes in energy within it are no difference (default: 0.02)",
    )
    parser.add_argument(
        "--same-code", action="store_true", help="compare runs although your own code was edited"
    )
    args = parser.parse_args(argv)

    from e2am.analysis import cohorts, formats, plots, study, tables
    from e2am.analysis.comparison import DEFAULT_MARGIN
    from e2am.results import store

    runs, skipped = store.load(args.folders)
    sets = cohorts.gather(runs, args.same_code)
    names = {name for cohort in sets for arm in cohort.arms for name in (arm.name, arm.variant)}
    if args.baseline and args.baseline not in names:
        raise unknown("variant", args.baseline, names)
    studies = study.analyse_all(sets, args.target, args.baseline, args.margin or DEFAULT_MARGIN)
    notes = [tables.METHOD]
    if unfinished := store.count_unfinished(runs):
        notes.append(f"Runs left out: {unfinished}.")
    notes += [f"Skipped {path.parent.name}/{path.name}: {why}." for path, why in skipped.items()]
    if len(studies) > plots.MAX_SETS:
        notes.append(f"Only the {plots.MAX_SETS} largest sets have plots.")

    folder = expand(args.out or Path(args.folders[0]) / "report")
    try:
        _write(studies, notes, folder, args.pdf)
        written = f"Wrote {folder / 'report.html'}, and CSV, Markdown, LaTeX and plots beside it."
    except OSError as error:
        written = f"cannot write to {folder} ({error.strerror}). Choose a folder with --out."
        if args.out:
            raise UserError(written) from None
    if args.json:
        print(json.dumps({"sets": [asdict(s) for s in studies], "notes": notes}, indent=1))
    else:
        formats.print_studies(studies, notes)
    log.info("%s", written)
