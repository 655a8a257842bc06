"""What needs a person's attention though no run failed, and the record of what they have dismissed."""

from collections.abc import Iterable
from contextlib import suppress

from tradex.errors import ConflictError
from tradex.publish.pointers import read_pointer
from tradex.store.base import Store
from tradex.store.records import Manifest, Record, fingerprint


class Notice(Record, frozen=True, kw_only=True):
    """One thing to look at. A dataset's snapshot, or a result, keeps it until it is mended."""

    # The word that `status` shows, such as "ignored".
    kind: str
    # The origin, series or check that it is about.
    subject: str
    message: str
    # What brought it on, such as a file's hash. Another cause brings a dismissed notice back. Default: the message.
    cause: str = ""
    # If set, it counts only while a result reads this column.
    column: str | None = None

    @property
    def id(self) -> str:
        return fingerprint(self.kind, self.column, self.cause or (self.subject, self.message))


class Dismissals(Manifest, frozen=True, kw_only=True):
    ids: tuple[str, ...]


def _key(name: str) -> str:
    # No run could make it again, so it lies with what a backup must hold.
    return f"bronze/dismissed/{name}.json"


def dismissed(store: Store, name: str) -> frozenset[str]:
    found = read_pointer(store, _key(name), Dismissals).value
    return frozenset(found.ids if found else ())


def dismiss(store: Store, name: str, notices: Iterable[Notice]) -> None:
    """Put these in the place of the notices that were dismissed before."""
    ids = tuple(sorted({notice.id for notice in notices}))
    read_pointer(store, _key(name), Dismissals).commit(Dismissals(ids=ids), (), lambda: None)


def forget_mended(store: Store, name: str, before: Iterable[Notice], now: Iterable[Notice]) -> None:
    """End the dismissal of each notice that has gone, so that the same fault shows if it comes again."""
    gone = {notice.id for notice in before} - {notice.id for notice in now}
    if not gone:
        return
    pointer = read_pointer(store, _key(name), Dismissals)
    if pointer.value and not gone.isdisjoint(pointer.value.ids):
        # What a person has dismissed meanwhile stands.
        with suppress(ConflictError):
            pointer.commit(Dismissals(ids=tuple(sorted(set(pointer.value.ids) - gone))), (), lambda: None)
