"""Publish finished runs as a Hugging Face dataset, merged by run with what it already holds."""

from pathlib import Path

from e2am.commands.flags import Parser
from e2am.common.errors import UserError
from e2am.common.paths import expand
from e2am.common.units import counted


def main(argv: list[str]) -> None:
    parser = Parser("export", __doc__)
    parser.add_argument("folders", nargs="*", default=["results"], metavar="RESULTS_DIR")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--out", type=Path, metavar="DIR", help="write a folder, with no network")
    target.add_argument("--repo-id", metavar="USER/NAME", help="upload to the Hub")
    parser.add_argument("--public", action="store_true", help="make a new dataset public")
    parser.add_argument("--overwrite", action="store_true", help="write over another dataset")
    parser.add_argument("--dry-run", action="store_true", help="show what would go")
    args = parser.parse_args(argv)

    from e2am.publish import dataset, privacy
    from e2am.results import store

    stored, _ = store.load(args.folders)
    clean = privacy.Cleaner().record
    runs = [store.Run(clean(record), epochs) for record, epochs in stored if record.finished]
    if not any(run.record.has_row for run in runs):
        raise UserError("every finished run diverged, so there is no row to publish.")
    if args.out:
        where = str(args.out)
        change = dataset.export_folder(runs, expand(args.out), args.overwrite, args.dry_run)
    else:
        from e2am.publish.upload import Upload

        upload = Upload(args.repo_id, args.public, args.overwrite, args.dry_run)
        change = upload(runs)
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
