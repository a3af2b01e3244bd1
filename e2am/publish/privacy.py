"""Removing what would name a person or a machine from records that are to be published."""

import getpass
import hashlib
import json
import re
import socket
from contextlib import suppress
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from e2am.results.record import Record

_TOKEN = re.compile(r"(?<![A-Za-z0-9])hf_[A-Za-z0-9]{20,}|(?<=://)[^/\s@]+(?=@)")
_SECRET_KEY = re.compile(r"token$|secret|passw|(api|access|wandb|private)_?key", re.IGNORECASE)
# In a command: `--api-key VALUE`, `--token=VALUE`, `PASSWORD=VALUE`.
_SECRET_NAME = r"[\w-]*?(?:token|secret[\w-]*|passw[\w-]*|(?:api|access|wandb|private)[_-]?key)"
_SECRET_ARGUMENT = re.compile(
    rf"(?<![\w-])(-{_SECRET_NAME}[= ]+|{_SECRET_NAME}=)('[^']*'|\"[^\"]*\"|\S+)", re.IGNORECASE
)
_PATH_KEY = re.compile(r"(path|dir|folder|file|root|checkpoint)$", re.IGNORECASE)
# In a setting, any slash marks a path, unless the value names something public.
_RELATIVE_PATH = re.compile(r"(?!hf[-_]hub:|https?://).*[/\\]")
# e2am fills these itself, and a machine may well be named after its GPU.
_OUR_OWN = ("hardware", "versions", "config_key", "status")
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
        # No figure needs the classes' names, which may be those of people or customers.
        values = record.model_dump(exclude={"overrides", "class_names"})
        clean = {
            key: value if key in _OUR_OWN else self._value(value, key, key == "config")
            for key, value in values.items()
        }
        launching = re.compile(r"[+~]*hydra[./]")
        overrides = [self._override(text) for text in record.overrides if not launching.match(text)]
        return Record.model_validate({**clean, "overrides": overrides})

    def _override(self, text: str) -> str:
        key, _, typed = text.partition("=")
        try:
            value = OverridesParser.create().parse_override(text).value()
        except HydraException:
            value = typed
        clean = self._value(value, key.rpartition(".")[2], is_setting=True)
        # JSON is Hydra's syntax too, but for the quotes around keys.
        written = re.sub(
            r'"([\w-]+)": ', r"\1: ", json.dumps(clean, ensure_ascii=False, default=str)
        )
        return text if clean == value else f"{key}={written}"

    def _value(self, value: Any, key: str, is_setting: bool) -> Any:
        if isinstance(value, dict):
            return {
                self._text(str(name)): self._value(item, str(name), is_setting)
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self._value(item, key, is_setting) for item in value]
        if not isinstance(value, str):
            return value
        if _SECRET_KEY.search(key):
            return "SECRET"
        may_be_path = is_setting and key not in ("name", "title", "group")
        if _PATH_KEY.search(key) or (may_be_path and _RELATIVE_PATH.match(value)):
            return _stand_in("PATH", value)
        return self._text(value)

    def _text(self, text: str) -> str:
        text = _SECRET_ARGUMENT.sub(r"\1SECRET", _TOKEN.sub("SECRET", text))
        text = _PATH.sub(lambda path: _stand_in("PATH", path[0]), text)
        return self._names.sub(lambda name: _stand_in("NAME", name[0]), text)
