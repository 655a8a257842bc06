"""How the ledger gives results their runs, while a wave is planned."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from tradex.gold.graph import Graph
from tradex.jobs.survey import Survey
from tradex.models import runs
from tradex.models.jobs import JobRow
from tradex.models.ledger import Transaction
from tradex.models.nodes import NodeRow
from tradex.publish.results import Task


class ResultRuns:
    """The runs of reports, whatever their producer: each is made when it is needed.

    All but `__init__` run in the wave's transaction, so they read nothing new from the store.
    """

    kind: runs.RunKind = "report"

    def __init__(self, graph: Graph, job: JobRow, known: Mapping[str, NodeRow]) -> None:
        self.graph, self.definition, self.job, self.known = graph, graph.definition, job, known

    def own(self, names: Iterable[str]) -> list[str]:
        """Those of the results whose runs are of this kind."""
        return [name for name in names if self.definition.result_kind(name) == self.kind]

    def register(self, db: Transaction, found: Survey) -> None:
        """Note what the surveyed results read, before any update is recorded."""

    def settle(self, db: Transaction, fresh: Collection[str], waiting: Collection[str]) -> None:
        """Note which results are up to date, and which wait for an input."""

    def open(self, db: Transaction, names: Collection[str]) -> dict[str, str]:
        """The id of a queued run for each result."""
        new = [runs.NewRun(runs.new_id(), self.kind, name) for name in names]
        runs.create(db, new)
        return {run.name: run.id for run in new}

    def refuse(self, db: Transaction, names: Collection[str]) -> dict[str, str]:
        """The id of a run to fail, for each result that cannot be computed."""
        return self.open(db, names)

    def start(self, db: Transaction, tasks: Sequence[Task]) -> list[Task]:
        """The tasks as their steps are to get them."""
        ids = self.open(db, [task.name for task in tasks])
        return [task.replace(run_id=ids[task.name]) for task in tasks]
