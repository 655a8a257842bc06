"""Gold's part of an erasure: every result that has ever read the dataset, and the exports."""

from collections.abc import Callable, Collection, Iterator

from tradex.backend import Backend
from tradex.clock import EARLIEST, LATEST
from tradex.config.definition import Definition
from tradex.errors import JobFailedError
from tradex.exports.targets.registry import target_of
from tradex.gold.checks.scope import datasets_read
from tradex.gold.graph import Graph
from tradex.gold.published import Published
from tradex.jobs.edits import Edits
from tradex.jobs.request import JobRequest
from tradex.maintenance import versions
from tradex.maintenance.inventory import ResultFiles
from tradex.maintenance.local_jobs import run_here
from tradex.models import catalog, upkeep
from tradex.models.states import RunState
from tradex.publish.layout import ResultKind, ResultLayout
from tradex.publish.results import Result
from tradex.store.base import Store

_KINDS: tuple[ResultKind, ...] = ("report", "metric")


def readers_of(store: Store, definition: Definition, name: str) -> list[ResultLayout]:
    """The stored results that read a dataset by today's definition, or did in any version."""
    stored = [ResultLayout(kind, one) for kind in _KINDS for one in store.folders(f"{kind}s/")]
    read = {layout: {pin.name for result in _all_versions(store, layout) for pin in result.inputs} for layout in stored}
    names, graph = {name}, Graph(Published(store, definition))
    while more := {*graph.downstream(names), *(one.name for one in stored if read[one] & names)} - names:
        names |= more
    return [layout for layout in stored if layout.name in names]


def _all_versions(store: Store, layout: ResultLayout) -> Iterator[Result]:
    files = ResultFiles(store, layout)
    strays = (name for name in files.version_folders(layout.root) if name not in files.versions)
    found = (files.peek(Result, layout.manifest(name)) for name in strays)
    return filter(None, (files.current.value, *files.versions.values(), *found))


def redo(
    backend: Backend,
    definition: Definition,
    readers: Collection[ResultLayout],
    exports: Collection[str],
    warn: Callable[[str], None],
) -> JobFailedError | None:
    """Compute and export everything afresh, and give up the earlier versions. A failure spares the others."""
    store, kept = backend.store, []
    for layout in readers:
        if definition.kind_of(layout.name) == layout.kind and store.exists(layout.current):
            kept.append(layout)
            continue
        with backend.ledger.write() as db:
            if definition.kind_of(layout.name) in (None, layout.kind):
                upkeep.forget_result(db, layout.name)
                catalog.list_series(db, {layout.name: ()})
        versions.remove_result(store, layout)
    names = (*(layout.name for layout in kept), *exports)
    if not names:
        return None
    request = JobRequest(targets=names, redo=dict.fromkeys(names, (EARLIEST, LATEST)))
    outcome = run_here(backend, definition, request, ())
    # A result that waits for the other half of an edit would keep the rows.
    if not outcome.exception() and (
        edited := Edits(Graph(Published(store, definition))).datasets_under(outcome.passed)
    ):
        outcome = run_here(backend, definition, request, edited, operation="advance")
        for run in outcome.runs:
            if run.name in edited and run.status == RunState.SUCCEEDED:
                warn(f"The erasure applied the edit of {run.name} to its stored files, since a result waited for it.")
    done = {run.name for run in outcome.runs if run.status == RunState.SUCCEEDED}
    for layout in kept:
        if layout.name in done and (current := (files := ResultFiles(store, layout)).current.value):
            versions.cut_result(files, current.version_ts, restates=True)
    later = _redo_readers_of_the_past(backend, definition, kept, done, warn)
    for export in done.intersection(exports):
        with target_of(definition, export).opened() as target:
            target.purge()
    published = Published(store, definition)
    is_written = {export for export in exports if any(map(published.get, definition.exported(export)))}
    if left := [name for name in names if name not in done and (name in is_written or name not in exports)]:
        why = outcome.exception() or " ".join(f"{name} {outcome.passed.get(name, 'did not run')}." for name in left)
        return JobFailedError(f"{why}\nSo {', '.join(left)} may still hold the rows. Mend that, or remove it.")
    return later


def _redo_readers_of_the_past(
    backend: Backend, definition: Definition, kept: Collection[ResultLayout], cut: set[str], warn: Callable[[str], None]
) -> JobFailedError | None:
    """A report's versions are its vintages, and what reads those was computed while it still had them."""
    graph = Graph(Published(backend.store, definition))
    names = graph.downstream(one.name for one in kept if graph.needs(one.name).vintages_of & cut)
    return redo(backend, definition, [one for one in kept if one.name in names], definition.exports_of(names), warn)


def check_again(backend: Backend, definition: Definition, name: str) -> list[str]:
    """Make again the checks of other datasets that read this one, as their messages may show its rows."""
    published = Published(backend.store, definition)
    others = [one for one in definition.datasets if name in datasets_read(definition, one) and published.get(one)]
    if others and (
        error := run_here(backend, definition, JobRequest(targets=()), others, operation="advance").exception()
    ):
        raise JobFailedError(f"{error} Mend that, and finish the erasure with `tradex rebuild`.")
    return others
