"""Publishing reports and metrics, several in one commit of the disk and one of the ledger."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, to_builtins

from tradex.clock import later_than, version_name
from tradex.columnar import parquet
from tradex.errors import TradexError
from tradex.failures import own_fault
from tradex.gold.cache import Cache
from tradex.gold.checks.scope import checks_of
from tradex.gold.cuts import passes
from tradex.gold.graph import Graph
from tradex.gold.inputs import Inputs
from tradex.gold.old_results import covered, inputs_of
from tradex.gold.producer import producer_of, result_fingerprint
from tradex.gold.published import Published
from tradex.gold.recording import partitions_of, record_results
from tradex.gold.rows import Destination, Output, ResultRows
from tradex.gold.unpublished import UnpublishedResult
from tradex.models import runs, updates
from tradex.models.states import RunState
from tradex.publish.attempt import Attempt
from tradex.publish.attention import Notice, forget_mended
from tradex.publish.coverage import Coverage
from tradex.publish.layout import ResultLayout
from tradex.publish.pointers import Pointer, commit, read_pointer
from tradex.publish.results import OutputFile, Outputs, Result, Task
from tradex.publish.summary import Summary
from tradex.store.records import fingerprint, is_intact


class Ready(Struct):
    """A result whose files are written, and whose pointer has yet to move."""

    task: Task
    pointer: Pointer[Result]
    result: Result
    warnings: list[str]


class Publisher:
    """Computes and publishes the results of one step. `folder` is its scratch space."""

    def __init__(self, attempt: Attempt, folder: Path) -> None:
        self.attempt, self.folder = attempt, folder
        self.store = attempt.backend.store
        self._ready: list[Ready] = []
        self._failed: dict[str, TradexError] = {}
        self._written: list[str] = []

    def publish(self, tasks: Sequence[Task], rows_of: Callable[[Task], ResultRows]) -> None:
        for done, task in enumerate(tasks):
            self.attempt.fraction = done / len(tasks)
            self.attempt.report(task.name)
            try:
                self._ready.append(self.prepare(task, rows_of))
            except Exception as raw:
                # Its failure is its own, and spares the others.
                self._failed[task.run_id] = own_fault(raw)
        self._commit()

    def prepare(self, task: Task, rows_of: Callable[[Task], ResultRows]) -> Ready:
        """Compute one result, check it, and write its files."""
        layout = ResultLayout(self.attempt.definition.result_kind(task.name), task.name)
        pointer = read_pointer(self.store, layout.current, Result)
        if pointer.value and pointer.value.run_id == task.run_id:
            return Ready(task, pointer, pointer.value, [])
        destination = Destination(self.folder, pointer.value, task.redo, partial(self.attempt.report, task.name))
        output = rows_of(task).write(destination)
        notices = self._check(task, UnpublishedResult(self.store, layout.kind, output, destination))
        forget_mended(self.store, task.name, pointer.value.notices if pointer.value else (), notices)
        result = self._write(layout, task, output, pointer.value, notices)
        warnings = [*output.warnings, *self._not_waited_for(task, output), *self._seen_past_cutoff(task, output)]
        return Ready(task, pointer, result, [*warnings, *(notice.message for notice in notices)])

    def _not_waited_for(self, task: Task, output: Output) -> Iterator[str]:
        """A warning for each dataset under a report that has no watermark, while others give it a cutoff."""
        definition = self.attempt.definition
        unmarked = [pin.name for pin in task.inputs if pin.watermark is None]
        if output.cutoff is None or task.name not in definition.reports or not unmarked:
            return
        published = Published(self.store, definition)
        for name in sorted(Graph(published).upstream(unmarked)):
            dataset = definition.datasets.get(name)
            pin = published.pin(name) if dataset and not (dataset.is_lookup or dataset.sparse) else None
            if pin and pin.watermark is None:
                yield (
                    f"{name} has no rows up to now, so it holds nothing back, and the other inputs count without it. "
                    "If its rows are rare, set `sparse: true` on it."
                )

    def _seen_past_cutoff(self, task: Task, output: Output) -> Iterator[str]:
        """A warning for each report under this one that loses rows to its cutoff, while those that stay count them."""
        definition, cutoff = self.attempt.definition, output.coverage.lowest if output.coverage else None
        if cutoff is None or not producer_of(definition, task.name).cuts_inputs:
            return
        cut = [pin.name for pin in task.inputs if pin.coverage and pin.coverage.time and passes(pin.coverage, cutoff)]
        if not cut:
            return
        graph = Graph(Published(self.store, definition))
        for name in sorted(graph.upstream(cut) & definition.reports.keys()):
            result = graph.published.result(name)
            # Another job may have published it from another definition meanwhile.
            if result is None or result.definition != result_fingerprint(definition, name):
                continue
            own = covered(graph, result.pin).coverage
            if not (own and passes(own, cutoff)):
                continue
            if (does := graph.rows(name, inputs_of(graph, result)).looks_past(cutoff)) is not False:
                yield (
                    f"{name} {'works' if does else 'may work'} out its rows from later ones too, as a share of a "
                    "total does, so rows past the cutoff still count there. "
                    f"To leave them out, move that part of its query into {task.name}."
                )

    def _check(self, task: Task, rows: UnpublishedResult) -> tuple[Notice, ...]:
        definition = self.attempt.definition
        if not checks_of(definition, task.name):
            return ()
        from tradex.gold.checks.offences import Inspection

        others = Inputs.pinned(self.store, definition, task.checked_against, Cache(self.store)).sources
        return Inspection(definition, task.name, {**others, task.name: rows}).notices()

    def _write(
        self, layout: ResultLayout, task: Task, output: Output, current: Result | None, notices: tuple[Notice, ...]
    ) -> Result:
        """Store a new version. If no value has changed, the current one only gets a new provenance."""
        schema = parquet.schema_to_text(output.schema)
        hashes = [file.hash for file in (*output.files, output.series_file) if file and file.key]
        digest = fingerprint(schema, hashes)
        coverage = output.coverage or Coverage(lowest=output.cutoff)
        provenance: dict[str, Any] = {
            "run_id": task.run_id,
            "basis": task.basis,
            "definition": task.definition,
            "inputs": task.inputs,
            "cutoff": coverage.cutoff,
            "held_back": coverage.held_back(),
            "coverage": coverage,
            "work": output.work,
            "trigger": task.trigger,
            "asked_at": task.asked_at,
            "notices": notices,
        }
        is_same = current and current.digest == digest and _spans(current.files) == _spans(output.files)
        if current and is_same and not (task.redo and self._is_damaged(current)):
            keys = iter(current.outputs.files)
            files = tuple(file.replace(key=file.key and next(keys)) for file in output.files)
            return current.replace(files=files, **provenance)
        now = later_than(current.created_at if current else None, self.attempt.backend.clock())
        version = version_name(now)
        prefix = layout.data(version)
        kept = {file.hash: file.key for file in current.files if file.key} if current and not task.redo else {}
        made = (self._shared(file, kept.get(file.hash)) for file in output.files)
        files = tuple(self._place(file, f"{prefix}part-{n:05}-{file.hash[:12]}.parquet") for n, file in enumerate(made))
        series = output.series_file
        result = Result(
            kind=layout.kind,
            name=task.name,
            metric_code=task.name if layout.kind == "metric" else None,
            version_ts=version,
            created_at=now.astimezone(UTC),
            row_count=sum(file.rows for file in files),
            outputs=Outputs(data_prefix=prefix, files=tuple(file.key for file in files if file.key)),
            previous=current.version_ts if current else None,
            files=files,
            arrow_schema=schema,
            digest=digest,
            series_file=series and self._place(series, f"{layout.root}{version}/series-{series.hash[:12]}.parquet"),
            series_codes=output.series_codes,
            retracted_codes=()
            if output.series_codes or not current
            else current.series_codes + current.retracted_codes,
            last=output.last,
            **provenance,
        )
        self.store.put(result.manifest_key, result.to_bytes())
        self._written.append(result.manifest_key)
        return result

    def _is_damaged(self, result: Result) -> bool:
        files = [file for file in (*result.files, result.series_file) if file and file.key]
        return not self.store.exists(result.manifest_key) or not all(
            is_intact(self.store, f.key or "", f.hash) for f in files
        )

    def _shared(self, file: OutputFile, twin: str | None) -> OutputFile:
        """The last version's file in place of an equal one, unless a look that costs little shows it damaged."""
        if (
            twin is None
            or twin == file.key
            or (self.store.copies_are_free and not is_intact(self.store, twin, file.hash))
        ):
            return file
        return file.replace(key=twin)

    def _place(self, file: OutputFile, key: str) -> OutputFile:
        """Give a file its key in the new version. An older version's file stays where it is if a copy would cost."""
        if file.key is None:
            return file
        if "/" not in file.key:
            self.store.put_file(key, self.folder / file.key)
        elif self.store.copies_are_free:
            self.store.copy(file.key, key)
        else:
            return file
        self._written.append(key)
        return file.replace(key=key)

    def _commit(self) -> None:
        attempt, ledger = self.attempt, self.attempt.backend.ledger
        late: set[str] = set()

        def fence() -> set[str]:
            with ledger.read() as db:
                late.update(run.id for run in runs.overdue(db) if run.id in changes or run.id in self._failed)
                return attempt.still_running(db, changes) - late

        changes = {one.task.run_id: (one.pointer, one.result) for one in self._ready}
        zone = attempt.definition.timezone
        partitions = {r.task.name: partitions_of(attempt.backend, zone, r.result, r.pointer.value) for r in self._ready}
        committed = commit(self.store, changes, self._written, fence)
        with ledger.write(step=attempt.step_id) as db:
            allowed = attempt.still_running(db, committed)
            runs.time_out(db, late)
            ready = [one for one in self._ready if one.task.run_id in allowed]
            runs.move(db, RunState.SUCCEEDED, {one.task.run_id: _outcome(one) for one in ready})
            updates.consume(db, {one.task.name: one.task.updates for one in ready})
            record_results(db, [one.result for one in ready], partitions, self.store.bucket)
            for run_id, error in self._failed.items():
                runs.fail(db, [run_id], error)


def _spans(files: Sequence[OutputFile]) -> list[tuple[int, int]]:
    """Readers take these from the version's own manifest, and equal dates have other spans in another zone."""
    return [(file.first, file.last) for file in files if file.key]


def _outcome(ready: Ready) -> runs.RunChange:
    result, before = ready.result, ready.pointer.value
    is_new = before is None or before is result or before.version_ts != result.version_ts
    fault = ready.task.fault
    summary = Summary(
        version=result.version_ts if is_new else None,
        rows=result.row_count,
        trigger=result.trigger,
        notes=result.coverage.notes() if result.coverage else [],
        warnings=[*ready.warnings, *([f"its rows have changed, since {fault}"] if fault and is_new else [])],
    )
    return runs.RunChange(
        summary=to_builtins(summary),
        version_ts=result.version_ts,
        manifest_path=result.manifest_key,
        row_count=result.row_count,
    )
