"""Staging a large file range by range, where that provably gives what one reading of it all would."""

from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa
from msgspec.structs import replace

from tradex.errors import DataError, FormulaError
from tradex.parallel import cpu_stream
from tradex.readers.ranges import NeedsWholeFile, Span, fit, one_mark
from tradex.sharding.pieces import range_sizes
from tradex.silver.tables.deliveries import Delivery, Staged

# Whatever goes wrong in a range, only the whole file tells whether it is an error, and which error comes first.
UNPROVEN = (NeedsWholeFile, DataError, FormulaError)
_SAMPLE_BYTES = 512 << 10

Stage = Callable[[Delivery, pa.Schema], Staged]


def pieces_of(delivery: Delivery) -> list[Delivery]:
    """A delivery as one for each of its ranges, or itself alone."""
    sizes = range_sizes(delivery.label, delivery.file.fetched.size)
    if len(sizes) < 2 or len(delivery.files) > 1:
        return [delivery]
    ends = [*(sizes[0] * number for number in range(1, len(sizes))), None]
    return [replace(delivery, span=Span(sizes[0] * n, end), range_number=n) for n, end in enumerate(ends)]


def sample_of(delivery: Delivery, *, searches: bool = False) -> Delivery:
    """The first rows, which as a rule show the types."""
    first = min(_SAMPLE_BYTES, range_sizes(delivery.label, delivery.file.fetched.size)[0])
    return replace(delivery, span=Span(0, first, searches))


def stage_in_ranges(
    delivery: Delivery, known: pa.Schema, stage: Stage, parsed: Callable[[Delivery], Staged | None]
) -> Staged | None:
    """Stage a file by ranges, or give None if it must be read whole. `parsed` gives a parse step's range."""
    first, *others = pieces_of(delivery)
    if not others:
        return None
    with suppress(*UNPROVEN):
        ranges = [head := parsed(first) or stage(first, known)]

        def following(piece: Delivery) -> Staged:
            """Read with the types that the rows above it have settled."""
            one = parsed(piece)
            return one if one and one.known == head.schema else stage(piece, head.schema)

        for one in cpu_stream(following, others):
            ranges.append(one)
            if not _continues(head, one):
                return None
        seams = [one.seams for one in ranges if one.seams]
        if fit(seams):
            if any(one.extent.needs_search for one in seams):
                stage(sample_of(delivery, searches=True), head.schema)
            return _joined(delivery, ranges)
    return None


def _continues(head: Staged, one: Staged) -> bool:
    is_alike = (one.schema, one.description, one.unfounded) == (head.schema, head.description, head.unfounded)
    return is_alike and set(one.warnings) <= set(head.warnings)


def _joined(delivery: Delivery, ranges: list[Staged]) -> Staged:
    bad = [table for one in ranges for table in one.quarantined]
    return replace(
        ranges[0],
        delivery=delivery,
        parts=[part for one in ranges for part in one.parts],
        read=sum(one.read for one in ranges),
        # The rows that fail a check come before those that could not be read.
        quarantined=sorted(bad, key=lambda table: not table["where"].null_count),
        seams=None,
        decimal_mark=one_mark(one.decimal_mark for one in ranges),
    )
