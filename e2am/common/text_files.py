"""Text and delimited tables, as editors and spreadsheets save them."""

import csv
import io
import re
from collections import Counter

from charset_normalizer import from_bytes

# The likeliest first. By its letters alone, a short file's encoding is often misjudged.
_NARROW, _WIDE = ["utf_8", "cp1252", "latin_1"], ["utf_16", "utf_16_le", "latin_1"]
_SAMPLE_CHARACTERS = 100_000


def decode(data: bytes) -> str:
    """With \\n at the end of each line."""
    encodings = _WIDE if data.count(0) > len(data) / 8 else _NARROW
    matches = from_bytes(data, cp_isolation=encodings, threshold=1)
    text = str(min(matches, key=lambda match: encodings.index(match.encoding), default=""))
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
