"""Runs that read one hardware counter at the same time: each was billed for the other's work."""

from collections import defaultdict
from collections.abc import Iterable

from e2am.results.record import Record


def mark(records: Iterable[Record]) -> None:
    """Set `overlapped`. It is never stored: a run that has ended cannot know who else was there."""
    by_counter = defaultdict(list)
    for record in records:
        for span in record.energy.spans:
            for counter in span.counters:
                by_counter[counter].append((span, record))
    for readers in by_counter.values():
        readers.sort(key=lambda reader: reader[0].began)
        longest, owner = readers[0]
        for span, record in readers[1:]:
            if span.began < longest.ended and record is not owner:
                record.overlapped = owner.overlapped = True
            if span.ended > longest.ended:
                longest, owner = span, record
