"""The columns in which a table of labels or a parquet file states each image's split."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from e2am.data import naming
from e2am.data.naming import plain_text

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
# Columns that can only be meant to name splits. The likeliest first.
EXPLICIT = ("split", "set", "subset", "data_set")
# These may as well number folds or shards, so they count only if their values name splits.
_POSSIBLE = (
    *("split_name", "data_split", "dataset_split", "set_name", "set_type", "train_test"),
    *("train_test_split", "partition", "usage", "fold", "dataset", "phase", "stage", "mode"),
)
# As in FER-2013, whose public test set is for validation.
_USAGES = {"publictest": "val"}
_FLAG_NOUNS = {"set", "split", "data", "image", "img", "sample"}
_TRUE, _FALSE = {"1", "true", "t", "yes", "y"}, {"0", "false", "f", "no", "n"}


def candidates(columns: Iterable[str]) -> list[str]:
    """Those whose names suggest splits."""
    names = (*EXPLICIT, *_POSSIBLE, "kfold", "k_fold")
    return [c for c in columns if naming.split_named(c) or naming.column_named([c], names)]


def read(path: Path, columns: Mapping[str, Sequence[object]], held_out: bool = False) -> list[str]:
    """For each row: one of SPLITS, nothing, or else the text that names no split.

    Empty if no column is certain to give splits. In a file that is `held_out` by its name, only an
    explicit column counts.
    """
    cells = {name: list(map(plain_text, values)) for name, values in columns.items()}
    names = EXPLICIT if held_out else (*EXPLICIT, *_POSSIBLE)
    present = filter(None, (naming.column_named(cells, [name]) for name in names))
    column = next((c for c in present if any(map(naming.split_named, set(cells[c])))), None)
    named = _named(column, cells[column]) if column else []
    flagged = [] if held_out else _flagged(cells)
    if named and flagged:  # Such as train and test in `split`, with `is_valid` within train.
        pairs = zip(named, flagged, strict=True)
        return [flag if name in ("", "train") and flag in SPLITS else name for name, flag in pairs]
    unused = [name for name, values in cells.items() if any(values)]
    if unused and not (named or flagged or held_out):
        log.warning(
            "%s: the column %s is not used, since it is not certain to give splits. Those go in a "
            "column named split, as train, val or test.",
            *(path, unused[0]),
        )
    return named or flagged


def _named(column: str, cells: list[str]) -> list[str]:
    special = _USAGES if naming.column_named([column], ["usage"]) else {}
    splits = {
        cell: special.get("".join(naming.words(cell))) or naming.split_named(cell) or cell
        for cell in set(cells)
    }
    return [splits[cell] for cell in cells]


def _flagged(cells: dict[str, list[str]]) -> list[str]:
    flags = {
        split: [cell.lower() for cell in values]
        for column, values in cells.items()
        if (split := _flagged_split(column, values))
    }
    rows = zip(*flags.values(), strict=True)
    return [_split_by_flags(dict(zip(flags, row, strict=True))) for row in rows]


def _flagged_split(column: str, cells: list[str]) -> str | None:
    """That of a column such as `is_valid`. A bare `test` or `train` may be an attribute."""
    words = [word for word in naming.words(column) if word not in _FLAG_NOUNS]
    values = [cell.lower() for cell in cells if cell]
    if len(words) != 2 or words[0] != "is" or not values or set(values) - _TRUE - _FALSE:
        return None
    # True of most images, `is_valid` may well say that they are sound.
    if words[1] == "valid" and 2 * sum(value in _TRUE for value in values) > len(cells):
        return None
    return naming.split_named(words[1])


def _split_by_flags(flags: dict[str, str]) -> str:
    if chosen := [split for split, flag in flags.items() if flag in _TRUE]:
        return " and ".join(chosen)
    if flags.get("train") in _FALSE:
        return "test" if len(flags) == 1 else "none"
    return ""
