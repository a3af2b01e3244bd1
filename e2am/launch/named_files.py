"""The files that a command names. While they are unchanged, its finished runs still count."""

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
# A command does not write these, so a change in one is an edit.
_SOURCE_SUFFIXES = (".py", ".sh", ".r", ".jl", ".js", ".ts", ".lua", ".m", ".pl", ".ipynb")
_SETTINGS_SUFFIXES = (".yaml", ".yml", ".toml", ".ini", ".cfg")

Stamp = tuple[int, int]


def _words(line: str) -> Iterator[str]:
    """Also those within a quoted word, which may be another shell's command."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = "" if os.name == "nt" else lexer.escape
    try:
        words = list(lexer)
    except ValueError:
        words = line.split()
    for word in words:
        yield word
        if word != line and re.search(r"\s", word):
            yield from _words(word)


def find(line: str) -> list[str]:
    """As paths from the current folder."""
    folder, previous, found = Path(), "", []
    for word in map(os.path.expandvars, _words(line)):
        candidates = [word, word.partition("=")[2]]
        if previous == "cd":
            folder /= expand(word)
        elif previous == "-m":
            module = word.replace(".", "/")
            candidates += [f"{module}.py", f"{module}/__main__.py"]
        elif re.fullmatch(r"&?>+\|?", previous):
            candidates = []
        found += [str(folder / expand(name)) for name in candidates if name]
        previous = word
    # Unlike Path.is_file, this takes a word that is too long to be a name.
    return list(dict.fromkeys(filter(os.path.isfile, found)))


def stamp(path: str) -> Stamp | None:
    """It changes whenever the file is written."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


def fingerprint(path: str) -> str:
    """Empty for a file that has gone."""
    now = stamp(path)
    return _hash(Path(path).absolute(), now) if now else ""


@cache
def _hash(path: Path, now: Stamp) -> str:
    is_read = now[0] <= MAX_HASHED_BYTES and path.is_file() and os.access(path, os.R_OK)
    return hashlib.sha256(path.read_bytes() if is_read else str(now).encode()).hexdigest()[:16]


def is_input(path: str) -> bool:
    return path.lower().endswith(_SOURCE_SUFFIXES + _SETTINGS_SUFFIXES)


def is_source(path: str) -> bool:
    return path.lower().endswith(_SOURCE_SUFFIXES)
