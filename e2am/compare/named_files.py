"""The files that a command names, and the hashes of them that its records keep."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from e2am.common.paths import expand

# A larger one is known by its size and the time of its last change.
MAX_HASHED_BYTES = 256 * 2**20


def words(line: str) -> Iterator[str]:
    """Also those within a quoted word, which may be another shell's command."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = "" if os.name == "nt" else lexer.escape
    try:
        found = list(lexer)
    except ValueError:
        found = line.split()
    for word in found:
        yield word
        if word != line and re.search(r"\s", word):
            yield from words(word)


def possible_paths(line: str, folder: Path) -> Iterator[tuple[Path, str]]:
    """Each word that may be a path, with the folder that the shell is in by then."""
    previous = ""
    for word in map(os.path.expandvars, words(line)):
        value = word.partition("=")[2]
        names = [word, value, *re.split(r"[:,]", value)]
        if previous == "cd":
            entered, names = folder / expand(word), []
            folder = entered if os.path.isdir(entered) else folder  # noqa: PTH112
        elif previous == "-m":
            module = word.replace(".", "/")
            names += [f"{module}.py", f"{module}/__main__.py"]
        elif re.fullmatch(r"&?>+\|?", previous):
            names = []
        yield from ((folder, name) for name in dict.fromkeys(names) if name)
        previous = word


def find(line: str) -> list[str]:
    """As paths from the current folder."""
    paths = (str(folder / expand(name)) for folder, name in possible_paths(line, Path()))
    # Unlike Path.is_file, this takes a word that is too long to be a name.
    return list(dict.fromkeys(filter(os.path.isfile, paths)))


def fingerprint(path: str) -> str:
    """Empty for a file that has gone."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return ""
    return _hash(Path(path).absolute(), (status.st_size, status.st_mtime_ns), status.st_ctime_ns)


@cache
def _hash(path: Path, now: tuple[int, int], _changed_at: int) -> str:
    is_read = now[0] <= MAX_HASHED_BYTES and path.is_file() and os.access(path, os.R_OK)
    return hashlib.sha256(path.read_bytes() if is_read else str(now).encode()).hexdigest()[:16]
