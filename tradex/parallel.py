"""Thread pools for the whole process, so that steps running side by side share one memory budget."""

import atexit
import concurrent.futures.thread  # noqa: F401 (boto3 needs it, and it cannot be imported once Python exits)
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, wait
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar
from weakref import WeakSet

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Each thread holds one chunk, so this cap is what bounds memory on a large machine.
CPU_THREADS = min(CORES, 4)
IO_THREADS = 12
_ITEMS_AHEAD = 4


class ThreadPool(Executor):
    """A pool that takes work for as long as any job's thread runs.

    `ThreadPoolExecutor` refuses work as soon as the main thread ends, which would fail a job that a script has
    submitted and not waited for. These pools close in `atexit`, which comes after Python has waited for its threads.
    """

    def __init__(self, max_workers: int, name: str = "tradex") -> None:
        self._size, self._name = max_workers, name
        self._work: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._is_closed = self._cancels = False
        # The idle threads, less the pieces of work that wait for one.
        self._idle = 0
        _POOLS.add(self)

    def submit(self, work: Callable[..., Result], /, *arguments: Any, **options: Any) -> Future[Result]:
        future: Future[Result] = Future()
        with self._lock:
            if self._is_closed:
                raise RuntimeError(f"The pool {self._name} is shut down.")
            self._idle -= 1
            if self._idle < 0 and len(self._threads) < self._size:
                self._idle += 1
                thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                thread.start()
                self._threads.append(thread)
            self._work.put((future, partial(work, *arguments, **options)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_closed, self._cancels = True, self._cancels or cancel_futures
            for _ in self._threads:
                self._work.put(None)
        for thread in self._threads if wait else ():
            thread.join()

    def _serve(self) -> None:
        for future, work in iter(self._work.get, None):
            if self._cancels:
                future.cancel()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)
            # An idle thread must not keep a chunk in memory.
            del future, work
            with self._lock:
                self._idle += 1


_POOLS: WeakSet[ThreadPool] = WeakSet()


@atexit.register
def _close_pools() -> None:
    for pool in list(_POOLS):
        pool.shutdown()


@cache
def _pool(name: str, size: int) -> ThreadPool:
    return ThreadPool(size, name)


os.register_at_fork(after_in_child=_pool.cache_clear)
os.register_at_fork(after_in_child=_POOLS.clear)


def cpu_stream(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in order, computed only a little ahead of the reader."""
    return _stream("tradex-cpu", CPU_THREADS, work, list(items))


def cpu_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    return list(cpu_stream(work, items))


def io_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    return list(_stream("tradex-io", IO_THREADS, work, list(items)))


def behind(work: Callable[[], object]) -> None:
    """Do optional work, such as warming a cache, in the background. Nobody waits for it or sees its errors."""
    _pool("tradex-behind", 1).submit(work)


def alongside(work: Callable[[], object]) -> None:
    """Start work at once on another thread, and log its error. Idle threads are reused, as starting one is slow."""
    _pool("tradex-alongside", sys.maxsize).submit(work).add_done_callback(Future.result)


def read_ahead(items: Iterator[Item]) -> Generator[Item]:
    """Make the next few items on another thread while the caller works on this one. None ends them."""
    if threading.current_thread().name.startswith("tradex-cpu"):
        # The other cores have work of their own.
        yield from items
        return
    with ThreadPool(1, "tradex-ahead") as pool:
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
