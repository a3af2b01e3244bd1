"""Which version of its code each variant of a comparison has, before and while it runs.

A version is the name of a manifest. A variant keeps an earlier one only if nothing that it may
depend on differs from that manifest, apart from what runs wrote.
"""

import json
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from e2am.compare import code_manifest, file_kinds, named_files
from e2am.compare.code_changes import Changes
from e2am.compare.code_manifest import Manifest, changed_files, digest, is_same
from e2am.compare.code_scope import Scope
from e2am.compare.code_store import CodeStore, Written
from e2am.compare.python_packages import is_installed
from e2am.results.record import Record


class CodeVersions:
    def __init__(self, results: Path, baseline: str, lines: Mapping[str, list[str]]) -> None:
        """`lines` has each variant's commands, one for each seed."""
        self._store, self._comparison, self._lines = CodeStore(results), digest(baseline), lines
        self._look()
        self._changes: dict[str, Changes] = {}
        # By variant. Those with finished runs that cannot be kept have a reason.
        self.chosen: dict[str, str] = {}
        self.reasons: dict[str, str] = {}
        # For each group that has run: the code that was written meanwhile, and that which changed.
        self._written: list[set[str]] = []
        self._edited: list[set[str]] = []

    def _look(self) -> None:
        self._scopes = {variant: Scope(lines) for variant, lines in self._lines.items()}
        self._now = code_manifest.take(list(self._scopes.values()))

    def choose(self, stored: Mapping[str, Sequence[Record]]) -> None:
        """`stored` has each variant's records, oldest first."""
        for variant, records in stored.items():
            by_version: dict[str, list[Record]] = {}
            # The latest first, and of those the finished ones.
            for record in reversed(sorted(records, key=lambda record: record.finished)):  # noqa: C413
                assert record.command
                by_version.setdefault(record.command.version, []).append(record)
            for version, runs in by_version.items():
                if not (reason := self._why_stale(variant, version, runs)):
                    self.chosen[variant] = version
                    self.reasons.pop(variant, None)
                    break
                if runs[0].finished:
                    self.reasons.setdefault(variant, reason)
        fresh = [variant for variant in stored if variant not in self.chosen]
        if fresh:
            taken = {r.command.version for runs in stored.values() for r in runs if r.command}
            self.chosen |= dict.fromkeys(fresh, self._new_name(taken))
        for version in set(self.chosen.values()):
            if not self._store.manifest(version):
                self._store.save(version, self._inputs())

    def hash_files(self) -> None:
        """Call it before a run. Where all runs are skipped, the time for it is saved."""
        code_manifest.add_hashes(self._now, filter(None, self._store.loaded.values()))

    def _inputs(self) -> Manifest:
        self.hash_files()
        files = {
            path: entry for path, entry in self._now.files.items() if not self._is_output(path)
        }
        return self._now.model_copy(update={"files": files})

    def _new_name(self, taken: set[str]) -> str:
        """The same code gets the same name in another results folder, so the two can be merged."""
        files = self._inputs().files
        code = sorted((path, files[path][3]) for path in files if file_kinds.is_code(path))
        name = digest(json.dumps(code))[:6]
        is_known = not (self._now.doubt or any(scope.opaque for scope in self._scopes.values()))
        is_free = name not in taken and not self._store.has(name)
        return name if is_known and is_free else uuid.uuid4().hex[:6]

    def _why_stale(self, variant: str, version: str, runs: Sequence[Record]) -> str | None:
        if doubt := self._scopes[variant].opaque or self._now.doubt:
            return doubt
        commands = [record.command for record in runs if record.command and record.finished]
        if any(command.edited for command in commands):
            return "a file was edited while it ran"
        for command in (command for command in commands if not command.has_manifest):
            for path, fingerprint in command.files:
                if not self._is_output(path) and named_files.fingerprint(path) != fingerprint:
                    return f"{path} changed"
        if then := self._store.manifest(version):
            if version not in self._changes:
                paths = [p for p in changed_files(then, self._now) if not self._is_output(p, then)]
                self._changes[version] = Changes(then, self._now, paths, self._scopes)
            named = {path for command in commands for path, _ in command.files}
            return then.doubt or self._changes[version].first(variant, named)
        if not commands or any(command.has_manifest for command in commands):
            return "the manifest of its code is missing"
        return self._newer_code(variant, [record for record in runs if record.finished])

    def _newer_code(self, variant: str, runs: Sequence[Record]) -> str | None:
        """For runs without a manifest. Settings from before their end may be their output."""

        def nanoseconds(time: str) -> float:  # A record's times are cut to the second.
            return (datetime.fromisoformat(time).timestamp() + 1) * 1e9

        began = nanoseconds(min(record.started_at for record in runs))
        ended = nanoseconds(max(record.finished_at or record.started_at for record in runs))
        scope = self._scopes[variant]
        hashed = {scope.key(path) for r in runs if r.command for path, _ in r.command.files}
        newer = [
            path
            for path, entry in self._now.files.items()
            if entry[1] > (began if file_kinds.is_source(path) else ended)
            and file_kinds.is_code(path)
            and not (path in hashed or is_installed(path) or self._is_output(path))
        ]
        return self._among(newer).first(variant)

    def _is_output(self, path: str, then: Manifest | None = None) -> bool:
        """Whether runs wrote it, and nobody has since made an input of it."""
        written = self._store.outputs.files.get(path)
        if written is None:
            return False
        is_ours = self._comparison in written.by
        if then and path in then.files:
            return is_ours and written.left is None
        if not is_ours and (then is None or any(path in s.files for s in self._scopes.values())):
            return False  # One comparison's output may be another's input.
        now = self._now.files.get(path)
        return written.left is None or now is None or is_same(path, written.left, now)

    def after_group(self) -> None:
        """Tell what its runs wrote from what may have been edited meanwhile."""
        before = self._now
        self._look()
        now, known = self._now, self._store.outputs.files
        code_manifest.add_hashes(now, [before])
        changed, written = set(), set()
        if not (before.doubt or now.doubt):
            changed = set(changed_files(before, now))
            both = before.files.keys() & now.files.keys()
            written = changed | {p for p in both if before.files[p][:3] != now.files[p][:3]}
        code = set(filter(file_kinds.is_code, (written & before.files.keys()) - known.keys()))
        self._written.append(code)
        self._edited.append(code & changed)
        outputs = (changed | (written & known.keys())) - code
        self._store_outputs({path for path in outputs if not is_installed(path)}, before)

    def _store_outputs(self, paths: set[str], before: Manifest) -> None:
        known = self._store.outputs.files
        for path in paths:
            earlier = known.get(path)
            # One that was there before, and that no run is known to have made, may be an input.
            may_be_input = earlier.left is not None if earlier else path in before.files
            may_be_input |= path.endswith(".json")  # A script may write its defaults, to be edited.
            left = self._now.files.get(path) or before.files.get(path)
            known[path] = Written(
                by=sorted({self._comparison, *(earlier.by if earlier else [])}),
                left=left if may_be_input or file_kinds.is_code(path) else None,
            )
        if paths:
            self._store.save_outputs()
        for version in set(self.chosen.values()):
            if (manifest := self._store.manifest(version)) and paths & manifest.files.keys():
                manifest.files = {p: entry for p, entry in manifest.files.items() if p not in paths}
                self._store.save(version, manifest)

    def finish(self, groups: Sequence[Sequence[Record]]) -> None:
        """Mark the runs that an edit may have reached, and give those after it another version."""
        # What is written during every seed is the runs' doing. A wrong guess about source
        # would keep stale runs, so that is only kept from splitting the seeds.
        always = set.intersection(*self._written) if len(self._written) > 1 else set()
        generated = {p for p in always | self._with_namesakes() if not file_kinds.is_source(p)}
        always |= generated
        self._store_outputs(generated, self._now)
        later: dict[str, str] = {}
        for records, edited in zip(groups, self._edited, strict=False):
            edits, splits = (self._among(edited - excused) for excused in (generated, always))
            version = uuid.uuid4().hex[:6]
            for record in records:
                variant, command = record.variant_name, record.command
                assert command
                key = self._scopes[variant].key
                command.files = [f for f in command.files if not self._is_output(key(f[0]))]
                if edit := edits.first(variant):
                    record.energy.warnings.append(
                        f"a file was edited during the comparison ({edit})"
                    )
                command.edited = bool(edit) or variant in later
                command.version = later.get(variant, command.version)
            later |= {variant: version for variant in self._scopes if splits.first(variant)}

    def _with_namesakes(self) -> set[str]:
        """Those written as one for each run, like `out/a-0/config.json`, `out/a-1/…`."""

        def pattern(path: str) -> tuple:
            parts = Path(path).parts
            return parts[0], len(parts), parts[-1]

        written = set().union(*self._written)
        counts = Counter(map(pattern, written | self._store.outputs.files.keys()))
        return {path for path in written if counts[pattern(path)] > 1}

    def _among(self, paths: Iterable[str]) -> Changes:
        return Changes(self._now, self._now, sorted(paths), self._scopes)
