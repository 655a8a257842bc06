"""A project, its ledger and its store know each other, so that one wrong setting cannot mix or lose rows."""

import socket
import uuid
from pathlib import Path

from tradex.backend import Backend
from tradex.config.definition import Definition
from tradex.config.settings import STATE_FOLDER
from tradex.errors import ConfigError, ConflictError
from tradex.failures import explained
from tradex.models import identity, nodes
from tradex.publish.clocks import check_machine
from tradex.publish.pointers import pointer_at
from tradex.store.mounts import network_file_system
from tradex.store.records import Manifest

KEY = "identity.json"
_WAY_OUT = "If this is meant, run `tradex adopt`."


class StoreIdentity(Manifest, frozen=True, kw_only=True):
    """A store's own id, and who last wrote to it."""

    store_id: str
    ledger_id: str
    ledger: str
    project: str
    # Whether the project file gives that name. Otherwise it is only the folder's.
    is_stated: bool
    folder: str


class Deployment:
    """The ledger and the store that the settings name, as they were when it was made."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.url = backend, backend.store.url
        backend.store.doubt_copies()
        # One that is damaged is written again, like one that is lost.
        with explained():
            self.pointer = pointer_at(backend.store, KEY, StoreIdentity)
        self.stored, self.indexed = self.pointer.value, identity.find(backend.ledger)

    @explained()
    def check(self, definition: Definition, folder: Path) -> None:
        """Refuse a store that is another ledger's or another project's. It writes nothing."""
        if self._indexes_another_store(folder):
            raise ConfigError(f"{self._two_stores()} Correct TRADEX_STORE_URL or TRADEX_DATABASE_URL. {_WAY_OUT}")
        if (other := self._other_project(definition, folder)) and other.is_stated and definition.states_project:
            raise ConfigError(
                f'This is the project "{definition.project}", but the store at {self.url} belongs to '
                f'"{other.project}" ({other.folder}). Give each its own TRADEX_STORE_URL and TRADEX_DATABASE_URL. '
                "If the project was renamed, run `tradex adopt`."
            )

    def check_worker(self) -> None:
        """Refuse a wrong clock, and any store but the one that the job's submitter saw."""
        check_machine(self.backend)
        if self.indexed and self.indexed.store_id not in (None, self.stored and self.stored.store_id):
            raise ConfigError(
                f"The worker on {socket.gethostname()} has the wrong store. {self._two_stores()} "
                "Nothing was written. Give every worker the same TRADEX_STORE_URL, and restart it."
            )

    @explained()
    def claim(self, definition: Definition, folder: Path) -> list[str]:
        """Check, and record that the three belong together. Gives warnings."""
        self.check(definition, folder)
        check_machine(self.backend)
        warnings, stored = [], self.stored
        if other := self._other_project(definition, folder):
            warnings.append(
                f'The store at {self.url} was last written by "{other.project}" ({other.folder}). If that is another '
                "project, their rows mix: give each its own settings, and a `project:` name in its tradex.yaml."
            )
        is_known = stored and self.indexed and stored.ledger_id == self.indexed.ledger_id
        if stored and not is_known and stored.ledger != self.backend.ledger.place and not self._lies_in(folder):
            warnings.append(
                f"The store at {self.url} was last written with the ledger at {stored.ledger}, and this one is at "
                f"{self.backend.ledger.place}. A store needs one ledger: set TRADEX_DATABASE_URL alike everywhere."
            )
        ledger = self.backend.ledger
        if ledger.is_sqlite and (kind := network_file_system(Path(ledger.place).parent)):
            warnings.append(
                f"The ledger {ledger.place} is SQLite on a network folder ({kind}), where two machines can damage it. "
                "Set TRADEX_DATABASE_URL to a file on a local disk, or to PostgreSQL."
            )
        self.adopt(definition, folder)
        return warnings

    @explained()
    def adopt(self, definition: Definition, folder: Path) -> None:
        """Record that the three belong together, whatever they knew before."""
        ledger = self.backend.ledger
        indexed = self.indexed or identity.get(ledger)
        if indexed.store_url != self.url or not self.stored:
            self.backend.store.probe()
        wanted = StoreIdentity(
            store_id=self.stored.store_id if self.stored else uuid.uuid4().hex,
            ledger_id=indexed.ledger_id,
            ledger=ledger.place,
            project=definition.project,
            is_stated=definition.states_project,
            folder=_place(folder),
        )
        # A store inside the project's folder goes wherever that is copied, so only a new stated name is news to it.
        at_home = self.stored if self._lies_in(folder) else None
        is_news = not at_home or (wanted.is_stated and wanted.project != at_home.project)
        if is_news and wanted != self.stored:
            try:
                self.pointer.commit(wanted, (), lambda: None)
            except ConflictError:  # Another submitter came first, and gave the store its id.
                Deployment(self.backend).claim(definition, folder)
                return
        if (indexed.store_id, indexed.store_url) != (wanted.store_id, self.url):
            with ledger.write() as db:
                identity.set_store(db, wanted.store_id, self.url)

    def _indexes_another_store(self, folder: Path) -> bool:
        known = self.indexed and self.indexed.store_id
        if self.stored and known:
            return self.stored.store_id != known
        # A store that was emptied in its place is loaded again.
        is_in_place = self.indexed and self.indexed.store_url == self.url
        if is_in_place or (self._lies_in(folder) and self.backend.ledger.place.startswith(str(folder))):
            return False
        with self.backend.ledger.read() as db:
            has_data = any(node.settled for node in nodes.read(db).values())
        # A store from before stores had ids is taken for the right one, unless it is empty.
        return has_data and (bool(known) or not self.backend.store.folders("bronze/"))

    def _other_project(self, definition: Definition, folder: Path) -> StoreIdentity | None:
        """Who last wrote to the store, unless that is this project, copied, moved or renamed in place."""
        stored = self.stored
        is_same = not stored or stored.project == definition.project or stored.folder == _place(folder)
        return None if is_same or self._lies_in(folder) else stored

    def _lies_in(self, folder: Path) -> bool:
        return Path(self.url).is_relative_to(folder / STATE_FOLDER)

    def _two_stores(self) -> str:
        there = self.indexed and self.indexed.store_url
        here = "another one" if self.stored else "empty"
        indexes = f"the store that was at {there}" if there else "a store that holds data"
        return f"The ledger at {self.backend.ledger.place} indexes {indexes}, and the store at {self.url} is {here}."


def _place(folder: Path) -> str:
    return f"{socket.gethostname()}:{folder}"
