"""An export's run: bring its target up to what is published now, and leave a receipt."""

from functools import partial

from msgspec import to_builtins

from tradex.errors import ExportError
from tradex.exports.contents import open_contents
from tradex.exports.due import Receipt, export_fingerprint, pins_of, receipt_of, why_due
from tradex.exports.targets.base import Turn
from tradex.exports.targets.registry import target_of
from tradex.failures import own_fault
from tradex.gold.graph import Graph
from tradex.gold.published import Published
from tradex.models import runs
from tradex.models.states import RunState
from tradex.publish.attempt import Attempt
from tradex.publish.summary import Summary


def run_export(attempt: Attempt, run_id: str, name: str, is_backfill: bool) -> None:
    backend = attempt.backend
    published, pointer = Published(backend.store, attempt.definition), receipt_of(backend.store, name)
    contents = [open_contents(backend.store, pin) for pin in pins_of(published, name)]
    turn = Turn(partial(attempt.fence, run_id), partial(attempt.report, name), is_backfill)
    notes: list[str] = []
    graph, failures = Graph(published), []
    with target_of(attempt.definition, name).opened() as target:
        for part in target.parts(contents):
            try:
                part.require_free(graph)
                notes += filter(None, [part.update(turn)])
            except Exception as raw:
                # One table that cannot be written spares the others.
                failures.append(str(own_fault(raw)))
    if failures:
        raise ExportError(" ".join(dict.fromkeys(failures)))
    trigger, rows = why_due(published, name), sum(one.row_count for one in contents)
    spelt = str.lower if target.ignores_case else str
    kept = set(map(spelt, attempt.definition.exported(name)))
    notes += [
        f"{held} is no longer exported, and its table or file keeps its last rows. Remove it by hand."
        for held in sorted(pointer.value.digests if pointer.value else ())
        if target.keeps_dropped and spelt(held) not in kept
    ]
    if notes or trigger:
        digests = {one.name: one.digest for one in contents}
        spec = export_fingerprint(published, name)
        pointer.commit(
            Receipt(definition=spec, digests=digests, rows=rows, exported_at=backend.clock()), (), turn.fence
        )
    otherwise = "a backfill" if is_backfill else "its target had changed" if notes else "its target was checked"
    summary = Summary(rows=rows, trigger=trigger or otherwise, notes=notes)
    with backend.ledger.write(names=[name]) as db:
        attempt.fence(run_id, db)
        runs.move(db, RunState.SUCCEEDED, {run_id: {"summary": to_builtins(summary)}})
