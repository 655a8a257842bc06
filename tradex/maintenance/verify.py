"""Checking the invariants. It changes nothing, takes no lock, and may run beside any other work."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec import Struct

from tradex.backend import Backend
from tradex.config.definition import Definition
from tradex.errors import StoreError
from tradex.maintenance.checks import datasets as dataset_checks
from tradex.maintenance.checks.jobs import job_findings
from tradex.maintenance.checks.rows import result_faults
from tradex.maintenance.findings import Finding, note, problem, problems_among
from tradex.maintenance.inventory import DatasetFiles, File, ResultFiles, dataset_layouts, result_layouts
from tradex.models import audit, runs
from tradex.models.audit import NodeState
from tradex.models.ledger import Transaction
from tradex.publish.layout import DatasetLayout, ResultLayout

_LOOKS = 3


class Verdict(Struct, frozen=True):
    findings: list[Finding]
    files: int

    @property
    def problems(self) -> list[Finding]:
        return problems_among(self.findings)


def verify(backend: Backend, definition: Definition, intact: set[File] | None = None, *, deep: bool = False) -> Verdict:
    """`intact` holds the files whose hashes the caller has just checked. `deep` computes everything again."""
    checker = _Checker(backend, definition, set() if intact is None else intact)
    findings: list[Finding] = []
    for dataset in dataset_layouts(backend.store, definition):
        findings += checker.confirmed(dataset.name, dataset.head, partial(checker.dataset, dataset))
    for result in result_layouts(backend.store, definition):
        findings += checker.confirmed(result.name, result.current, partial(checker.result, result))
    with backend.ledger.read() as db:
        findings += job_findings(db)
    if deep:
        from tradex.maintenance.checks.exports import export_findings
        from tradex.maintenance.checks.recomputed import recomputed_findings

        damaged = {found.name for found in problems_among(findings)}
        findings += recomputed_findings(backend.store, definition, damaged)
        findings += export_findings(backend.store, definition, damaged)
    return Verdict(list(dict.fromkeys(findings)), len(checker.seen))


class _Checker:
    def __init__(self, backend: Backend, definition: Definition, intact: set[File]) -> None:
        self.store, self.ledger, self.definition, self.intact = backend.store, backend.ledger, definition, intact
        self.seen: set[str] = set()

    def _state(self, name: str) -> NodeState:
        with self.ledger.read() as db:
            return audit.node_state(db, name)

    def confirmed(self, name: str, pointer: str, check: Callable[[NodeState], Iterator[Finding]]) -> list[Finding]:
        """The findings of a check, which is repeated if a run came between its reads and may have faked a problem."""
        lasting: list[Finding] | None = None
        for _ in range(_LOOKS):
            before, raw = self._state(name), self.store.find(pointer)
            found: list[Finding] = []
            try:
                found.extend(check(before))
            except StoreError as error:
                found.append(problem(name, str(error).partition(" Run `tradex verify`")[0]))
            is_steady = not before.has_writer and (before, raw) == (self._state(name), self.store.find(pointer))
            if is_steady or not problems_among(found):
                return found
            lasting = [finding for finding in found if finding.key and (lasting is None or finding in lasting)]
        return lasting or []

    def dataset(self, layout: DatasetLayout, state: NodeState) -> Iterator[Finding]:
        files, is_defined = DatasetFiles(self.store, layout), layout.name in self.definition.datasets
        files.check_hashes(self.intact)
        self.seen.update(files.files)
        yield from dataset_checks.file_findings(files, is_defined)
        yield from dataset_checks.row_findings(files)
        yield from dataset_checks.erasure_findings(files, self.definition.datasets.get(layout.name))
        if state.has_writer:
            yield _under_way(layout.name)
        else:
            yield from dataset_checks.consequence_findings(self.ledger, files, state, is_defined)

    def result(self, layout: ResultLayout, state: NodeState) -> Iterator[Finding]:
        files, name = ResultFiles(self.store, layout), layout.name
        files.check_hashes(self.intact)
        self.seen.update(files.files)
        yield from (problem(name, f"{key} is {fault}.", key=key) for key, fault in files.faults.items())
        if (result := files.current.value) and files.is_whole(layout.current):
            faults = result_faults(self.store, self.definition, result)
            yield from (problem(name, fault, key=layout.current) for fault in faults)
        if state.has_writer:
            yield _under_way(name)
        elif self.definition.kind_of(name) == layout.kind:
            with self.ledger.read() as db:
                yield from _result_in_ledger(db, files, state)


def _under_way(name: str) -> Finding:
    return note(name, "A run is writing it, so only its published files were checked.", "Verify again when it ends.")


def _result_in_ledger(db: Transaction, files: ResultFiles, state: NodeState) -> Iterator[Finding]:
    layout, result = files.layout, files.current.value
    listed = audit.result_listing(db, layout.name)
    version, rows = listed.version, listed.rows
    if result is None:
        # The name may have been another kind of result's.
        other = ResultLayout("metric" if layout.kind == "report" else "report", layout.name)
        if files.current.raw is None and version and not files.store.exists(other.manifest(version)):
            yield problem(layout.name, f"{layout.current} is missing.", key=layout.current)
    elif result.run_id == state.settled:
        if (version, rows) != (result.version_ts, result.row_count):
            yield problem(layout.name, "The ledger's gold_partitions are not those of the current version.")
    elif runs.status(db, result.run_id):
        yield note(layout.name, "A run was cut short after its commit.")
    else:
        yield problem(layout.name, "The ledger does not know the run that the store holds.")
