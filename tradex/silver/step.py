"""The step that writes a dataset: catch up, carry out the operation, project, and tell the ledger."""

from contextlib import suppress

from msgspec import to_builtins

from tradex.bronze import index
from tradex.bronze.request import IngestRequest
from tradex.bronze.runs import SUCCESS
from tradex.errors import ConfigError, DataError, StoreError, TransientError
from tradex.models import event_log, nodes, runs
from tradex.models.states import RunState
from tradex.publish.attempt import Attempt
from tradex.publish.datasets import Projection, Snapshot, Version
from tradex.publish.summary import Summary
from tradex.silver import messages
from tradex.silver.catch_up import catch_up, record_projection
from tradex.silver.operations.base import Operation
from tradex.silver.operations.registry import OPERATIONS
from tradex.silver.tree import refresh_tree
from tradex.silver.write import Review, Write


def write_dataset(
    attempt: Attempt, run_id: str, name: str, request: IngestRequest, review: Review | None = None
) -> None:
    with attempt.backend.ledger.read() as db:
        recorded = nodes.get(db, name)
    operation, write = OPERATIONS[request.operation](), Write(attempt, run_id, name, request, review)
    if not (write.head and recorded and write.head.token == recorded.settled):
        catch_up(write)
    has_committed = _recall(write)
    try:
        unused = [] if has_committed else _change(write, operation)
    except (ConfigError, DataError):
        if write.erasures or (recorded and recorded.consecutive_failures):
            _discard_copies(write)
        raise
    summary = write.summary
    did_work = has_committed or write.kept_run or bool(summary.version or summary.notes or summary.warnings)
    did_work |= bool(write.losses)

    # What the plain tree and the ledger are known to show.
    old = write.projection.value
    is_known = old and recorded and old.token == recorded.settled_projection
    shown = old if is_known and not (operation.republishes or request.force) else None
    operation.project(write)
    if (projection := write.projection.value) and projection != shown:
        write.fence()
        summary.warnings += refresh_tree(write.store, write.layout, projection, shown)
    write.fence()
    try:
        write.store.clear(write.layout.staging)
    except (OSError, StoreError, TransientError) as error:
        summary.warnings.append(f"The data is published, but staging/ could not be emptied: {error}")
    _finish(write, shown, is_recorded=did_work or operation.is_always_recorded)
    # Vacuum takes whatever this leaves.
    with suppress(OSError, StoreError, TransientError):
        write.store.delete(unused)


def _discard_copies(write: Write) -> None:
    """Only the first of several failed tries keeps its files, so that a bad one does not fill the store.

    Where rows have been erased, none does.
    """
    if write.head is write.found:
        write.fence()
        with suppress(OSError, StoreError, TransientError):
            files = (*write.request.files, *write.collected.arrivals.to_load)
            write.store.delete({*write.copied, *(file.key for file in files)})


def _recall(write: Write) -> bool:
    """Whether an earlier attempt at this run has committed. If so, the summary is taken from its version."""
    head = write.head
    if not head or head.run_id != write.run_id:
        # A ledger restored from a backup asks again for runs that later ones have followed.
        return write.store.exists(write.request.prefix + SUCCESS)
    if head.version_id:
        version = Version.load(write.store, write.layout.version_manifest(head.version_id))
        if version.run_id == write.run_id:
            write.summary = Summary(version.version_id, counts=version.counts, files=len(version.source_files))
    return True


def _change(write: Write, operation: Operation) -> list[str]:
    """Carry out the operation. Returns the Bronze keys that were copied for it and that no run names."""
    # Not while they were copied: a busy disk holds up the submitter, and no step has work yet.
    write.store.start_sync(file.key for file in write.request.files)
    with write.store.scratch(write.layout.staging) as write.folder:
        operation.change(write)
    arrivals = write.collected.arrivals
    write.summary.notes += arrivals.said()
    write.summary.warnings += [*write.collected.warnings, *arrivals.warnings, *messages.left_by_source(write)]
    if write.head is not write.found:
        catch_up(write)
    copied, loaded = ({file.key for file in files} for files in (write.request.files, arrivals.to_load))
    copied |= write.copied
    if write.kept_run:
        return sorted(copied - loaded)
    arrivals.repeats += [file.replace(key="") for file in arrivals.to_load]
    return sorted(copied | loaded)


def _finish(write: Write, shown: Projection | None, *, is_recorded: bool) -> None:
    projection, summary = write.projection.value, write.summary
    news = projection if projection != shown else None
    snapshot, before = (Snapshot.load(write.store, p.snapshot) if news and p else None for p in (projection, shown))
    summary.rows = projection.total_data_points if projection else None
    summary.warnings[:0] = [*write.losses, *write.request.warnings]
    with write.attempt.backend.ledger.write(names=[write.name]) as db:
        write.attempt.fence(write.run_id, db)
        if news and snapshot:
            record_projection(db, write, news, snapshot, before)
        index.note_files(db, write.name, write.collected.arrivals.repeats)
        event_log.mark_processed(db, write.collected.events, write.run_id)
        if is_recorded:
            runs.move(db, RunState.SUCCEEDED, {write.run_id: {"summary": to_builtins(summary)}})
        else:
            runs.discard(db, [write.run_id])
            nodes.mark_healthy(db, [write.name])
