"""A dataset's `records.jsonl`: reading it, writing it, and joining local runs to those it holds."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from e2am.common.errors import UserError
from e2am.results import overlap, sharing
from e2am.results.record import Record, UnreadableRecord, parse
from e2am.results.store import Run

FILE = "e2am/records.jsonl"
# What decides which runs are repeats of one another.
_GROUPING = ("variant_name", "method_group", "model_name", "dataset_name", "config_key", "config")
_GROUPING_OF_COMMANDS = (
    *("template", "baseline", "label", "params"),
    *("version", "start", "git_state"),
)


def read(text: bytes, where: str) -> list[Run]:
    runs = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            if line.strip():
                record = parse(line)
                epochs = (record.model_extra or {}).pop("epochs", None)
                runs.append(Run(record, [_numbers(epoch) for epoch in epochs]))
        except (ValueError, TypeError, AttributeError) as error:
            reason = error if isinstance(error, UnreadableRecord) else "its epochs are damaged"
            raise UserError(f"cannot read line {number} of {FILE} in {where}: {reason}.") from None
    return runs


def load(folder: Path) -> list[Run]:
    try:
        runs = read((folder / FILE).read_bytes(), str(folder))
    except OSError as error:
        raise UserError(f"cannot read {folder / FILE} ({error.strerror}).") from None
    if not any(run.record.finished for run in runs):
        raise UserError(f"{folder / FILE} holds no finished run. Export it again.")
    return runs


def _numbers(epoch: dict[str, Any]) -> dict[str, float | None]:
    return {key: None if value is None else float(value) for key, value in epoch.items()}


def write(runs: list[Run]) -> bytes:
    lines = []
    for record, epochs in runs:
        # The run that it overlapped with may have failed, and so not be in the dataset.
        overlapped = {"overlapped": True} if record.overlapped else {}
        lines.append(json.dumps({**record.model_dump(), **overlapped, "epochs": epochs}) + "\n")
    return "".join(lines).encode()


def identity(run: Run) -> tuple[str, str]:
    """With the random end of the run_id, since its middle may have been withheld."""
    return run.record.started_at, run.record.run_id.rpartition("-")[2]


def join(held: list[Run], local: list[Run], with_commands: bool) -> list[Run]:
    """A dataset's runs as they are, and what may be shared of the local ones."""
    local_by_identity = {identity(run): run for run in local}
    stay = [
        run
        for run in held
        if identity(run) not in local_by_identity or (run.record.finished and not with_commands)
    ]
    # Shared again, they show what this machine would call the things that the dataset has.
    twins = [local_by_identity.get(identity(run), run) for run in stay]
    staying = set(map(identity, stay))
    new = [run for run in local if identity(run) not in staying]
    shared = sharing.share([*twins, *new], with_commands, stay)
    added = shared[len(twins) :]
    _use_the_datasets_terms(added, shared[: len(twins)], stay)
    joined = [*stay, *added]
    overlap.mark(run.record for run in joined)
    return joined


def _use_the_datasets_terms(added: list[Run], ours: list[Run], theirs: list[Run]) -> None:
    """Another machine or release has other stand-ins, which would split a variant in two."""
    terms: dict[tuple, str] = {}
    for our_run, their_run in zip(ours, theirs, strict=True):
        their_texts = {path: owner[key] for path, owner, key in _texts(their_run.record)}
        for path, owner, key in _texts(our_run.record):
            if their_texts.get(path, owner[key]) != owner[key]:
                terms.setdefault((path, owner[key]), their_texts[path])
    # Format 1's first releases wrote one word for every secret, which must pool no new runs.
    meanings = Counter((path, term) for (path, _), term in terms.items())
    for run in added:
        for path, owner, key in _texts(run.record):
            term = terms.get((path, owner[key]))
            if term is not None and meanings[path, term] == 1 and "SECRET" not in term:
                owner[key] = term


def _texts(record: Record) -> Iterator[tuple[tuple, Any, Any]]:
    """Each text that groups the record: its path, the container that holds it, and its key."""
    yield from _texts_in(vars(record), _GROUPING, ())
    if record.command:
        yield from _texts_in(vars(record.command), _GROUPING_OF_COMMANDS, ("command",))


def _texts_in(owner: Any, keys: Any, path: tuple) -> Iterator[tuple[tuple, Any, Any]]:
    for key in keys:
        value = owner[key]
        if isinstance(value, str):
            yield (*path, key), owner, key
        elif isinstance(value, dict | list):
            inner = value if isinstance(value, dict) else range(len(value))
            yield from _texts_in(value, inner, (*path, key))
