"""Formulas over the timelines of their series."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from tradex.clock import LATEST
from tradex.expressions.metrics.nodes import Node, SeriesCall, SeriesRef, references
from tradex.expressions.metrics.terms import with_sparse
from tradex.expressions.metrics.timelines import Timeline, first_releases, newest_values
from tradex.expressions.metrics.values import series_of
from tradex.expressions.series import Series


class Vintages:
    """Makes the timeline of any part of a formula from those of the series that it names."""

    def __init__(self, timeline_of: Callable[[SeriesRef], Timeline], timezone: str) -> None:
        self.timeline_of, self.timezone = timeline_of, timezone
        self._releases: dict[SeriesCall, Timeline] = {}

    def of(self, node: Node) -> Timeline:
        return _FormulaTimeline(node, self)

    def released(self, call: SeriesCall, moment: int = LATEST - 1) -> Series:
        """A call of `first_release` or `known`. It is worked out once, even inside another."""
        if call not in self._releases:
            release = first_releases if call.function == "first_release" else newest_values
            self._releases[call] = release(self.of(call.operands[0]))
        return self._releases[call].as_of(moment)


class _FormulaTimeline(Timeline):
    def __init__(self, node: Node, source: Vintages) -> None:
        self._node, self._source = node, source
        self._inputs = {ref: source.timeline_of(ref) for ref in references(node)}
        self._sparse = [ref for ref, timeline in self._inputs.items() if timeline.is_sparse]
        self.is_sparse = len(self._sparse) == len(self._inputs)
        self.vintages = reduce(np.union1d, (timeline.vintages for timeline in self._inputs.values()))

    def as_of(self, moment: int) -> Series:
        inputs = {ref: timeline.as_of(moment) for ref, timeline in self._inputs.items()}
        inputs = with_sparse(self._node, inputs, self._sparse) if self._sparse else inputs
        return series_of(self._node, inputs, self._source.timezone, partial(self._source.released, moment=moment))
