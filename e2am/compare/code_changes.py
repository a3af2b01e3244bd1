"""Which of the differences between two manifests could change what a command does."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from e2am.compare import file_kinds
from e2am.compare.code_manifest import Manifest
from e2am.compare.code_scope import Scope
from e2am.compare.python_packages import is_installed

# Libraries and compilers read these. Any other counts if the command or its code mentions it.
_LIBRARY_VARIABLES = re.compile(
    r"(OMP|MKL|KMP|CUDA|CUDNN|CUBLAS|NCCL|PYTORCH|TORCH\w*|TF|XLA|JAX|ACCELERATE|LD|DYLD|MALLOC)_.*"
    r"|PYTHON(PATH|HOME|OPTIMIZE|HASHSEED)|.*_(NUM_THREADS|OPTIONS|OPTS)|[A-Z]*FLAGS|CC|CXX|GOMAXPROCS"
    r"|NODE_PATH|PERL5LIB|RUBYLIB|CLASSPATH|JULIA_.*|R_LIBS"
)
_MAX_SEARCHED_BYTES = 2**22


class Changes:
    def __init__(
        self,
        then: Manifest,
        now: Manifest,
        paths: Sequence[str],
        scopes: Mapping[str, Scope],
    ) -> None:
        """`paths` are the files that differ, without outputs. `scopes` are by variant."""
        self._then, self._now, self._paths, self._scopes = then, now, paths, scopes
        self._named = {path for scope in scopes.values() for path in scope.files}
        differing = then.variables.items() ^ now.variables.items()
        self._variables = sorted({name for name, _ in differing})

    def first(self, variant: str, named_before: Iterable[str] = ()) -> str | None:
        """One that matters to this variant, in words."""
        scope = self._scopes[variant]
        named = {*map(scope.key, named_before), *scope.files}
        for path in sorted(self._paths, key=lambda path: not file_kinds.is_source(path)):
            if path in named or self._matters(path, scope):
                if path not in self._now.files:
                    return f"{path} is gone"
                return f"{path} {'changed' if path in self._then.files else 'is new'}"
        for name in self._variables:
            if _LIBRARY_VARIABLES.fullmatch(name) or self._is_mentioned(name, scope):
                return f"${name} changed"
        return None

    def _matters(self, path: str, scope: Scope) -> bool:
        if scope.names(path):
            return True
        if not scope.holds(path):
            return False
        if path in self._named:  # It is another command's, unless this one's code refers to it.
            return self._is_mentioned(Path(path).stem, scope, but=path)
        is_program = file_kinds.LIBRARY.search(path) or os.access(path, os.X_OK)
        if path in self._then.files or file_kinds.is_code(path) or is_program:
            return True
        return any(self._is_mentioned(word, scope) for word in self._names_of_new(path))

    def _names_of_new(self, path: str) -> list[str]:
        """By which code may read a new file: as settings, or as by `glob("data/*.csv")`."""
        as_settings = [Path(path).name] if path.endswith(".json") else []
        return as_settings + ([Path(path).parent.name] if _kind(path) in self._kinds_then else [])

    @cached_property
    def _kinds_then(self) -> set[tuple[str, str]]:
        return {kind for kind in map(_kind, self._then.files) if kind[0]}

    def _is_mentioned(self, word: str, scope: Scope, but: str = "") -> bool:
        if re.search(_whole_word(word), os.fsencode(scope.text)):
            return True
        return any(path != but and scope.holds(path) for path in self._mentions[word])

    @cached_property
    def _mentions(self) -> dict[str, list[str]]:
        """By each word that may be asked for, the code that has it. The files are read once."""
        words = {*self._variables, *(Path(p).stem for p in self._paths if p in self._named)}
        new = (path for path in self._paths if path not in self._then.files)
        words |= {word for path in new for word in self._names_of_new(path)}
        patterns = [(word, os.fsencode(word), re.compile(_whole_word(word))) for word in words]
        found = defaultdict(list)
        for path, entry in self._now.files.items():
            is_text = file_kinds.is_code(path) or path in self._named
            if is_text and entry[0] <= _MAX_SEARCHED_BYTES and not is_installed(path):
                with suppress(OSError):
                    text = Path(path).read_bytes()
                    for word, plain, pattern in patterns:
                        if plain in text and b"\0" not in text and pattern.search(text):
                            found[word].append(path)
        return found


def _kind(path: str) -> tuple[str, str]:
    """Its folder and its suffix."""
    return os.path.dirname(path), os.path.splitext(path)[1]  # noqa: PTH120, PTH122


def _whole_word(word: str) -> bytes:
    return rb"(?<!\w)" + re.escape(os.fsencode(word)) + rb"(?!\w)"
