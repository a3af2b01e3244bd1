"""The runs of a report, as they may be shared: from results, datasets and CodeCarbon's files."""

import re
from dataclasses import dataclass
from pathlib import Path

from e2am.common.errors import UserError
from e2am.publish import records
from e2am.report import caveats
from e2am.results import imported, sharing, store
from e2am.results.store import Run


@dataclass
class Sources:
    runs: list[Run]
    # On what is left out.
    notes: list[str]
    # Those that came from no dataset, with nothing withheld.
    local: list[Run]

    def shared_name(self, name: str | None) -> str | None:
        """What `runs` call the variant that its user calls `name`."""
        named = {records.identity(run) for run in self.local if run.record.variant_name == name}
        same = (run for run in self.runs if records.identity(run) in named)
        return next((run.record.variant_name for run in same), name)


def is_dataset(path: Path) -> bool:
    return (path / records.FILE).is_file()


def load(paths: list[Path], with_commands: bool) -> Sources:
    if missing := [path for path in paths if path.suffix == ".csv" and not path.exists()]:
        raise UserError(f"there is no file {missing[0]}.")
    datasets, files = list(filter(is_dataset, paths)), [path for path in paths if path.is_file()]
    folders = [path for path in paths if path not in datasets + files or (path / "runs").is_dir()]
    exported = {records.identity(run): run for path in datasets for run in records.load(path)}
    stored, skipped = store.load(folders) if folders else ([], {})
    rows, notes_on_rows = imported.load(files) if files else ([], [])
    runs = records.join(list(exported.values()), stored + rows, with_commands)
    if exported and not with_commands:  # A dataset may have been published with its commands.
        runs = sharing.share(runs, published=runs)
    notes = caveats.unfinished_runs(runs) + _notes_on_skipped(skipped, runs) + notes_on_rows
    return Sources(runs, notes, stored + rows)


def _notes_on_skipped(skipped: dict[Path, str], runs: list[Run]) -> list[str]:
    """A folder is named in full only if other runs show that its variant's name may be shared."""

    def middle(run_id: str) -> str:
        return re.sub(r"^\d{8}-\d{6}-|-s\w+-[0-9a-f]{10}$", "", run_id)

    public, notes = {middle(run.record.run_id) for run in runs}, []
    for path, why in skipped.items():
        folder = path.parent.name
        shown = folder if middle(folder) in public else f"…{folder[-10:]}"
        notes.append(f"Skipped {shown}/{path.name}: {sharing.without_details(why)}.")
    return notes
