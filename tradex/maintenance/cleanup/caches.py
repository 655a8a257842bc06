"""Which cached results of stages the next run would look for."""

from contextlib import suppress

from msgspec import field

from tradex.config.definition import Definition
from tradex.errors import ConfigError, DataError, StoreError
from tradex.gold.cache import Cache
from tradex.gold.graph import Graph
from tradex.gold.inputs import Inputs
from tradex.gold.published import Published
from tradex.publish.layout import CACHE
from tradex.store.base import Store


class _RecordingCache(Cache, frozen=True):
    """A cache that records the keys it is asked for, since only Gold knows how they are made."""

    asked: set[str] = field(default_factory=set)

    def has(self, key: str) -> bool:
        self.asked.add(CACHE + key)
        return True

    def get(self, key: str) -> memoryview | None:
        self.asked.add(CACHE + key)
        return super().get(key)


def keys_in_use(store: Store, definition: Definition) -> set[str]:
    cache, graph = _RecordingCache(store, writes=False), Graph(Published(store, definition))
    for name in definition.reports:
        # A report that cannot run has no use for a cache.
        with suppress(ConfigError, DataError, StoreError):
            pins = [graph.published.pin(source) for source in graph.needs(name).inputs]
            if all(pins):
                graph.rows(name, Inputs.pinned(store, definition, filter(None, pins), cache)).visit_cache()
    return cache.asked
