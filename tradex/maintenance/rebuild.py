"""Restoring the ledger from the store, and Silver and Gold from Bronze. What verify finds sound is left alone."""

from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec import Struct

from tradex.backend import Backend
from tradex.bronze import erasures, index
from tradex.bronze.runs import BronzeRun
from tradex.clock import EARLIEST, LATEST
from tradex.config.definition import Definition
from tradex.errors import StoreError, TradexError
from tradex.gold.cache import SCRATCH
from tradex.gold.graph import Graph
from tradex.gold.published import Published, record_results
from tradex.jobs.request import JobRequest
from tradex.jobs.submitters import Mark
from tradex.maintenance.cleanup.activity import wait_for_writers
from tradex.maintenance.erase.steps import finish
from tradex.maintenance.findings import Finding
from tradex.maintenance.inventory import DatasetFiles, File, ResultFiles, dataset_layouts, result_layouts
from tradex.maintenance.local_jobs import run_here
from tradex.maintenance.repair import ledger as ledger_repair
from tradex.maintenance.repair.context import Repair
from tradex.maintenance.repair.datasets import DatasetRepair
from tradex.maintenance.repair.results import ResultRepair
from tradex.maintenance.verify import verify
from tradex.models import runs, upkeep
from tradex.plurals import counted, listed
from tradex.publish.layout import DatasetLayout, ResultLayout
from tradex.publish.pointers import pointer_at
from tradex.publish.results import Result


class Rebuilt(Struct, frozen=True):
    # The datasets and results that had a problem, and have none now.
    repaired: list[str]
    restored: list[str]
    notes: list[str]
    # What could not be had again, in a sentence each.
    lost: list[str]
    problems: list[Finding]
    error: TradexError | None


def rebuild(backend: Backend, definition: Definition, folder: Path | None, *, without_lost: bool = False) -> Rebuilt:
    wait_for_writers(backend)
    intact: set[File] = set()
    found = verify(backend, definition, intact)
    # What is put back is named by no manifest for a moment, and vacuum must not take it.
    mark = Mark(backend.store)
    mark.place()
    try:
        with backend.store.scratch(SCRATCH) as scratch:
            suspects = {problem.key for problem in found.problems if problem.key}
            repair = Repair(backend, definition, folder, scratch, intact, suspects)
            error = _repair(repair, found.findings, without_lost)
    finally:
        mark.remove()
    if repair.restored:
        backend.store.outdate_copies()
    error = _finish_erasures(repair) or error
    _restore_history(repair, {finding.name for finding in found.findings})
    left = verify(backend, definition, intact).problems
    repaired = {problem.name for problem in found.problems} - {problem.name for problem in left}
    return Rebuilt(sorted(repaired), list(dict.fromkeys(repair.restored)), repair.notes, repair.lost, left, error)


def _finish_erasures(repair: Repair) -> TradexError | None:
    """Those that were cut short. A copy restored from its original, or from a backup, has the erased rows again."""
    backend, definition = repair.backend, repair.definition
    for name, dataset in definition.datasets.items():
        if (found := erasures.read(backend.store, name)) is None:
            continue
        is_due = found.unfinished or any(f"/dataset={name}/" in key for key in repair.restored)
        if is_due or DatasetFiles(backend.store, DatasetLayout.of(name, dataset)).unerased_paths():
            try:
                repair.notes += [*finish(backend, definition, name).warnings, f"{name}: its erasure is finished."]
            except TradexError as error:
                return error
    return None


def _repair(repair: Repair, findings: Collection[Finding], without_lost: bool) -> TradexError | None:
    backend, definition = repair.backend, repair.definition
    troubled = {finding.name for finding in findings}
    # A file that is missing stops its readers. One that is damaged may have given them other numbers.
    keys = {one.key: one.name for one in findings if one.key and one.key.endswith(".parquet") and _is_input(one.key)}
    damaged = {name for key, name in keys.items() if backend.store.exists(key)}
    datasets = [DatasetRepair(repair, name, gives_up=without_lost) for name in definition.datasets if name in troubled]
    fit = [dataset.name for dataset in datasets if dataset.run()]
    # A finding about no file is about the ledger.
    misinformed = {finding.name for finding in findings if finding.level == "problem" and not finding.key}
    layouts = (DatasetLayout.of(name, definition.datasets[name]) for name in fit)
    stored = {one.name: {run.run_id for run in DatasetFiles(backend.store, one).runs} for one in layouts}
    with backend.ledger.write() as db:
        for name in fit:
            losses = index.losses(db, name, definition.datasets[name], stored[name])
            repair.lost += [f"{name}: {loss}" for loss in losses]
            upkeep.unsettle(db, name, forgets_runs=name in misinformed)
    errors = []
    if fit:
        errors.append(run_here(backend, definition, JobRequest(targets=()), fit, operation="rebuild").exception())
    for dataset in datasets:
        for key in dataset.to_retract:
            retraction = run_here(
                backend, definition, JobRequest(targets=()), [dataset.name], operation="retract", target=key
            )
            errors.append(retraction.exception())
    _repair_results(repair, [layout for layout in result_layouts(backend.store, definition) if layout.name in troubled])
    errors.append(_recompute(repair, {dataset.name for dataset in datasets} - set(fit), damaged))
    return next(filter(None, errors), None)


def _repair_results(repair: Repair, layouts: Collection[ResultLayout]) -> None:
    store, definition = repair.backend.store, repair.definition
    # The graph cannot be read while a pointer is damaged, and each version is computed from its inputs' files.
    for layout in layouts:
        ResultRepair(repair, layout).mend_pointer()
    try:
        graph = Graph(Published(store, definition))
        order = {name: place for place, name in enumerate(graph.in_order(graph.results))}
    except StoreError:
        order = {}
    for layout in sorted(layouts, key=lambda layout: order.get(layout.name, len(order))):
        ResultRepair(repair, layout).run()
    defined = (layout for layout in layouts if definition.kind_of(layout.name) == layout.kind)
    current = [result for layout in defined if (result := pointer_at(store, layout.current, Result).value)]
    with repair.backend.ledger.write() as db:
        record_results(db, current, store.bucket)


def _is_input(key: str) -> bool:
    """Results read neither Bronze nor the plain tree."""
    return not key.startswith("bronze/") and "/projections/" not in key


def _recompute(repair: Repair, unfit: Collection[str], damaged: Collection[str]) -> TradexError | None:
    try:
        graph = Graph(Published(repair.backend.store, repair.definition))
        # What reads a dataset that is still damaged keeps its last rows.
        targets = tuple(sorted(set(graph.results) - graph.downstream(unfit)))
        doubted = graph.downstream(name for name in targets if not set(graph.needs(name).inputs).isdisjoint(damaged))
        current = {name: graph.published.result(name) for name in targets}
    except StoreError as error:
        return error
    doubted |= {name for name, result in current.items() if result and _has_lost_an_input(repair, result)}
    repair.notes += [
        f"{name} is computed afresh. If its reprocess_window had frozen values, those may change."
        for name, metric in repair.definition.metrics.items()
        if metric.reprocess_window is not None and name in current and current[name] is None
    ]
    repair.notes += [
        f"{name} may have exported damaged rows. To write it again: tradex backfill {name}"
        for name in repair.definition.exports_of(damaged)
    ]
    # An empty range trusts nothing that is kept, and leaves frozen values frozen.
    request = JobRequest(targets=targets, redo=dict.fromkeys(doubted.intersection(targets), (LATEST, EARLIEST)))
    return run_here(repair.backend, repair.definition, request, ()).exception()


def _has_lost_an_input(repair: Repair, result: Result) -> bool:
    """The version that is computed in the place of a lost one may have the same rows, and then makes no reader due."""
    return not all(repair.backend.store.exists(pin.manifest) for pin in result.inputs if pin.kind != "dataset")


def _restore_history(repair: Repair, troubled: Collection[str]) -> None:
    backend, store, definition = repair.backend, repair.backend.store, repair.definition
    for dataset in dataset_layouts(store, definition):
        files = DatasetFiles(store, dataset)
        with backend.ledger.write() as db:
            forgot = bool(files.runs) and runs.status(db, files.runs[-1].run_id) is None
            ledger_repair.restore_dataset_runs(db, files)
        if (strays := files.stray_runs()) and store.find(dataset.head) == files.head.raw:
            repair.notes.append(_left_out(files, strays))
        if repair.folder and dataset.name in troubled and dataset.name in definition.datasets and not files.faults:
            repair.notes += ledger_repair.note_repeats(backend, definition, repair.folder, files, forgot=forgot)
    for result in result_layouts(store, definition):
        versions = ResultFiles(store, result)
        with backend.ledger.write() as db:
            ledger_repair.restore_result_runs(db, versions)


def _left_out(files: DatasetFiles, strays: Sequence[BronzeRun]) -> str:
    name = files.layout.name
    if any(run.previous == files.runs[-1].manifest_key for run in strays):
        return (
            f"{name}: Bronze has runs that came after the dataset's last, and they are left out. To take "
            f"them in, delete {files.layout.head} from the store and run `tradex rebuild`, before any other run."
        )
    return (
        f"{name}: Bronze has {counted(len(strays), 'run')} that a backup undid. If their rows are missing, deliver "
        f"them again: the copies are in {listed([run.prefix for run in strays], 3)}."
    )
