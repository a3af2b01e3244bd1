"""Text and delimited tables, as editors and spreadsheets save them."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from typing import Any

_SAMPLE_CHARACTERS = 100_000


def _as_cp1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "backslashreplace"), error.end


codecs.register_error("e2am.cp1252", _as_cp1252)


def decode(data: bytes) -> str:
    """Unicode, with \\n at the end of each line. Bytes that are not Unicode are read as cp1252.

    Nothing is guessed from the letters, by which UTF-8 with one × can pass for another encoding.
    """
    text = data.decode(json.detect_encoding(data), errors="e2am.cp1252")
    return re.sub(r"\r+\n?", "\n", text).replace("\ufeff", "").rstrip("\x1a\0")


def numbered_rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Each row with its line. Raises csv.Error."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]


def delimited_rows(text: str) -> list[tuple[int, list[str]]]:
    """Those that are not empty, split at whichever delimiter gives the most rows of one width."""

    def evenness(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row) for _, row in numbered_rows(text[:_SAMPLE_CHARACTERS], delimiter))
        return max(((rows, width) for width, rows in widths.items() if width > 1), default=(0, 0))

    return [row for row in numbered_rows(text, max(",;\t|", key=evenness)) if any(row[1])]
