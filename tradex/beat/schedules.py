"""One tick of beat: submitting the jobs that schedules, idle sources and due results call for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from msgspec import Struct, field

from tradex.backend import Backend
from tradex.clock import TOLERANCE, to_micros
from tradex.config.datasets import Dataset
from tradex.config.definition import Definition
from tradex.config.schedule import next_after, next_turn
from tradex.durations import is_duration
from tradex.errors import ConfigError, StoreError, TradexError
from tradex.exports.due import pins_of, why_due
from tradex.gold.due import assess
from tradex.gold.graph import Graph
from tradex.gold.published import Published
from tradex.jobs.edits import Edits
from tradex.jobs.orders import Orders
from tradex.jobs.request import JobRequest
from tradex.jobs.survey import scope
from tradex.models import jobs, nodes, runs
from tradex.models.states import RunState
from tradex.publish.datasets import Head
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import read_pointer
from tradex.publish.results import Task
from tradex.silver import watermarks
from tradex.sources import files

CLIENT = "beat"

# How closely an idle watermark follows the clock, where looking at the source costs nobody anything.
_IDLE_STEP = timedelta(minutes=5)
_TRIES_ON_SCHEDULE = 2
_FIRST_REST, _LONGEST_REST = timedelta(minutes=1), timedelta(hours=6)


class Memory(Struct):
    """A cache between ticks, so that pointers that have not moved are not read again."""

    heads: dict[str, tuple[str | None, Head | None]] = field(default_factory=dict)
    # For each failing dataset: when it was last tried, and its definition and files then.
    tried: dict[str, tuple[datetime, object]] = field(default_factory=dict)
    surveyed: object = None
    surveyed_at: datetime | None = None
    requests: Sequence[object] = ()
    found_due: bool = False


def tick(
    backend: Backend, definition: Definition, folder: Path | None, now: datetime, memory: Memory | None = None
) -> Iterator[str]:
    """Records the jobs that are due, and gives each id for a runner to start. Any number may tick at once."""
    return _Tick(backend, definition, folder, now, memory or Memory()).jobs()


def due_slot(schedule: str, last: datetime | None, now: datetime, timezone: str) -> datetime | None:
    """What to note as the time of the run that is due, if one is. However many were missed, one makes up for them."""
    # A turn that a wrong clock has noted must not stop the schedule until then.
    if last is None or last > now + TOLERANCE:
        return now
    if (slot := next_turn(schedule, last, timezone)) > now:
        return None
    # Counting from the slot keeps a duration from drifting by a tick each time.
    return slot if is_duration(schedule) and next_after(schedule, slot, timezone) > now else now


class _Tick:
    def __init__(
        self, backend: Backend, definition: Definition, folder: Path | None, now: datetime, memory: Memory
    ) -> None:
        self.backend, self.definition, self.folder, self.now, self.memory = backend, definition, folder, now, memory
        with backend.ledger.read() as db:
            self.nodes = nodes.read(db)
            self.busy = {run.name for run in runs.unfinished(db)}

    def jobs(self) -> Iterator[str]:
        resting = {name: dataset for name, dataset in self.definition.datasets.items() if name not in self.busy}
        polls = {name: slot for name, dataset in resting.items() if (slot := self._poll_slot(name, dataset))}
        yield from self._order(polls, partial(Orders.run, downstream=True))
        ripe = [name for name in resting if name not in polls and self._has_ripe_rows(name)]
        yield from self._order(dict.fromkeys(ripe), partial(Orders.operate, operation="advance"))
        yield from self._order(dict.fromkeys(self._due_results(), self.now), Orders.recompute)

    def _last(self, name: str) -> datetime | None:
        return self.nodes[name].scheduled_at if name in self.nodes else None

    def _failures(self, name: str) -> int:
        node = self.nodes.get(name)
        return max(node.consecutive_failures, node.status == RunState.CANCELED) if node else 0

    def _head(self, name: str) -> Head | None:
        settled = self.nodes[name].settled if name in self.nodes else None
        if name not in self.memory.heads or self.memory.heads[name][0] != settled:
            layout = DatasetLayout.of(name, self.definition.datasets[name])
            try:
                self.memory.heads[name] = settled, read_pointer(self.backend.store, layout.head, Head).value
            except StoreError:
                # `status` and the alerts tell of it. The other datasets must not suffer.
                return None
        return self.memory.heads[name][1]

    def _poll_slot(self, name: str, dataset: Dataset) -> datetime | None:
        if self.folder is None and dataset.effective_source.has_local_files:
            return None
        last = self._last(name)
        slot = due_slot(dataset.schedule, last, self.now, self.definition.timezone) if dataset.schedule else None
        if slot and self._backs_off(name, dataset):
            self._claim({name: slot})
            return None
        if slot or dataset.idle_timeout is None or (dataset.schedule and dataset.effective_source.is_polled):
            return slot
        # Only a look at the source that finds nothing lets the watermark follow the clock.
        head = self._head(name)
        if head is None:
            return None
        if not watermarks.is_idle(dataset, min([head.last_new_at, *(one.heard_at for one in head.groups)]), self.now):
            return None
        is_costly = dataset.effective_source.is_polled or self._failures(name)
        rest = dataset.idle_timeout if is_costly else min(dataset.idle_timeout, _IDLE_STEP)
        has_rested = self.now - max(head.committed_at, last or head.committed_at) >= rest
        return self.now if has_rested and watermarks.may_advance(dataset, head, self.now) else None

    def _backs_off(self, name: str, dataset: Dataset) -> bool:
        """Whether to pass over a failing dataset's turn. The wait doubles, until its files or its definition change."""
        if (failures := self._failures(name)) < _TRIES_ON_SCHEDULE or not dataset.schedule:
            return False
        state = dataset, self._signatures(dataset)
        tried_at, tried = self.memory.tried.get(name, (self.now, None))
        period = next_after(dataset.schedule, tried_at, self.definition.timezone) - tried_at
        if tried == state and self.now - tried_at < min(
            period * 2 ** min(failures - _TRIES_ON_SCHEDULE, 16), _LONGEST_REST
        ):
            return True
        self.memory.tried[name] = self.now, state
        return False

    def _signatures(self, dataset: Dataset) -> dict[str, str]:
        folder, patterns = self.folder or Path(), dataset.effective_source.patterns
        try:
            return {f.path: f.signature for one in patterns for f in files.find(files.normalised(one, folder), folder)}
        except (TradexError, OSError):
            return {}

    def _has_ripe_rows(self, name: str) -> bool:
        # A run that reads no source would succeed, and hide that the source is failing.
        head = None if self._failures(name) else self._head(name)
        return head is not None and head.next_event is not None and head.next_event <= to_micros(self.now)

    def _due_results(self) -> list[str]:
        with self.backend.ledger.read() as db:
            requests = [job.request for job in jobs.running(db)]
        marks = [(node.settled, node.settled_projection, node.last_run_id) for node in self.nodes.values()]
        memory, state = self.memory, (self.definition, marks)
        is_recent = memory.surveyed_at is not None and abs(self.now - memory.surveyed_at) < _FIRST_REST
        # A job of ours that failed before any run began leaves the marks as they were, and must not start a loop.
        if is_recent and memory.surveyed == state and (memory.found_due or memory.requests == requests):
            return []
        memory.surveyed, memory.surveyed_at, memory.requests = state, self.now, requests
        due = self._survey(requests)
        memory.found_due = bool(due)
        return due

    def _survey(self, requests: Sequence[object]) -> list[str]:
        graph = Graph(Published(self.backend.store, self.definition))
        try:
            graph.published.prefetch(graph.results)
            taken = {name for request in requests for name in scope(graph, JobRequest.from_document(request))}
            # A job for a result also runs its inputs, so what reads a failing one rests with it.
            taken |= graph.downstream(name for name in graph.results if not self._has_rested(name))
            left = (name for name in graph.in_order(graph.results) if name not in taken)
            edits = Edits(graph)
            due = [name for name in left if _is_due(graph, edits, name, has_failed=bool(self._failures(name)))]
            busy = self.definition.exports_of(taken)
            free = (name for name in self.definition.exports if name not in busy)
            return due + [name for name in free if self._is_export_due(graph, name) and self._has_rested(name)]
        except StoreError:
            return []

    def _is_export_due(self, graph: Graph, name: str) -> bool:
        return bool(why_due(graph.published, name) or (self._failures(name) and pins_of(graph.published, name)))

    def _has_rested(self, name: str) -> bool:
        failures, last = self._failures(name), self._last(name)
        if failures and last is None:
            self._claim({name: self.now})
        rest = min(_FIRST_REST * 2 ** min(failures - 1, 16), _LONGEST_REST)
        return not failures or (last is not None and self.now - last >= rest)

    def _claim(self, slots: Mapping[str, datetime | None]) -> list[str]:
        """Those that no other beat has taken since this one looked. None leaves the time as it is."""
        with self.backend.ledger.write(names=slots) as db:
            return [
                name
                for name, slot in slots.items()
                if nodes.swap(db, name, "scheduled_at", self._last(name), slot or self._last(name))
            ]

    def _order(self, slots: Mapping[str, datetime | None], order: Callable[[Orders, list[str]], str]) -> Iterator[str]:
        if not slots or not (names := self._claim(slots)):
            return
        try:
            # Without a project folder, no name here has a local file.
            job_id = order(Orders(self.backend, self.definition, self.folder or Path(), CLIENT), names)
        except BaseException:
            with self.backend.ledger.write(names=names) as db:
                for name in names:
                    nodes.swap(db, name, "scheduled_at", slots[name] or self._last(name), self._last(name))
            raise
        yield job_id


def _is_due(graph: Graph, edits: Edits, name: str, *, has_failed: bool) -> bool:
    try:
        if isinstance(verdict := assess(graph, name), Task):
            return edits.awaited_dataset(verdict) is None
        # If what broke it was undone it is up to date again, but only a job ends its failure.
        return verdict is None and has_failed
    except (ConfigError, StoreError):
        # Its run fails with this cause, which is how anyone hears of it.
        return True
