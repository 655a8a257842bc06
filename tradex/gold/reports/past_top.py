"""A `top` straight on a dataset is kept for all but the newest partitions, so that their chunks are not visited."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from tradex.gold.reports.filters import Chain
from tradex.parallel import cpu_stream
from tradex.publish.datasets import Part, Partition
from tradex.store.records import fingerprint

# Tops are kept up to this many of the newest partitions' starts, so a late row finds one that ends before it.
_LOOK_BACK = 3

# The partitions that end before a later one starts. They lie wholly before the cutoff, which no key therefore needs.
Past = Sequence[Partition]


class PastTop:
    def __init__(self, chain: Chain, report_identity: str) -> None:
        self.chain, self.cache, self.report_identity = chain, chain.inputs.cache, report_identity
        self._partitions = [p for p in chain.view.snapshot.partitions if p.rows and p.first <= chain.cutoff]
        starts = sorted({partition.first for partition in self._partitions}, reverse=True)[: _LOOK_BACK + 1]
        before = ([partition for partition in self._partitions if partition.last < start] for start in starts)
        longest_first = [past for past in before if past]
        self._candidates, self._outdated = longest_first[:_LOOK_BACK], longest_first[_LOOK_BACK:]

    def outstanding(self) -> list[Part]:
        """The chunks that no kept top stands for."""
        kept = next((past for past in self._candidates if self.cache.has(self._key(past))), ())
        return self._chunks(self._partitions, beyond=kept)

    def tables(self, of_chunk: Callable[[Part], pa.Table], top: Callable[[pa.Table], pa.Table]) -> Iterator[pa.Table]:
        """Tables whose top is that of the dataset."""
        longest = self._candidates[0] if self._candidates else ()
        kept, pieces = self._longest_kept()
        if len(kept) < len(longest):
            pieces = [top(pa.concat_tables([*pieces, *cpu_stream(of_chunk, self._chunks(longest, beyond=kept))]))]
            self.cache.put_table(self._key(longest), pieces[0])
            for past in self._outdated:
                self.cache.drop(self._key(past))
        yield from pieces
        yield from cpu_stream(of_chunk, self._chunks(self._partitions, beyond=longest))

    def _longest_kept(self) -> tuple[Past, list[pa.Table]]:
        for past in self._candidates:
            if (table := self.cache.get_table(self._key(past))) is not None:
                return past, [table]
        return (), []

    def _key(self, past: Past) -> str:
        return f"reports/{self.report_identity}/past-{fingerprint([partition.digest for partition in past])}"

    def _chunks(self, partitions: Sequence[Partition], beyond: Past) -> list[Part]:
        names = sorted({partition.name for partition in partitions} - {partition.name for partition in beyond})
        parts = (part for name in names for part in self.chain.view.parts.of(name))
        return [part for part in parts if part.role == "rows" and part.first <= self.chain.cutoff]
