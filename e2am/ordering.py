"""Names in the order that people expect."""

import re


def natural(text: str) -> list:
    """A sort key that puts conv2 before conv10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]{1,9})", text))]
