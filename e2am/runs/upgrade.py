"""Recognising a user's code in the records of earlier releases, which hashed it in other ways."""

import logging
import sys
from datetime import datetime
from pathlib import Path

from e2am.common import code_hash, usercode
from e2am.common.errors import UserError
from e2am.common.grouping import grouped
from e2am.results import identity
from e2am.results.record import Record
from e2am.results.store import Store
from e2am.runs.job import Job

log = logging.getLogger(__name__)


def recognise_code(job: Job, stored: list[Record]) -> None:
    if job.record.code:
        _overlook_edited_import(job.record, stored)
    for part in job.record.code:
        _translate_bytecode_hashes(job, part, stored)


def _overlook_edited_import(record: Record, stored: list[Record]) -> None:
    """A file keeps its stored hash if only its import of `Technique` was brought up to date."""
    stored_hashes = {found for other in stored for found in identity.file_hashes(other).values()}
    for settings in identity.code_settings(record).values():
        if target := settings.get("factory") or settings.get("_target_"):
            earlier = usercode.fingerprint_before_upgrade(target)
            if earlier in stored_hashes:
                settings["source_hash"] = earlier
    record.config_key = identity.config_key(record)


def _translate_bytecode_hashes(job: Job, part: str, stored: list[Record]) -> None:
    """The latest is taken for today's code. That is decided once, so later edits are seen."""
    known = identity.known_of_code(job.record, part)
    alike = [r for r in stored if part in r.code and identity.known_of_code(r, part) == known]
    hashes = [r.code[part] for r in alike if identity.is_bytecode_hash(r.code[part])]
    if not hashes:
        return
    if len(set(hashes)) > 1:
        _check_latest_is_todays([r for r in alike if r.code[part] in hashes], part)
    translations = {old: f"earlier-{old}" for old in hashes}
    sizes = {r.totals.num_parameters for r in alike if r.code[part] == hashes[-1]} - {None}
    size = sum(parameter.numel() for parameter in job.model.parameters())
    if part != "model" or not sizes or size in sizes:
        translations[hashes[-1]] = job.record.code[part]
        log.info("Runs of an earlier e2am are taken to have had today's code for %s.", part)
    for old, new in translations.items():
        Store(job.config.results_dir).translate(old, new)
    for record in stored:
        record.code = {name: translations.get(old, old) for name, old in record.code.items()}


def _check_latest_is_todays(runs: list[Record], part: str) -> None:
    """An edit since the latest run may have gone back to the code of an earlier one."""
    modules = (m for name, m in list(sys.modules.items()) if name != "__main__")
    files = [Path(vars(m).get("__file__") or "") for m in modules if m and code_hash.is_users(m)]
    last_began = datetime.fromisoformat(runs[-1].started_at).timestamp() + 1  # It is in seconds.
    if any(file.is_file() and file.stat().st_mtime > last_began for file in files):
        versions = grouped(runs, lambda run: run.code[part]).values()
        listed = "; ".join(", ".join(run.run_id for run in version) for version in versions)
        raise UserError(
            f"an earlier e2am ran {len(versions)} versions of your code for {part}, and its "
            "records do not tell which is today's. Move the others' folders out of runs/, or "
            f"use a new results_dir. By version, they are: {listed}."
        )
