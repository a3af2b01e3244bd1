"""Runs that read one hardware counter at the same time: each was billed for the other's work."""

from collections import defaultdict
from collections.abc import Iterable

from e2am.results.record import Record, Span


def mark(records: Iterable[Record]) -> None:
    """Set `overlapped`. It is never stored: a run that has ended cannot know who else was there."""
    by_counter = defaultdict(list)
    for record in records:
        for span in record.energy.spans:
            for counter in span.counters:
                by_counter[counter].append((span, record))
    for counter, readers in by_counter.items():
        reading: list[tuple[Span, Record]] = []
        for span, record in sorted(readers, key=lambda reader: reader[0].began):
            reading = [reader for reader in reading if reader[0].ended > span.began]
            for other_span, other in reading:
                took_turns = span.turn_group and span.turn_group == other_span.turn_group
                if other is not record and not took_turns:
                    record.overlapped |= counter not in span.billed_by_share
                    other.overlapped |= counter not in other_span.billed_by_share
            reading.append((span, record))
