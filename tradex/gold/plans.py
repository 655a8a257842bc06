"""The steps that bring one producer's due results up to date."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from tradex.clock import DAY
from tradex.gold.cache import Cache
from tradex.gold.inputs import Inputs, Providers
from tradex.gold.published import Published
from tradex.gold.rows import ResultRows
from tradex.models.definitions import Queue
from tradex.publish.datasets import Part
from tradex.publish.results import Task
from tradex.sharding import routes
from tradex.sharding.barriers import Barrier, Step, StepKind
from tradex.silver.provenance import RANKS_PER_RUN


def age_of(chunks: Iterable[Part]) -> int:
    """How many runs came before that of the newest chunk. A series' chunks are rewritten, so its days count instead."""
    return max((c.rank // RANKS_PER_RUN - 1 if c.rank else abs(c.last // DAY) for c in chunks), default=0)


class Publication(Struct, frozen=True):
    """The last stage of a plan: one step for each batch of results, which computes and publishes them."""

    table: str
    batches: Sequence[Sequence[Task]]
    after: Sequence[Barrier] = ()
    queue: Queue = routes.REPORTS
    kind: StepKind = "reports"

    def barrier(self, started: Mapping[str, Task]) -> Barrier:
        """`started` has each task, by name, once the ledger has given it a run."""
        batches = [[started[task.name] for task in batch] for batch in self.batches]
        steps = [
            Step(self.kind, {"tasks": [t.to_document() for t in tasks]}, len(tasks), tuple(t.run_id for t in tasks))
            for tasks in batches
        ]
        return Barrier(self.queue, self.table, steps, self.after)


class Plan:
    """One producer's part of a wave. By default it has one step for each result, which computes it whole."""

    def __init__(
        self, published: Published, client_id: str, rows: Callable[[Inputs, str, Providers], ResultRows]
    ) -> None:
        self.published, self.definition, self.client_id = published, published.definition, client_id
        self.tasks: list[Task] = []
        self._rows = rows
        self._opened = Inputs(self.definition, Cache(published.store), {})

    def inputs(self, task: Task) -> Inputs:
        """A task's inputs. Each is opened once for the whole plan."""
        known = self._opened
        unopened = [pin for pin in task.inputs if pin.name not in known.sources]
        known.sources |= Inputs.pinned(self.published.store, self.definition, unopened, known.cache).sources
        return Inputs(self.definition, known.cache, {pin.name: known.sources[pin.name] for pin in task.inputs})

    def add(self, task: Task) -> None:
        """Take on a due result. May raise if its definition does not fit its inputs."""
        self._rows(self.inputs(task), task.name, task.providers).validate()
        self.tasks.append(task)

    def stages(self) -> Iterator[Barrier | Publication]:
        """The stages for all that was added, each after those that it waits for."""
        return (Publication(task.name, [[task]]) for task in self.tasks)
