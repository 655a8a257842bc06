"""The checks of a dataset that need all its rows. They decide whether a run may commit, and never change a row."""

from tradex.errors import ConfigError, DataError
from tradex.gold.cache import Cache
from tradex.gold.checks.offences import KIND, Inspection
from tradex.gold.checks.scope import dataset_basis, others_read
from tradex.gold.inputs import Inputs
from tradex.gold.published import Published
from tradex.publish.attention import Notice, forget_mended
from tradex.publish.datasets import Head
from tradex.silver.parts import Parts
from tradex.silver.views import View
from tradex.silver.write import Write

# The others repair or remove, which no check may prevent.
_REFUSABLE = ("ingest", "backfill")


def review(write: Write, head: Head, parts: Parts) -> Head:
    """The next head, with the notices of its checks. Raises DataError if the rows may not be published."""
    published, found, stored = Published(write.store, write.definition), write.found, write.stored
    before = tuple(notice for notice in found.notices if notice.kind == KIND) if found else ()
    try:
        basis = dataset_basis(published, write.name)
        if found and found.checked == basis and stored and stored.digest == parts.snapshot.digest:
            notices = before
        else:
            write.attempt.report("checking")
            notices = _inspect(published, write.name, parts)
            write.collected.warnings += [notice.message for notice in notices]
            forget_mended(write.store, write.name, before, notices)
    except (ConfigError, DataError):
        if write.request.operation in _REFUSABLE:
            raise
        # With no basis the checks are due, so the next run fails on them.
        failing = "a check does not hold for the rows that are now stored. `tradex run` says which."
        basis, notices = "", (Notice(kind=KIND, subject="checks", message=failing),)
        write.collected.warnings.append(failing)
    return head.replace(checked=basis, notices=(*head.notices, *notices))


def _inspect(published: Published, name: str, parts: Parts) -> tuple[Notice, ...]:
    if not parts.schema.names:
        return ()
    store, definition = published.store, published.definition
    pins = filter(None, map(published.pin, others_read(definition, name)))
    others = Inputs.pinned(store, definition, pins, Cache(store)).sources
    return Inspection(definition, name, {**others, name: View(parts, None)}).notices()
