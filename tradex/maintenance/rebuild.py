"""Restoring the ledger from the store, and Silver and Gold from Bronze. What verify finds sound is left alone."""

import time
from collections.abc import Collection
from pathlib import Path

from msgspec import Struct
from sqlalchemy import select

from tradex.backend import Backend
from tradex.config.definition import Definition
from tradex.errors import StoreError, TradexError
from tradex.gold.cache import SCRATCH
from tradex.gold.graph import Graph
from tradex.gold.published import Published
from tradex.gold.publishing import record_results
from tradex.jobs.request import JobRequest
from tradex.jobs.submitters import Mark
from tradex.maintenance import ledger_repair
from tradex.maintenance.chores import run_chore
from tradex.maintenance.dataset_repair import DatasetRepair
from tradex.maintenance.donors import Donors
from tradex.maintenance.findings import Finding
from tradex.maintenance.inventory import DatasetFiles, File, ResultFiles, dataset_layouts, pointer_at, result_layouts
from tradex.maintenance.result_repair import ResultRepair
from tradex.maintenance.verify import verify
from tradex.maintenance.workshop import Workshop
from tradex.models.job_tables import runs
from tradex.models.states import WRITING
from tradex.publish.layout import ResultLayout
from tradex.publish.results import Result


class Rebuilt(Struct, frozen=True):
    # The datasets and results that had a problem, and have none now.
    repaired: list[str]
    restored: list[str]
    notes: list[str]
    problems: list[Finding]
    error: TradexError | None


def rebuild(backend: Backend, definition: Definition, folder: Path | None, *, without_lost: bool = False) -> Rebuilt:
    _wait_for_writers(backend)
    intact: set[File] = set()
    found = verify(backend, definition, intact)
    # What is put back is named by no manifest for a moment, and vacuum must not take it.
    mark = Mark(backend.store)
    mark.place()
    try:
        with backend.store.scratch(SCRATCH) as scratch:
            suspects = {problem.key for problem in found.problems if problem.key}
            shop = Workshop(backend, definition, folder, Donors(backend.store, scratch), intact, suspects)
            error = _repair(shop, found.findings, without_lost)
    finally:
        mark.remove()
    _restore_history(shop, {finding.name for finding in found.findings})
    left = verify(backend, definition, intact).problems
    repaired = {problem.name for problem in found.problems} - {problem.name for problem in left}
    return Rebuilt(sorted(repaired), list(dict.fromkeys(shop.donors.restored)), shop.notes, left, error)


def _wait_for_writers(backend: Backend) -> None:
    deadline = time.monotonic() + backend.settings.lease_seconds
    while True:
        with backend.ledger.write() as db:
            ledger_repair.end_broken_work(db)
            writer = db.execute(select(runs.c.name, runs.c.job_id).where(runs.c.status.in_(WRITING))).first()
        if writer is None:
            return
        if time.monotonic() > deadline:
            raise TradexError(
                f"A job is writing {writer.name}. Try again when it ends, or `tradex cancel {writer.job_id[:8]}`."
            )
        time.sleep(0.2)


def _repair(shop: Workshop, findings: Collection[Finding], without_lost: bool) -> TradexError | None:
    backend, definition = shop.backend, shop.definition
    troubled = {finding.name for finding in findings}
    repairs = [DatasetRepair(shop, name, gives_up=without_lost) for name in definition.datasets if name in troubled]
    fit = [repair.name for repair in repairs if repair.run()]
    # A finding about no file is about the ledger.
    misinformed = {finding.name for finding in findings if finding.level == "problem" and not finding.key}
    with backend.ledger.write() as db:
        for name in fit:
            ledger_repair.unsettle(db, name, forgets_runs=name in misinformed)
    errors = []
    if fit:
        errors.append(run_chore(backend, definition, JobRequest(targets=()), fit, operation="rebuild").exception())
    for repair in repairs:
        for key in repair.to_retract:
            retraction = run_chore(
                backend, definition, JobRequest(targets=()), [repair.name], operation="retract", target=key
            )
            errors.append(retraction.exception())
    _repair_results(shop, [layout for layout in result_layouts(backend.store, definition) if layout.name in troubled])
    errors.append(_recompute(shop, {repair.name for repair in repairs} - set(fit)))
    return next(filter(None, errors), None)


def _repair_results(shop: Workshop, layouts: Collection[ResultLayout]) -> None:
    store, definition = shop.backend.store, shop.definition
    # The graph cannot be read while a pointer is damaged, and each version is computed from its inputs' files.
    for layout in layouts:
        ResultRepair(shop, layout).mend_pointer()
    try:
        graph = Graph(Published(store, definition))
        order = {name: place for place, name in enumerate(graph.in_order(graph.results))}
    except StoreError:
        order = {}
    for layout in sorted(layouts, key=lambda layout: order.get(layout.name, len(order))):
        ResultRepair(shop, layout).run()
    defined = (layout for layout in layouts if definition.kind_of(layout.name) == layout.kind)
    current = [result for layout in defined if (result := pointer_at(store, layout.current, Result).value)]
    with shop.backend.ledger.write() as db:
        record_results(db, current, store.bucket)


def _recompute(shop: Workshop, unfit: Collection[str]) -> TradexError | None:
    try:
        graph = Graph(Published(shop.backend.store, shop.definition))
        # What reads a dataset that is still damaged keeps its last rows.
        targets = tuple(sorted(set(graph.results) - graph.downstream(unfit)))
    except StoreError as error:
        return error
    return run_chore(shop.backend, shop.definition, JobRequest(targets=targets), ()).exception()


def _restore_history(shop: Workshop, troubled: Collection[str]) -> None:
    backend, store, definition = shop.backend, shop.backend.store, shop.definition
    for dataset in dataset_layouts(store, definition):
        files = DatasetFiles(store, dataset)
        with backend.ledger.write() as db:
            ledger_repair.restore_dataset_runs(db, files)
        if shop.folder and dataset.name in troubled and dataset.name in definition.datasets and not files.faults:
            ledger_repair.note_repeats(backend, definition, shop.folder, files)
    for result in result_layouts(store, definition):
        versions = ResultFiles(store, result)
        with backend.ledger.write() as db:
            ledger_repair.restore_result_runs(db, versions)
