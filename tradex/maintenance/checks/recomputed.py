"""Part equals whole: every dataset and result is made again from nothing, and compared with what is stored."""

import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from tradex.bronze.runs import history
from tradex.columnar import parquet
from tradex.config.definition import Definition
from tradex.errors import ConfigError, DataError, StoreError
from tradex.gold.cache import Cache
from tradex.gold.graph import Graph
from tradex.gold.inputs import Inputs
from tradex.gold.old_results import covered
from tradex.gold.producer import result_fingerprint
from tradex.gold.published import Published
from tradex.gold.rows import Destination
from tradex.gold.sql.comparison import Mismatch, compare
from tradex.maintenance.findings import Finding, note, problem
from tradex.publish.datasets import Head, Snapshot
from tradex.publish.pointers import read_pointer
from tradex.publish.results import Pin
from tradex.silver import series_states
from tradex.silver.kinds import build
from tradex.silver.parts import Parts
from tradex.silver.replay import Replay
from tradex.silver.spec import silver_fingerprint
from tradex.silver.tables.history import history_schema, read_history
from tradex.silver.views import View
from tradex.store.base import Store

_REPLAY = "a replay of its files"

_EDITED = "Its definition has changed since it was made, so it was not made again."


def recomputed_findings(store: Store, definition: Definition, damaged: Collection[str]) -> Iterator[Finding]:
    """`damaged` names those whose files cannot be trusted, which are left out with all that reads them."""
    graph = Graph(Published(store, definition))
    skipped = graph.downstream(damaged)
    for name in [name for name in (*definition.datasets, *graph.results) if name not in skipped]:
        check = _dataset if name in definition.datasets else _result
        with tempfile.TemporaryDirectory(prefix="tradex-") as folder:
            try:
                yield from check(graph, name, Path(folder))
            except (ConfigError, DataError, StoreError) as error:
                yield problem(name, f"It cannot be made again: {error}", f"Run `tradex backfill {name}`.")


def _dataset(graph: Graph, name: str, folder: Path) -> Iterator[Finding]:
    store, definition = graph.published.store, graph.definition
    head = read_pointer(store, graph.published.layout(name).head, Head).value
    if not (head and head.snapshot):
        return
    if head.definition != silver_fingerprint(definition, name):
        yield note(name, _EDITED)
        return
    stored = Parts(store, Snapshot.load(store, head.snapshot))
    if stored.snapshot.corrections:
        yield note(name, "The upgrade has the next run replay it, so it was not made again.")
        return
    fresh, _ = build(store, Replay(definition, name, history(store, name, head), from_nothing=True), folder, None)
    if difference := replay_difference(stored, fresh, folder, definition.timezone):
        held = " That also applies its held rows." if stored.snapshot.held_rows else ""
        yield problem(name, difference, f"Run `tradex backfill {name}`.{held}")


def replay_difference(stored: Parts, fresh: Parts, folder: Path, timezone: str) -> str | None:
    """How a dataset's stored rows, held rows or history differ from those of a replay, in a sentence."""
    if fresh.snapshot.rows and not fresh.schema.equals(stored.schema):
        return f"A replay of its files gives other columns or types: {', '.join(fresh.schema.names)}."
    ours, theirs = ([parts.current_path(part, folder) for part in parts.between()] for parts in (stored, fresh))
    if (ours or theirs) and (difference := compare(ours, theirs, stored.schema, timezone)):
        return _sentence(difference, _REPLAY)
    if not fresh.schema.equals(stored.schema):
        return None
    views = View(stored, None), View(fresh, None)
    schema = views[0].empty.schema
    if stored.snapshot.held_rows or fresh.snapshot.held_rows:
        held = (map(view.read, view.parts.between(roles=("held",))) for view in views)
        if difference := _compare_tables(held, schema, folder, timezone):
            return _sentence(difference, _REPLAY, "among the held rows, ")
    # A table with no log has no history but a replay's.
    if views[0].is_series or (stored.snapshot.log and fresh.snapshot.log):
        states = ([series_states.of_view(view)] if view.is_series else read_history(view.parts) for view in views)
        if difference := _compare_tables(states, history_schema(schema, timezone), folder, timezone):
            return _sentence(difference, _REPLAY, "in the history, ")
    return None


def _sentence(difference: Mismatch, other: str, place: str = "") -> str:
    told = place + difference.told("the store", other)
    return f"{told[0].upper()}{told[1:]}."


def _compare_tables(
    sides: Iterable[Iterable[pa.Table]], schema: pa.Schema, folder: Path, timezone: str
) -> Mismatch | None:
    paths = folder / "stored.parquet", folder / "replayed.parquet"
    for path, tables in zip(paths, sides, strict=True):
        parquet.write_stream(path, (table.cast(schema) for table in tables), schema)
    return compare(paths[:1], paths[1:], schema, timezone)


def _as_stored_now(graph: Graph, pin: Pin) -> Pin:
    """A rebuild may have put a dataset's rows in another snapshot, which makes none of its readers due."""
    now = graph.published.pin(pin.name) if pin.kind == "dataset" else None
    return pin.replace(manifest=now.manifest) if now and now.digest == pin.digest else pin


def _result(graph: Graph, name: str, folder: Path) -> Iterator[Finding]:
    store, definition = graph.published.store, graph.definition
    if (result := graph.published.result(name)) is None:
        return
    if result.definition != result_fingerprint(definition, name):
        yield note(name, _EDITED)
        return
    if missing := graph.needs(name).missing:
        yield note(name, f"It reads {', '.join(missing)}, which has no values now.", f"See `tradex why {name}`.")
        return
    pins = [covered(graph, _as_stored_now(graph, pin)) for pin in result.inputs]
    rows = graph.rows(name, Inputs.pinned(store, definition, pins, Cache(store, reads=False, writes=False)))
    stored, repair = [store.path(key) for key in result.outputs.files], f"Run `tradex backfill {name}`."

    def difference(*, is_whole: bool) -> str | None:
        destination = Destination(folder, result if rows.keeps_old_values else None, is_whole=is_whole)
        output = rows.write(destination)
        if not output.schema.equals(parquet.schema_from_text(result.arrow_schema)):
            return f"Computed again, it has other columns: {', '.join(output.schema.names)}."
        fresh = [destination.path(store, file.key) for file in output.files if file.key]
        found = compare(stored, fresh, output.schema, definition.timezone)
        return _sentence(found, "a run over all its inputs") if found else None

    if not (found := difference(is_whole=True)):
        return
    work = result.work
    if work and work.depends_on_order and not work.tested and not difference(is_whole=False):
        advice = "Both are right. For one answer, give each window and ORDER BY a column that breaks ties."
        yield note(name, f"The query leaves ties open, or rounds sums of floats. {found}", advice)
    elif work and work.tested:
        yield problem(name, found, "Give incremental a longer reach, or remove it.")
    else:
        yield problem(name, found, repair)
