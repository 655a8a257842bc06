"""Thread pools for the whole process, so that steps running side by side share one memory budget."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Each thread holds one chunk, so this cap is what bounds memory on a large machine.
CPU_THREADS = min(_CORES, 4)
IO_THREADS = 12
_ITEMS_AHEAD = 4


@cache
def _pool(name: str, size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix=name)


os.register_at_fork(after_in_child=_pool.cache_clear)


def cpu_stream(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in order, computed only a little ahead of the reader."""
    return _stream("tradex-cpu", CPU_THREADS, work, list(items))


def cpu_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    return list(cpu_stream(work, items))


def io_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    return list(_stream("tradex-io", IO_THREADS, work, list(items)))


def behind(work: Callable[[], object]) -> None:
    """Work that only makes later work quicker. No step waits for it, or hears how it ended."""
    _pool("tradex-behind", 1).submit(work)


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Make the next few items on another thread while the caller works on this one. None ends them."""
    if threading.current_thread().name.startswith("tradex-cpu"):
        # The other cores have work of their own.
        yield from items
        return
    with ThreadPoolExecutor(1, thread_name_prefix="tradex-ahead") as pool:
        pending = deque(pool.submit(next, items, None) for _ in range(_ITEMS_AHEAD))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(next, items, None))
            yield item


def _stream(name: str, size: int, work: Callable[[Item], Result], items: list[Item]) -> Iterator[Result]:
    # A pool thread that waited for its own pool could wait for ever.
    if len(items) < 2 or threading.current_thread().name.startswith((name, "tradex-io")):
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_pool(name, size).submit(work, item))
            if len(pending) > 2 * size:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # The caller may be about to remove the folder that these write to.
        wait([future for future in pending if not future.cancel()])
