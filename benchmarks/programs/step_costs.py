"""Run a project one step at a time, and print what each kind of work took, as JSON: step_costs FOLDER"""

import json
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch

from tradex import Project
from tradex.cli.process import tune_process
from tradex.jobs import local, steps
from tradex.jobs.orders import Orders
from tradex.models.ledger import Ledger

# For each kind of work, the wall and CPU seconds of each piece.
costs: dict[str, list[tuple[float, float]]] = defaultdict(list)
alone = threading.RLock()


@contextmanager
def timed(kind: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    costs[kind].append((time.perf_counter() - wall, time.process_time() - cpu))


def main(folder: str) -> None:
    write, perform, submit, advance, run_step = Ledger.write, steps._perform, Orders.run, local.advance, local.run_step

    @contextmanager
    def timed_write(ledger: Ledger, **locks: Any) -> Iterator[Any]:
        with timed("turn"), write(ledger, **locks) as db:
            yield db

    def timed_perform(attempt: Any, step: Any, own: Any) -> None:
        with timed(step.kind):
            perform(attempt, step, own)

    def by_itself(work: Any) -> Any:
        def call(*arguments: Any) -> Any:
            with alone:
                return work(*arguments)

        return call

    # A worker has these loaded before its first step.
    for name in ("gold.steps", "gold.reports.stages", "silver.step", "silver.tables.builder"):
        import_module(f"tradex.{name}")
    with (
        patch.object(Ledger, "write", timed_write),
        patch.object(steps, "_perform", timed_perform),
        patch.object(Orders, "run", timed("submit")(submit)),
        patch.multiple(local, advance=by_itself(advance), run_step=by_itself(run_step), reconcile=lambda *_, **__: []),
    ):
        Project(folder).run()
    print(json.dumps(costs))


if __name__ == "__main__":
    tune_process()
    main(sys.argv[1])
