"""Names are shared, since a table means nothing without them. These few are not."""

import getpass
import re
import socket
from contextlib import suppress

# What is given under such a name is secret even if it is a short number.
_PASSWORD_WORDS = r"pass(?:w\w*|phrase|code)?|pwd?|pin|secrets?"
_SECRET_WORDS = rf"{_PASSWORD_WORDS}|(?:api|access)?(?:key|token)|auth\w*|cred\w*|sig|cookie|dsn"
_TOKENS_OF_TEXT = r"(?:^|_)(?:max|min|num|n|per|new|pad|eos|bos|unk|cls|sep|mask)_token(?:$|_)"

_SECRET = re.compile(
    "|".join(
        [
            # The tokens of well-known services.
            r"(?<![A-Za-z0-9])(?:hf_|gh[pousr]_|github_pat_|glpat-|[srp]k[-_]|xox\w-)[\w-]*[A-Za-z0-9]{16}",
            r"(?<![A-Za-z0-9])hf_(?=[A-Za-z]*\d)[A-Za-z0-9]{8,}",
            r"(?<![A-Za-z0-9])(?:AKIA|ASIA|AIza|eyJ)[\w-]{12,}",
            # Any other: a long run in which letters and digits alternate as they do in no name.
            r"(?=[A-Za-z0-9]{20})(?:[A-Za-z]*\d+[A-Za-z]){4}",
            r"(?i:\bbearer\s+\S)|(?:-u|--user)[ =]\S+:\S",
            # A URL, and an address of mail or of a login.
            r"://|\w@[\w-]+[.:][A-Za-z/~]|:\S+@",
        ]
    )
)
# As `name=value`, a header's `Name: value` or `--name value`. One may lie inside another.
_ASSIGNMENT = r"(?=(?<![\w-])(?:([\w-]+)(?:=|: )|(--[\w-]+) +)([^\s-]\S*))"
_PATH = re.compile(
    "|".join(
        [
            r"(?:^|[\s=:'\"(,])(?:~\w*|\.{1,2})?/\w",
            r"(?:^|[\s=])[A-Za-z]:[\\/]|\\\\\w|\w\\\w+\\\w",
            # A name on the Hub has one slash, and no file's suffix.
            r"\w/[\w.-]+/\w",
            r"\w[/\\][\w.-]+\.(?:[ct]sv|jsonl?|txt|ya?ml|py|sh|pth?|bin|ckpt|safetensors|parquet"
            r"|np[yz]|pkl|h5|onnx|gguf|tar|gz|zip|db|xlsx?|jpe?g|png)\b",
        ]
    )
)
# Names of accounts and machines that say nothing of anyone, and that ordinary names contain.
_COMMONPLACE = {"root", "user", "admin", "test", "train", "data", "localhost", "runner", "e2am"}
_COMMONPLACE |= {"cpu", "gpu", "cuda", "amd", "nvidia", "linux", "auto", "custom", "model", "cache"}
_COMMONPLACE |= {"baseline", "green", "max", "amp", "muon", "lion", "full", "only", "main", "new"}


def is_private(name: str) -> bool:
    """Whether it looks like a secret or a path, or names this user or this machine."""
    return looks_secret(name) or bool(_PATH.search(name)) or _names_user_or_host(name)


def looks_secret(name: str) -> bool:
    assignments = re.findall(_ASSIGNMENT, name)
    is_given = any(names_a_secret(key or flag, value) for key, flag, value in assignments)
    return is_given or bool(_SECRET.search(name))


def _names_user_or_host(name: str) -> bool:
    known = [socket.gethostname().partition(".")[0]]
    with suppress(KeyError, OSError):
        known.append(getpass.getuser())
    telling = (word for word in known if len(word) > 2 and word.lower() not in _COMMONPLACE)
    return any(re.search(rf"(?i)(?<![^\W_]){re.escape(w)}(?![^\W_])", name) for w in telling)


def names_a_secret(key: str, value: str) -> bool:
    """Whether a value that is given under this name should be taken for a secret."""
    words = "_".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()))
    if re.search(_TOKENS_OF_TEXT, words):
        return False
    if is_number(value) and not re.fullmatch(r"\d{6,}", value):
        return bool(re.search(rf"(?:^|_)(?:{_PASSWORD_WORDS})$", words))
    return bool(re.search(rf"(?:^|_)(?:{_SECRET_WORDS})(?:$|_)", words))


def is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?", text))
