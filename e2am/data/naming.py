"""What people call their splits, columns and classes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import PurePath

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# The likeliest first.
_LABEL_COLUMNS = (
    *("label", "labels", "fine_label", "class", "target"),
    *("cls", "class_name", "label_name", "category", "class_id", "label_id"),
)


def plain_text(value: object) -> str:
    """A cell or a name, as it is compared. Pandas writes 3 as 3.0 once a value is missing."""
    text = "" if value is None or value != value else unicodedata.normalize("NFC", str(value))
    return re.sub(r"^(-?\d+)\.0$", r"\1", text.strip())


def words(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_named(name: str) -> str | None:
    """The split that a word of a name such as `training_set` or `valid-00000` stands for."""
    return next((_SPLIT_WORDS[word] for word in words(name) if word in _SPLIT_WORDS), None)


def split_of(path: PurePath) -> str | None:
    """The split in a file's name, or else in its nearest folder's."""
    return next(filter(None, map(split_named, reversed(path.parts))), None)


def column_named(columns: Iterable[str], names: Sequence[str] = _LABEL_COLUMNS) -> str | None:
    """The first of `names` that is there, whatever its case and spaces."""
    by_plain = {re.sub(r"[\s-]+", "_", column.strip().lower()): column for column in columns}
    return next((by_plain[name] for name in names if name in by_plain), None)


def unlabelled_values(labels: Iterable[object]) -> set[object]:
    """The Hub writes -1 for an unknown label. Beside 1 alone, it is a class."""
    values = {str(label) for label in labels} - {"", "None"}
    return {None, ""} if values == {"-1", "1"} else {None, "", -1, "-1"}


def are_numbers(classes: Sequence[str]) -> bool:
    """Whether the classes have no names but their places."""
    return list(classes) == [str(number) for number in range(len(classes))]
