"""The interface of a load rule."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tradex.columnar.arrays import Mask
from tradex.publish.datasets import Part
from tradex.silver.parts import Parts
from tradex.silver.replay import Replay
from tradex.silver.tables.deliveries import Delivery


class LoadRule(Struct, frozen=True, dict=True):
    """Decides what one delivery does to the stored rows, and changes nothing itself.

    Each answer is a flag for each row, or one for all. Where several rules apply, any of them may say yes.
    """

    replay: Replay
    # For reading both the stored parts and the incoming ones.
    files: Parts
    delivery: Delivery
    incoming: Sequence[Part]

    @property
    def stated(self) -> Sequence[Part]:
        """The delivery's parts as they were read, before any of their rows were withdrawn."""
        return self.delivery.stated or self.incoming

    def applies(self) -> bool:
        raise NotImplementedError

    def span(self) -> tuple[int, int] | None:
        """The event times of the stored parts to ask `removes` and `recognises` about, if any."""
        return None

    def removes(self, stored: Part) -> Mask | bool:
        """The stored rows that go. One from the same origin stays if the delivery repeats it."""
        return False

    def recognises(self, stored: Part) -> Mask | bool:
        """The stored rows of which an equal incoming row is only a repeat, so that neither changes."""
        return False

    def keeps_blanks(self, is_own: Mask) -> Mask | bool:
        """Of the incoming rows with a stored key, those whose blanks do not take the stored values."""
        return False

    def wins(self, stored: pa.Table, incoming: pa.Table, is_own: Mask) -> Mask | bool:
        """Of pairs of rows with one key, where the incoming one prevails. `is_own`: both have one origin."""
        return False

    def doubts(self, repeats: int) -> Iterable[str]:
        """Warnings, given how many of the delivery's rows counted as duplicates."""
        return ()


def any_of(answers: Iterable[Mask | bool], rows: int) -> Mask:
    return reduce(np.logical_or, answers, np.zeros(rows, np.bool_))
