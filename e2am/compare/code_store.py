"""A results folder's `.code/`: a manifest for each version, and the files that runs wrote."""

import json
import re
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from e2am.common import files
from e2am.compare.code_manifest import Entry, Manifest

Stored = TypeVar("Stored", bound=BaseModel)


class Written(BaseModel):
    """A file that a run wrote."""

    # The comparisons that did, each by a digest of its first command.
    by: list[str]
    # What they left, if it may be someone's input too. Otherwise its contents do not matter.
    left: Entry | None


class Outputs(BaseModel):
    files: dict[str, Written] = {}


class CodeStore:
    """Whatever is missing or damaged here only makes commands run again."""

    def __init__(self, results: Path) -> None:
        self._folder = results / ".code"
        self.loaded: dict[str, Manifest | None] = {}
        self.outputs = self._read("outputs", Outputs) or Outputs()

    def has(self, version: str) -> bool:
        return (self._folder / f"{version}.json").exists()

    def manifest(self, version: str) -> Manifest | None:
        if version not in self.loaded:
            self.loaded[version] = self._read(version, Manifest)
        return self.loaded[version]

    def save(self, version: str, manifest: Manifest) -> None:
        self.loaded[version] = manifest
        self._write(version, manifest)

    def save_outputs(self) -> None:
        self._write("outputs", self.outputs)

    def _read(self, name: str, kind: type[Stored]) -> Stored | None:
        try:
            # Unlike pydantic's reader and writer, json takes a file name that is not UTF-8.
            return kind.model_validate(json.loads((self._folder / f"{name}.json").read_bytes()))
        except (OSError, ValueError):
            return None

    def _write(self, name: str, values: BaseModel) -> None:
        if re.fullmatch(r"\w+", name):  # A version comes from a record, which may be anyone's.
            self._folder.mkdir(exist_ok=True)
            files.write_text(self._folder / f"{name}.json", json.dumps(values, default=vars))
