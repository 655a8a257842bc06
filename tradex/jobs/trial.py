"""A run on trial: the real operations and producers, over the data already stored, writing to a throwaway overlay."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from tradex.backend import Backend
from tradex.bronze.request import IngestRequest
from tradex.errors import TradexError
from tradex.failures import explain, own_fault
from tradex.gold.cache import SCRATCH
from tradex.gold.graph import Graph
from tradex.gold.producer import producer_of
from tradex.gold.published import Published
from tradex.gold.publishing import Publisher
from tradex.jobs.orders import Orders
from tradex.jobs.request import JobRequest
from tradex.jobs.steps import review_of
from tradex.jobs.survey import scope, survey
from tradex.models.ledger import Transaction
from tradex.models.runs import new_id
from tradex.plurals import listed
from tradex.publish.attempt import Attempt
from tradex.publish.results import Task
from tradex.silver.commit import commit
from tradex.silver.write import Write
from tradex.store.overlay import OverlayStore
from tradex.store.urls import open_store

_FILES_NAMED = 3


class TrialVerdict(Struct):
    """How one dataset or result fared. What was done is in the overlay."""

    state: Literal["done", "failed", "unknown"] = "done"
    reason: str = ""
    notes: list[str] = field(default_factory=list)


class _UnfencedAttempt(Attempt):
    """The ledger knows nothing of a trial."""

    def fence(self, run_id: str, db: Transaction | None = None) -> None:
        return


@contextmanager
def on_trial(orders: Orders, names: Sequence[str]) -> Iterator[tuple[Backend, dict[str, TrialVerdict]]]:
    """Gives a backend whose store is as a run would leave it, and the verdicts, with inputs before readers."""
    with tempfile.TemporaryDirectory(prefix="tradex-") as folder:
        backend = replace(orders.backend, store=OverlayStore(orders.backend.store, open_store(folder)))
        yield backend, _Trial(orders, backend).run(JobRequest(targets=orders.targets(names)))


class _Trial:
    def __init__(self, orders: Orders, backend: Backend) -> None:
        self.orders, self.store, self.definition = orders, backend.store, orders.definition
        self.attempt = _UnfencedAttempt(backend, self.definition, "", "")
        self.verdicts: dict[str, TrialVerdict] = {}

    def run(self, request: JobRequest) -> dict[str, TrialVerdict]:
        self.verdicts = {name: self._dataset(name) for name in self.orders.datasets_for(request.targets)}
        while self._wave(request):
            pass
        return self.verdicts

    def _dataset(self, name: str) -> TrialVerdict:
        """What a run does when its source has nothing new: replay for an edit, move the watermark, and check."""
        run_id, prefix = self.orders.submission.new_run(name)
        write = Write(self.attempt, run_id, name, IngestRequest(prefix=prefix), review_of(self.definition, name))
        if write.last is None:
            return TrialVerdict("unknown", "it has no stored data to try its definition on")
        try:
            with self.store.scratch(write.layout.staging) as write.folder:
                write.collect(fetches=False)
                commit(write, write.new_run("ingest") if write.collected.arrivals.to_load else None)
            if write.dataset.projection.enabled and write.dataset.projection.auto_project:
                write.project()
        except Exception as raw:
            return TrialVerdict("failed", str(own_fault(raw)))
        notes = [*write.summary.warnings, *write.collected.warnings, *self._unread(name)]
        return TrialVerdict(reason="its definition changed" if write.is_outdated else "", notes=notes)

    def _unread(self, name: str) -> Iterator[str]:
        try:
            pending = self.orders.submission.look_at(name)
        except (TradexError, OSError) as error:
            yield f"its source was not tried, and a run would say: {explain(error)}"
            return
        if new := pending.paths_to_load():
            yield f"a run would also load {listed(new, _FILES_NAMED)}, which this leaves out"
        elif self.definition.datasets[name].effective_source.is_polled:
            yield "a run would also fetch from its source, which this leaves out"

    def _wave(self, request: JobRequest) -> bool:
        """Compute what is due. False once nothing is. The graph is made anew, since series may have moved."""
        graph = Graph(Published(self.store, self.definition))
        failed = [name for name, verdict in self.verdicts.items() if verdict.state == "failed"]
        found = survey(graph, request, failed, {}, ())
        for name, error in found.wrong.items():
            self.verdicts[name] = TrialVerdict("failed", str(error))
        # Only what lies in the store can be tried.
        results = {*self.definition.reports, *self.definition.metrics}
        due = [task for task in found.due if task.name in results and task.name not in self.verdicts]
        self.verdicts |= {task.name: self._result(task.replace(run_id=new_id())) for task in due}
        if due or found.wrong:
            return True
        for name in graph.in_order(scope(graph, request) & results):
            reason = found.waiting.get(name) or found.held.get(name)
            self.verdicts.setdefault(name, TrialVerdict("unknown", reason) if reason else TrialVerdict())
        return False

    def _result(self, task: Task) -> TrialVerdict:
        try:
            rows_of = producer_of(self.definition, task.name).batch(self.store, self.definition, [task])
            with self.store.scratch(SCRATCH) as folder:
                ready = Publisher(self.attempt, folder).prepare(task, rows_of)
            ready.pointer.commit(ready.result, (), lambda: None)
        except Exception as raw:
            return TrialVerdict("failed", str(own_fault(raw)))
        # The trigger would name versions that exist only in the overlay.
        real = self.orders.graph.published
        tried = [pin.name for pin in task.inputs if not ((own := real.pin(pin.name)) and own.version == pin.version)]
        is_edited = not ready.pointer.value or ready.pointer.value.definition != task.definition
        reason = f"it reads {', '.join(tried)}" if tried and not is_edited else task.trigger
        return TrialVerdict(reason=reason, notes=ready.warnings)
