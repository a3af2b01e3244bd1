"""Publish finished runs as a Hugging Face dataset, merged by run with what it already holds."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from e2am.commands.flags import Parser
from e2am.common.errors import UserError
from e2am.common.paths import expand
from e2am.common.units import counted

if TYPE_CHECKING:
    from e2am.results.record import Record
    from e2am.results.store import Run


def _bears_on_results(record: Record) -> bool:
    """A command that failed is not ranked, and a trial that failed is part of a search's cost."""
    return record.finished or (
        record.status == "failed" and bool(record.command or record.searches)
    )


def _show_commands(runs: list[Run]) -> None:
    from e2am.common.text_table import one_line
    from e2am.results.commands import repeating

    # A control's command is published too, and may be the only one of its kind.
    commands = repeating(run.record.model_copy(update={"control": False}) for run in runs)
    print("These commands are published as they are:")
    print(*(f"  {one_line(command)}" for command in commands), sep="\n", flush=True)


def main(argv: list[str]) -> None:
    parser = Parser("export", __doc__)
    parser.add_argument("folders", nargs="*", default=["results"], metavar="RESULTS_DIR")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--out", type=Path, metavar="DIR", help="write a folder, with no network")
    target.add_argument("--repo-id", metavar="USER/NAME", help="upload to the Hub")
    parser.add_argument("--public", action="store_true", help="allow a public dataset")
    parser.add_argument("--with-commands", action="store_true", help="publish what you typed too")
    parser.add_argument("--overwrite", action="store_true", help="write over another dataset")
    parser.add_argument("--dry-run", action="store_true", help="show what would go")
    args = parser.parse_args(argv)

    from e2am.publish import dataset
    from e2am.results import store

    runs = [run for run in store.load(args.folders)[0] if _bears_on_results(run.record)]
    if not any(run.record.has_row for run in runs):
        raise UserError("every finished run diverged, so there is no row to publish.")
    if args.with_commands:
        _show_commands(runs)
    export = dataset.Export(runs, args.overwrite, args.with_commands, args.dry_run)
    if args.out:
        where = str(args.out)
        change = dataset.export_folder(export, expand(args.out))
    else:
        from e2am.publish.upload import Upload

        upload = Upload(args.repo_id, args.public, export)
        change = upload()
        where = upload.url + {True: " (private)", False: " (public)", None: ""}[upload.is_private]
    if not change.files:
        print(f"Nothing to do: {where} already has these runs, among its {change.total_runs}.")
        return
    verb = "Would add" if args.dry_run else "Added"
    count = counted(change.new_runs, "run")
    print(f"{verb} {count} to {where}, making {change.total_runs}:")
    for name, content in change.files.items():
        print(f"  {name}  {len(content):,} bytes")
    for name in change.stale:
        print(f"  {name}  removed")
