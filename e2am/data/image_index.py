"""From the name that a table gives an image to its file."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath

from e2am.common.errors import UserError
from e2am.data import naming
from e2am.data.naming import plain_text

FILE_SUFFIX = r"\.[A-Za-z]\w{1,3}$"


class ImageIndex:
    """Finds an image by its path, or by a name that no other has, with or without its suffix."""

    def __init__(self, root: Path, images: list[str]) -> None:
        self._root, self._images = root, images

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for image in self._images:
            name = plain_text(os.path.basename(image))  # noqa: PTH119
            by_name[name].append(image)
            by_name[name.rpartition(".")[0]].append(image)
        return by_name

    def count(self, names: Iterable[str]) -> int:
        """How many look like an image's, whatever their folder and suffix."""
        bare = (name.replace("\\", "/").rpartition("/")[2] for name in names)
        known = self._by_name
        return sum(name in known or re.sub(FILE_SUFFIX, "", name) in known for name in bare)

    def find(self, file: str, place: str, folder: Path, split: str | None) -> str | None:
        """`place` is where a table in `folder` names the file."""
        typed = PurePosixPath(file.replace("\\", "/"))
        matches = self._by_name.get(typed.name, [])
        if typed.parent.name:  # Or a missing cat/1.jpg would be taken for dog/1.jpg.
            folders = (typed.parent.name, folder.name)
            matches = [
                m for m in matches if plain_text(Path(m).parent.name) in map(plain_text, folders)
            ]
        if len(matches) > 1:
            matches = self._narrow(matches, typed.parent, folder, split)
        if len(matches) > 1:
            raise UserError(f"{place} could mean {matches[0]} or {matches[1]}.")
        return matches[0] if matches else None

    def _narrow(
        self, matches: list[str], typed: PurePosixPath, folder: Path, split: str | None
    ) -> list[str]:
        parents = {image: Path(plain_text(image)).parent for image in matches}
        for base in (folder, self._root):
            if exact := [
                image for image in matches if parents[image] == Path(plain_text(base / typed))
            ]:
                return exact
        inside = {image: Path(image).parent.relative_to(self._root) for image in matches}
        # A path from another machine still ends in the image's folders.
        alike = [m for m in matches if inside[m].parts and typed.match(str(inside[m]))]
        return alike or [m for m in matches if naming.split_of(inside[m]) == split] or matches
