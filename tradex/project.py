"""The Python API."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

from tradex import arguments
from tradex.backend import Backend
from tradex.clock import Clock, utc_now
from tradex.config.definition import PROJECT_FILE, Definition
from tradex.config.loader import load
from tradex.config.settings import Settings
from tradex.instants import Moment, last_instant, span
from tradex.job import Job, LocalRunner, Runner
from tradex.jobs.orders import Orders

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

DEFAULT_CLIENT = "default"


class Project:
    """A folder with a tradex.yaml. The TRADEX_ settings are read once, and the file again at each call.

    `clock` gives the time of the data in this process: vintages, watermarks, and what counts as the future.
    """

    def __init__(self, folder: str | PathLike[str] = ".", *, clock: Clock = utc_now) -> None:
        path = arguments.folder(folder)
        self.folder = path.parent if path.name == PROJECT_FILE and path.is_file() else path
        self._settings, self._clock = Settings.from_environment(self.folder), arguments.clock(clock)
        self._report: Callable[[str], None] = lambda activity: None
        load(self.folder)

    def __repr__(self) -> str:
        return f"Project({str(self.folder)!r})"

    def run(self, *names: str, client_id: str = DEFAULT_CLIENT) -> Job:
        """Bring everything, or these and their inputs, up to date. Raises a TradexError if the work fails."""
        return self._finish(self.submit(*names, client_id=client_id))

    def submit(self, *names: str, client_id: str = DEFAULT_CLIENT) -> Job:
        """Like `run`, but returns once the new files are copied into the store."""
        targets = arguments.names(names)
        return self._start(lambda orders: orders.run(targets), arguments.text(client_id, "client_id"))

    def write(self, name: str, frame: Any) -> Job:
        """Add a pandas or Arrow table to a dataset, and publish it. What reads it follows at the next `run`."""
        name = arguments.name(name)
        return self._finish(self._start(lambda orders: orders.write(name, frame)))

    def backfill(
        self, name: str, start: Moment | None = None, end: Moment | None = None, *, reset_cursor: bool = False
    ) -> Job:
        """Redo a range of a dataset, report or metric, or all of it, and then what reads it."""
        name = arguments.name(name)
        return self._finish(self._start(lambda orders: orders.backfill(name, start, end, bool(reset_cursor))))

    def notify(self, event: Mapping[str, Any] | str | bytes) -> Job:
        """Take in another system's projection_update, and recompute what it affects.

        Waits for that on a laptop. In a cluster the workers do it, and the job can be waited for.
        """
        job = self._start(lambda orders: orders.notify(event))
        return job if self._backend.on_celery else self._finish(job)

    def read(
        self,
        name: str | Sequence[str],
        *,
        as_of: Moment | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
    ) -> "pd.DataFrame":
        """A dataset, series, report or metric, or several series. A date includes its whole day."""
        from tradex.queries.frames import to_frame

        return to_frame(self.read_arrow(name, as_of=as_of, start=start, end=end))

    def read_arrow(
        self,
        name: str | Sequence[str],
        *,
        as_of: Moment | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
    ) -> "pa.Table":
        from tradex.queries.rows import RowReader

        definition = self._definition
        moment = None if as_of is None else last_instant(as_of, definition.timezone)
        names = arguments.names(name)
        with RowReader(self._backend, definition).open(names, moment, span(start, end, definition.timezone)) as rows:
            return rows.table()

    @property
    def _definition(self) -> Definition:
        return load(self.folder)

    @cached_property
    def _backend(self) -> Backend:
        return Backend.open(self._settings, self._clock)

    def _start(self, order: Callable[[Orders], str], client_id: str = DEFAULT_CLIENT, *, detach: bool = False) -> Job:
        orders = Orders(self._backend, self._definition, self.folder, client_id)
        orders.submission.report = self._report
        runner: Runner
        if self._backend.on_celery:
            from tradex.tasks.runner import CeleryRunner

            runner = CeleryRunner(self._backend)
        else:
            runner = LocalRunner(self._backend, self.folder if detach else None)
        job_id = order(orders)
        runner.start(job_id)
        return Job(self._backend, runner, job_id, orders.submission.warnings)

    @staticmethod
    def _finish(job: Job) -> Job:
        try:
            return job.wait()
        except KeyboardInterrupt:
            job.cancel()
            raise
