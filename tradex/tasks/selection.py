"""Which queues a worker serves."""

import os
import re

from msgspec import Struct

from tradex import limits
from tradex.errors import ConfigError
from tradex.models.definitions import Queue
from tradex.sharding import routes


class Duties(Struct, frozen=True):
    """A worker's stages and shards. None stands for all."""

    stages: frozenset[str] | None = None
    filter_shard: int | None = None
    aggregator_shard: int | None = None

    @classmethod
    def of(cls, shard: int | None = None, stages: str | None = None) -> "Duties":
        """From a worker's options. Without `shard`, the environment may name one for each kind of stage."""
        names = None if stages is None else frozenset(filter(None, map(str.strip, stages.split(","))))
        if names is not None and not names:
            raise ConfigError(
                "--stages names no stage. Give filters, aggregators, ingest, reports, metrics or monitor."
            )
        if shard is not None:
            return cls(names, _shard("--shard", str(shard)), shard)
        return cls(names, *(_shard(name, os.environ.get(name)) for name in ("FILTER_SHARD_ID", "AGGREGATOR_SHARD_ID")))

    @property
    def label(self) -> str:
        """The start of the worker's name in Flower."""
        shards = sorted({shard for shard in (self.filter_shard, self.aggregator_shard) if shard})
        return "-".join([*sorted(self.stages or ["worker"])[:3], *(f"shard{shard}" for shard in shards)])[:60]

    @property
    def own_queues(self) -> list[Queue]:
        """Those that need no project file. A first load would otherwise begin before its workers listen."""
        return [routes.parse(self.filter_shard)] if self.filter_shard else []

    def serves(self, queue: Queue) -> bool:
        shard = {"filter": self.filter_shard, "agg": self.aggregator_shard}.get(queue.kind)
        return shard in (None, queue.shard) and (self.stages is None or queue.stage in self.stages)


def _shard(setting: str, text: str | None) -> int | None:
    if not text:
        return None
    if not re.fullmatch(r"[0-9]{1,6}", text) or not 1 <= int(text) <= limits.SHARDS:
        raise ConfigError(f'{setting} is "{text}". Shards are numbered from 1 to {limits.SHARDS}.')
    return int(text)
