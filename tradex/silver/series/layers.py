"""Writing the files of a partition's history. A run adds one, which as a rule is its version's own."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa

from tradex.clock import LATEST
from tradex.columnar.times import integers
from tradex.publish.datasets import Part
from tradex.silver.draft import Draft
from tradex.silver.series import observations
from tradex.silver.series.observations import HISTORY, OBSERVATION, RETRACTED, VINTAGE, for_writing

# This many small files at the end of a history become one. Versions keep theirs, so larger ones are not copied.
_FOLDED_FILES = 16
_SMALL_ROWS = 1_000


def write_delta(draft: Draft, partition: str, claims: pa.Table) -> Part:
    """What a version adds to a partition, in the form that other programs read."""
    shown = for_writing(observations.with_nulls(claims.select(OBSERVATION)))
    if draft.snapshot.states_vintages:
        shown = shown.append_column(VINTAGE, claims[VINTAGE].cast(pa.timestamp("us", "UTC")))
    return draft.write(shown, partition, "delta")


def as_layer(draft: Draft, delta: Part, claims: pa.Table) -> Part | None:
    """The delta of these claims as a file of the history, unless it leaves out something that they say."""
    vintages = integers(claims[VINTAGE])
    if (integers(claims[RETRACTED]) != LATEST).any():
        return None
    if draft.snapshot.states_vintages:
        return delta.replace(role="history")
    return delta.replace(role="history", vintage=int(vintages[0])) if np.ptp(vintages) == 0 else None


def write(draft: Draft, partition: str, history: pa.Table) -> Part:
    return draft.write(for_writing(history.select(HISTORY)), partition, "history", merged=True)


def folded(draft: Draft, layers: Sequence[Part]) -> list[Part]:
    small = list(takewhile(lambda part: part.rows < _SMALL_ROWS, reversed(layers)))[::-1]
    if len(small) < _FOLDED_FILES:
        return list(layers)
    return [*layers[: -len(small)], write(draft, small[0].partition, observations.read_layers(draft, small))]
