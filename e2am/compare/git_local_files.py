"""What a checkout gets of the files that git ignores: the data, and nothing built from the code."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from e2am.compare import file_kinds

# Data is copied, since through a link the baseline could write to the user's files.
MAX_COPIED_BYTES, MAX_COPIED_FILES = 2**30, 100_000
_OBJECT_SUFFIXES = (".o", ".a", ".obj", ".lib", ".rlib", ".whl")


def is_environment(path: Path) -> bool:
    return (path / "pyvenv.cfg").is_file() or (path / "conda-meta").is_dir()


def is_cache(path: Path) -> bool:
    return "__pycache__" in path.parts or os.path.exists(path / "CACHEDIR.TAG")  # noqa: PTH110


def is_program(path: Path) -> bool:
    """Source, or what is built from it."""
    is_built = file_kinds.LIBRARY.search(path.name) or path.suffix in _OBJECT_SUFFIXES
    is_executable = path.suffix in ("", ".out", ".bin") and os.access(path, os.X_OK)
    return file_kinds.is_source(path.name) or bool(is_built) or (is_executable and path.is_file())


def link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target, target.is_dir())


def redirect_link(path: Path, text: Path, root: Path, checkout: Path) -> None:
    """Let a link of the checkout lead where it would from the working tree, or to its twin."""
    target = Path(os.path.realpath((root / path.relative_to(checkout)).parent / text))
    if not target.is_relative_to(root):
        link(path, target)
    elif text.is_absolute():
        link(path, checkout / target.relative_to(root))
    else:
        link(path, text)


def _walk(path: Path) -> Iterator[Path]:
    """Itself and all that it holds. Links are not followed."""
    yield path
    if path.is_dir() and not path.is_symlink() and os.access(path, os.R_OK | os.X_OK):
        for inner in path.iterdir():
            yield from _walk(inner)


@dataclass
class _Data:
    name: Path
    paths: list[Path] = field(default_factory=list)
    size_bytes: int = 0


def _as_data(root: Path, name: Path, is_skipped: Callable[[Path], bool]) -> _Data | None:
    """None if it holds code: even the other files of a build lead to the working tree."""
    data = _Data(name)
    for path in _walk(root / name):
        if is_program(path):
            return None
        if not is_skipped(path):
            data.paths.append(path)
            data.size_bytes += path.lstat().st_size
        if len(data.paths) > MAX_COPIED_FILES:
            break
    return data


def copy_data(
    root: Path, names: list[Path], checkout: Path, is_skipped: Callable[[Path], bool]
) -> list[Path]:
    """Copy those of `names` that are data, the smallest first. Gives the others."""
    found = [data for name in names if (data := _as_data(root, name, is_skipped))]
    left_out, size_bytes, count = set(names), 0, 0
    for data in sorted(found, key=lambda data: data.size_bytes):
        if size_bytes + data.size_bytes > MAX_COPIED_BYTES or (
            count + len(data.paths) > MAX_COPIED_FILES
        ):
            continue
        size_bytes, count = size_bytes + data.size_bytes, count + len(data.paths)
        left_out.remove(data.name)
        for path in data.paths:
            _copy(path, root, checkout)
    return sorted(left_out)


def _copy(path: Path, root: Path, checkout: Path) -> None:
    twin = checkout / path.relative_to(root)
    # A link of the commit's may lead out of the checkout.
    if os.path.lexists(twin) or not twin.parent.resolve().is_relative_to(checkout):
        return
    twin.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink():
        redirect_link(twin, path.readlink(), root, checkout)
    elif path.is_dir():
        twin.mkdir()
    elif path.is_file() and os.access(path, os.R_OK):
        shutil.copy2(path, twin)  # With its time, so that make finds it older than the sources.
