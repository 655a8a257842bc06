"""A result that has been computed, and that no pointer names yet."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import pyarrow as pa

from tradex.gold.inputs import Computed, read_series
from tradex.gold.rows import Destination, Output
from tradex.publish.layout import ResultKind
from tradex.silver.series import observations
from tradex.store.base import Store


class UnpublishedResult(Computed):
    def __init__(self, store: Store, kind: ResultKind, output: Output, destination: Destination) -> None:
        self.store, self.kind, self.output, self.destination = store, kind, output, destination
        self.schema, self.cutoff, self.coverage = output.schema, output.cutoff, output.coverage

    def tables(self) -> Iterator[pa.Table]:
        if self.kind == "metric":
            return iter([observations.as_shown(self.series())])
        return chain.from_iterable(self.destination.read(self.store, file) for file in self.output.files)

    def series(self) -> pa.Table:
        return read_series(self.output.series_file, self.output.files, partial(self.destination.path, self.store))
