"""A `top` straight on a dataset is kept for all but the newest partitions, so that their chunks are not visited."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from tradex.gold.filters import Chain
from tradex.parallel import cpu_stream
from tradex.publish.datasets import Part, Partition
from tradex.store.records import fingerprint

# How many partitions back a kept top is looked for. Without one, each chunk's own is used.
_LOOK_BACK = 3


class PastTop:
    def __init__(self, chain: Chain, report_identity: str) -> None:
        self.chain, self.cache, self.report_identity = chain, chain.inputs.cache, report_identity
        self._partitions = [p for p in chain.view.snapshot.partitions if p.rows and p.first <= chain.cutoff]
        starts = sorted({partition.first for partition in self._partitions}, reverse=True)[:_LOOK_BACK]
        pasts = ([partition for partition in self._partitions if partition.last < start] for start in starts)
        self._pasts = [past for past in pasts if past]

    def outstanding(self) -> list[Part]:
        """The chunks that no kept top stands for."""
        covered = next((past for past in self._pasts if self.cache.has(self._key(past))), ())
        return self._chunks(self._partitions, but=covered)

    def tables(self, of_chunk: Callable[[Part], pa.Table], top: Callable[[pa.Table], pa.Table]) -> Iterator[pa.Table]:
        """Tables whose top is that of the dataset."""
        past = self._pasts[0] if self._pasts else ()
        covered, pieces = self._kept()
        if len(covered) < len(past):
            pieces = [top(pa.concat_tables([*pieces, *cpu_stream(of_chunk, self._chunks(past, but=covered))]))]
            self.cache.put_table(self._key(past), pieces[0])
        yield from pieces
        yield from cpu_stream(of_chunk, self._chunks(self._partitions, but=past))

    def _kept(self) -> tuple[Sequence[Partition], list[pa.Table]]:
        for past in self._pasts:
            if (table := self.cache.get_table(self._key(past))) is not None:
                return past, [table]
        return (), []

    def _key(self, past: Sequence[Partition]) -> str:
        return f"reports/{self.report_identity}/{fingerprint([partition.digest for partition in past])}"

    def _chunks(self, partitions: Sequence[Partition], but: Sequence[Partition]) -> list[Part]:
        names = sorted({partition.name for partition in partitions} - {partition.name for partition in but})
        parts = (part for name in names for part in self.chain.view.parts.of(name))
        return [part for part in parts if part.role == "rows" and part.first <= self.chain.cutoff]
