"""An open project: the one entry that the Python API, the command and the web page all go through."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tradex.backend import Backend
from tradex.clock import Clock, utc_now
from tradex.config.definition import PROJECT_FILE, Definition
from tradex.config.loader import load
from tradex.config.settings import Settings, mask_passwords
from tradex.errors import ConfigError, TradexError
from tradex.failures import explained
from tradex.job import JobWatch, runner_for
from tradex.jobs.orders import Orders
from tradex.jobs.request import latest_definition
from tradex.parallel import ThreadPool
from tradex.publish.identity import Deployment

if TYPE_CHECKING:
    from tradex.queries.rows import RowReader
    from tradex.tasks.broker import Depth
    from tradex.tasks.runner import CeleryRunner

DEFAULT_CLIENT = "default"

# Records a job, and gives its id.
Order = Callable[[Orders], str]


class Workspace:
    """The settings are read once, the project file at each use, and the store and ledger are opened when needed."""

    def __init__(self, path: Path, clock: Clock = utc_now, *, outlives_mistakes: bool = False) -> None:
        """With `outlives_mistakes`, it opens a project whose files have a mistake, if it has been run before."""
        self.folder = path.parent if path.name == PROJECT_FILE and path.is_file() else path
        self._settings, self._clock = Settings.from_environment(self.folder), clock
        try:
            self._last_good = load(self.folder)
        except ConfigError:
            has_ledger = outlives_mistakes and (self.folder / PROJECT_FILE).is_file() and self._settings.has_ledger
            if not (last := has_ledger and latest_definition(Backend.open(self._settings).ledger)):
                raise
            self._last_good = last

    @property
    def definition(self) -> Definition:
        self._last_good = found = load(self.folder)
        return found

    def last_good(self) -> tuple[Definition, str | None]:
        """The definition; or if the project's files have a mistake, the last one that had none, and the mistake."""
        try:
            return self.definition, None
        except (ConfigError, OSError) as error:
            return self._last_good, mask_passwords(str(error))

    @cached_property
    def backend(self) -> Backend:
        with explained():
            backend = Backend.open(self._settings, self._clock)
        Deployment(backend).check(self.last_good()[0], self.folder)
        return backend

    def adopt(self) -> Backend:
        """Make this project, and the ledger and store that the settings name, belong together."""
        backend = Backend.open(self._settings, self._clock)
        Deployment(backend).adopt(self.definition, self.folder)
        return backend

    def reader(self) -> "RowReader":
        from tradex.queries.rows import RowReader

        return RowReader(self.backend, self.definition)

    @property
    def page_password(self) -> str | None:
        return self._settings.page_password

    def orders(self, client_id: str = DEFAULT_CLIENT) -> Orders:
        return Orders(self.backend, self.definition, self.folder, client_id)

    @explained()
    def start(
        self,
        order: Order,
        client_id: str = DEFAULT_CLIENT,
        *,
        detach: bool = False,
        report: Callable[[str], None] = lambda activity: None,
    ) -> JobWatch:
        """Submit a job to the runner that the settings choose. `report` is told which files are being copied."""
        orders = self.orders(client_id)
        orders.submission.report = report
        orders.submission.warnings += Deployment(self.backend).claim(orders.definition, self.folder)
        with ThreadPool(1) as pool:
            # Celery is imported while the files are copied. No job is recorded that has no runner.
            runner = pool.submit(runner_for, self.backend, self.folder if detach else None)
            orders.submission.before_record = runner.result
            job_id = order(orders)
        runner.result().start(job_id)
        return JobWatch(self.backend, runner.result(), job_id, orders.submission.warnings)

    def broker_warnings(self, *, probes: bool = False) -> tuple[str, ...]:
        """What keeps a cluster's jobs from going on: queues with no worker, or a broker that is down."""
        try:
            if (cluster := self._cluster()) and probes:
                # Beat starts no job while the broker is down, so only asking shows that.
                cluster.queue_depths()
            return tuple(cluster.unserved()) if cluster else ()
        except TradexError as error:
            return (f"{error} No job can go on until it is back.",)

    def queue_depths(self) -> dict[str, "Depth"] | None:
        """Each queue's messages and consumers. Empty on a laptop, and None while the broker cannot be asked."""
        try:
            return cluster.queue_depths() if (cluster := self._cluster()) else {}
        except TradexError:
            return None

    def _cluster(self) -> "CeleryRunner | None":
        if not self.backend.on_celery:
            return None
        from tradex.tasks.runner import CeleryRunner

        return CeleryRunner(self.backend)
