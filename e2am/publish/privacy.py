"""Removing what would name a person or a machine from records that are to be published."""

import getpass
import hashlib
import re
import socket
from contextlib import suppress
from typing import Any

from e2am.results.record import Record

_TOKEN = re.compile(r"(?<![A-Za-z0-9])hf_[A-Za-z0-9]{20,}|(?<=://)[^/\s@]+(?=@)")
_SECRET_KEY = re.compile(r"(^|[._+])(token|secret|password|api_?key)$", re.IGNORECASE)
_PATH_KEY = re.compile(r"(^|[._])(path|dir|folder|file|root|checkpoint)$", re.IGNORECASE)
_PATH_START = r"(?:(?:local-dir:|file://)?(?:~\w*|\.{1,2})?/|[A-Za-z]:[\\/]|\\\\)(?=[^\s/])"
# A value that starts as a path is one, spaces and all. Within a sentence, a path ends at a space.
_PATH = re.compile(
    rf"^{_PATH_START}.*|(?<=['\"]){_PATH_START}[^'\"]*|(?<=[\s=(\[,]){_PATH_START}[^\s)\],]*"
)
# Account and machine names that say nothing of anyone, and that ordinary settings contain.
_COMMONPLACE = {"root", "user", "admin", "test", "train", "data", "localhost", "runner", "e2am"}
_COMMONPLACE |= {"cpu", "gpu", "cuda", "amd", "nvidia", "linux", "auto", "custom", "model", "cache"}


def _stand_in(kind: str, text: str) -> str:
    """Different paths get different stand-ins, so that their runs are not pooled."""
    return f"{kind}_{hashlib.sha256(text.encode()).hexdigest()[:4]}"


def _own_names() -> list[str]:
    names = [socket.gethostname(), socket.gethostname().partition(".")[0]]
    with suppress(KeyError, OSError):
        names.append(getpass.getuser())
    return [name for name in names if len(name) > 2 and name.lower() not in _COMMONPLACE]


class Cleaner:
    def __init__(self) -> None:
        names = "|".join(map(re.escape, _own_names())) or "(?!)"
        self._names = re.compile(rf"(?<![^\W_])(?:{names})(?![^\W_])", re.IGNORECASE)

    def record(self, record: Record) -> Record:
        values = record.model_dump()
        launching = re.compile(r"[+~]*hydra[./]")
        values["overrides"] = [
            self._override(o) for o in record.overrides if not launching.match(o)
        ]
        return Record.model_validate(self._value(values, ""))

    def _override(self, text: str) -> str:
        key, _, value = text.partition("=")
        bare = value.strip("'\"")
        clean = self._value(bare, key)
        return text if clean == bare else f"{key}={clean}"

    def _value(self, value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: self._value(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, key) for item in value]
        if not isinstance(value, str):
            return value
        if _SECRET_KEY.search(key) and value.lower() not in ("true", "false", "null"):
            return "SECRET"
        if _PATH_KEY.search(key):
            return _stand_in("PATH", value)
        value = _PATH.sub(lambda path: _stand_in("PATH", path[0]), _TOKEN.sub("SECRET", value))
        return self._names.sub(lambda name: _stand_in("NAME", name[0]), value)
