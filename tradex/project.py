"""The Python API."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from typing import TYPE_CHECKING, Any

from tradex import arguments
from tradex.clock import Clock, utc_now
from tradex.errors import ConfigError, MissingObjectError
from tradex.failures import explained
from tradex.instants import Moment
from tradex.job import Job, log
from tradex.workspace import DEFAULT_CLIENT, Order, Workspace

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


class Project:
    """A folder with a tradex.yaml. The TRADEX_ settings are read once, and the file again at each call.

    `clock` gives the time of the data in this process: vintages, watermarks, and what counts as the future.
    """

    def __init__(self, folder: str | PathLike[str] = ".", *, clock: Clock = utc_now) -> None:
        self._workspace = Workspace(arguments.folder(folder), arguments.clock(clock))
        self.folder = self._workspace.folder

    def __repr__(self) -> str:
        return f"Project({str(self.folder)!r})"

    def run(self, *names: str, client_id: str = DEFAULT_CLIENT, accept: bool = False) -> Job:
        """Bring everything, or these and their inputs, up to date. Raises a TradexError if the work fails.

        `accept` applies a delivery that loses more than `max_loss`.
        """
        return self._finish(self.submit(*names, client_id=client_id, accept=accept))

    def submit(self, *names: str, client_id: str = DEFAULT_CLIENT, accept: bool = False) -> Job:
        """Like `run`, but returns once the new files are copied into the store."""
        targets = arguments.names(names)
        return self._start(
            lambda orders: orders.run(targets, accept=bool(accept)), arguments.text(client_id, "client_id")
        )

    def write(self, name: str, frame: Any, *, accept: bool = False) -> Job:
        """Add a pandas or Arrow table to a dataset, and publish it. What reads it follows at the next `run`."""
        name = arguments.name(name)
        return self._finish(self._start(lambda orders: orders.write(name, frame, accept=bool(accept))))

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
        return job if self._workspace.backend.on_celery else self._finish(job)

    def read(
        self,
        name: str | Sequence[str],
        *,
        as_of: Moment | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
        wide: bool = False,
        history: bool = False,
    ) -> "pd.DataFrame":
        """A dataset, series, report or metric, or several series. A date includes its whole day.

        A name may be a pattern such as "PX.*". `wide` gives a column for each series, and `history` every state
        that a row has had.
        """
        from tradex.columnar.frames import to_frame

        return to_frame(self.read_arrow(name, as_of=as_of, start=start, end=end, wide=wide, history=history))

    def read_arrow(
        self,
        name: str | Sequence[str],
        *,
        as_of: Moment | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
        wide: bool = False,
        history: bool = False,
    ) -> "pa.Table":
        from tradex.queries.wide import widened

        names = arguments.names(name)
        if wide and history:
            raise ConfigError("A history has several values for a time, so it cannot be wide. Leave out one.")

        def read() -> "pa.Table":
            with self._workspace.reader().between(names, start, end, as_of, history=history) as rows:
                table = (widened(rows, names) if wide else rows).table()
            for note in rows.notes:
                log.warning("%s: %s", ", ".join(names), note)
            return table

        # An erasure removes the files of the version before at once, also under a reader.
        with suppress(MissingObjectError, FileNotFoundError):
            return read()
        with explained():
            return read()

    def _start(self, order: Order, client_id: str = DEFAULT_CLIENT) -> Job:
        return Job(self._workspace.start(order, client_id))

    @staticmethod
    def _finish(job: Job) -> Job:
        try:
            return job.wait()
        except KeyboardInterrupt:
            job.cancel()
            raise
