"""What takes the place of withheld text: the same for the same text, and of no use to a guesser."""

import hmac
import os
import re
import secrets
from functools import cache
from pathlib import Path

from filelock import FileLock

from e2am.common import environment, files
from e2am.common.paths import expand

WITHHELD, COMMAND, VERSION = "withheld", "command", "v"
PATTERN = re.compile(rf"\b(?:{WITHHELD}|{COMMAND}|{VERSION})-[0-9a-f]{{10}}\b")


def stand_in(text: str, kind: str = WITHHELD) -> str:
    if PATTERN.fullmatch(text):
        return text
    home = expand(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    key = _key(home / "e2am" / "stand-ins.key")
    # Of the digest, which is all that a record has of a value from the environment.
    code = hmac.new(key, environment.digest(text).encode(), "sha256")
    return f"{kind}-{code.hexdigest()[:10]}"


@cache
def _key(path: Path) -> bytes:
    """The user's secret. Where none can be kept, it lasts for this process."""
    new = secrets.token_hex(32)
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    files.write_text(path, new)
        return path.read_bytes() or new.encode()
    except OSError:
        return new.encode()
