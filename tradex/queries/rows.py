"""The rows of a dataset, series, report or metric."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tradex import instants
from tradex.backend import Backend
from tradex.clock import EARLIEST, LATEST, to_micros
from tradex.columnar.arrays import keep, no_rows, texts_of
from tradex.columnar.ranking import sort_rows
from tradex.columnar.times import event_times
from tradex.config.definition import Definition
from tradex.errors import ConfigError
from tradex.gold.graph import Graph
from tradex.gold.history import PREFIX, History
from tradex.gold.inputs import Computed, FreshResult, StoredResult
from tradex.gold.published import Published
from tradex.instants import Moment
from tradex.publish.datasets import Head, Projection
from tradex.publish.layout import DatasetLayout, ResultLayout
from tradex.publish.pointers import read_pointer
from tradex.publish.results import Result
from tradex.queries.behind import behind
from tradex.queries.first_known import first_run_time, not_yet_known, oldest_version_time
from tradex.queries.holds import Holds
from tradex.queries.names import Named, expand, find
from tradex.queries.wall_clock import on_wall_clock
from tradex.silver import bad_rows, quarantine
from tradex.silver.series import observations
from tradex.silver.series.observations import CODE, TIME
from tradex.silver.views import View, view_as_of
from tradex.writers.rows import Rows


def _in_span(view: View, table: pa.Table, span: tuple[int, int]) -> pa.Table:
    times = view.parts.times_of(table)
    return keep(table, (times >= span[0]) & (times <= span[1]))


class RowReader:
    """Reads one state of the store, whatever is published meanwhile."""

    def __init__(self, backend: Backend, definition: Definition, *, runs_code: bool = True) -> None:
        self.backend, self.store, self.definition = backend, backend.store, definition
        self.graph = Graph(Published(backend.store, definition), runs_code=runs_code)

    @contextmanager
    def open(
        self, names: Sequence[str], as_of: int | None = None, span: tuple[int, int] = (EARLIEST, LATEST)
    ) -> Iterator[Rows]:
        """The rows of one dataset, report or metric, or of several series."""
        found = [find(self.graph, name) for name in expand(self.graph, names)]
        notes = [] if as_of is None else list(not_yet_known(self.graph, found, as_of))
        notes += [
            f"{named.name} has left the project file, so these rows are no longer updated"
            for named in found
            if not self.definition.has_rows(named.name)
        ]
        if len(found) != 1 or found[0].code:
            yield replace(self._several(found, as_of, span, notes), notes=notes)
        elif isinstance(found[0].layout, DatasetLayout):
            with self.view(found[0], as_of) as view:
                yield replace(self._of_dataset(found[0].name, view, span), notes=notes)
        else:
            yield self._of_result(found[0], as_of, span, notes)

    def whole(self, names: Sequence[str], as_of: int | None = None) -> Rows:
        """`open`, read into memory."""
        with self.open(names, as_of) as rows:
            return Rows.of(rows.table(), is_series=rows.is_series)

    def between(
        self,
        names: Sequence[str],
        start: Moment | None,
        end: Moment | None,
        as_of: Moment | None,
        *,
        history: bool = False,
    ) -> AbstractContextManager[Rows]:
        """`open` or `history`, with times as users give them."""
        zone = self.definition.timezone
        opener = self.history if history else self.open
        return opener(names, instants.as_of_instant(as_of, zone), instants.span(start, end, zone))

    @contextmanager
    def history(self, names: Sequence[str], as_of: int | None, span: tuple[int, int]) -> Iterator[Rows]:
        """Every state that series, or the rows of one table, have had. The span is one of event time."""
        [named, *others] = found = [find(self.graph, name) for name in expand(self.graph, names)]
        if others or not isinstance(named.layout, DatasetLayout) or named.holds_series:
            from tradex.queries.series_history import series_history

            yield Rows.of(self.within(series_history(self.graph, found, as_of), TIME, span), is_series=True)
            return
        with self.view(named, as_of) as view:
            past = History(view, self.definition, named.name)
            pieces: Iterable[pa.Table] = past.tables()
            if span != (EARLIEST, LATEST):
                if not view.snapshot.event_time:
                    raise ConfigError(f"{named.name} has no event_time, so it cannot be cut to a range of dates.")
                pieces = (_in_span(view, piece, span) for piece in pieces)
            yield Rows(past.schema, pieces)

    @contextmanager
    def query(self, text: str, as_of: int | None = None) -> Iterator[Rows]:
        """SQL over the rows that `open` would give for each name."""
        from tradex.gold.sql import engine as sql

        with ExitStack() as stack:
            sources: dict[str, View | Computed] = {}
            found = {name: find(self.graph, name) for name in sql.table_names(text, self.definition)}
            notes = [] if as_of is None else list(not_yet_known(self.graph, list(found.values()), as_of))
            for name, named in found.items():
                if name in self.definition.datasets:
                    sources[name] = stack.enter_context(self.view(named, as_of))
                else:
                    sources[name] = computed = self._computed(named, as_of)
                    notes += [f"{name}: {note}" for note in self._notes(computed)]
            for name in self.definition.metrics.keys() & sql.history_names(text, self.definition, of_metrics=True):
                with self.history([name], as_of, (EARLIEST, LATEST)) as past:
                    sources[PREFIX + name] = FreshResult(past.table(), None, None)
            tables = sql.with_histories(text, sources, self.definition)
            schema, pieces = stack.enter_context(sql.answer(text, tables, self.definition.timezone, {}))
            yield Rows(schema, pieces, notes=notes)

    def view(self, named: Named, as_of: int | None) -> AbstractContextManager[View]:
        projection = named.require_data()
        assert isinstance(projection, Projection) and isinstance(named.layout, DatasetLayout)
        if as_of is None:
            return nullcontext(View.of(self.store, projection.snapshot, projection.watermark, projection.version_id))
        needs_replay = not named.holds_series and as_of < oldest_version_time(projection)
        if (
            needs_replay
            and named.name not in self.definition.datasets
            and first_run_time(self.store, named.layout) <= as_of
        ):
            raise ConfigError(
                f"{named.name} has left the project file, and its version of that time is gone. Put it back."
            )
        return view_as_of(self.store, self.definition, named.layout, projection, as_of, self.backend.clock())

    def _of_dataset(self, name: str, view: View, span: tuple[int, int]) -> Rows:
        if view.is_series:
            return Rows.of(observations.as_shown(view.series(None, *span)), is_series=True)
        if not view.snapshot.event_time and span != (EARLIEST, LATEST):
            raise ConfigError(f"{name} has no event_time, so it cannot be cut to a range of dates.")
        return Rows(view.empty.schema, view.rows(*span))

    def _computed(self, named: Named, as_of: int | None) -> Computed:
        if as_of is not None and named.name in self.graph.results:
            from tradex.queries.as_of import result_as_of

            return result_as_of(self.graph, named.name, as_of, self.backend.clock())
        result = named.require_data()
        assert isinstance(result, Result)
        # A result that has left the project file cannot be computed as of a time, so its version of that time is read.
        while as_of is not None and to_micros(result.created_at) > as_of:
            if result.previous is None:
                raise ConfigError(f"{named.name} left the project file, and had no version at that time.")
            result = Result.load(self.store, result.layout.manifest(result.previous))
        return StoredResult(self.store, result, result.cutoff)

    def _of_result(self, named: Named, as_of: int | None, span: tuple[int, int], notes: list[str]) -> Rows:
        computed = self._computed(named, as_of)
        pieces: Iterable[pa.Table] = computed.tables()
        timed = [f.name for f in computed.schema if pa.types.is_timestamp(f.type) or pa.types.is_date32(f.type)]
        time = next((column for column in self._time_columns(named.name, computed) if column in timed), None)
        if span != (EARLIEST, LATEST):
            if not timed:
                raise ConfigError(
                    f"{named.name} has no date or timestamp column, so it cannot be cut to a range of dates."
                )
            pieces = (self.within(piece, time or timed[0], span) for piece in pieces)
        is_metric = isinstance(named.layout, ResultLayout) and named.layout.kind == "metric"
        return Rows(computed.schema, pieces, is_metric, [*notes, *self._notes(computed)], time)

    def _notes(self, computed: Computed) -> list[str]:
        """What a result leaves out, and why."""
        if isinstance(computed, StoredResult):
            notes = Holds(self.graph.published, self.backend.clock()).notes(computed.result)
            notes += behind(self.graph, computed.result.name)
        else:
            notes = computed.coverage.notes() if computed.coverage else []
        return [on_wall_clock(note, self.graph.definition.timezone) for note in notes]

    def _time_columns(self, name: str, computed: Computed) -> Iterator[str]:
        """The columns that are known to give a result's time: that of its series, then its inputs' event time."""
        if (report := self.definition.reports.get(name)) and report.series:
            yield report.series.time
        coverage = computed.result.coverage if isinstance(computed, StoredResult) else computed.coverage
        if coverage and coverage.time:
            yield from coverage.time.columns

    def within(self, table: pa.Table, column: str, span: tuple[int, int]) -> pa.Table:
        table = table.filter(table[column].is_valid())
        times = event_times(table, [column], self.definition.timezone)
        return keep(table, (times >= span[0]) & (times <= span[1]))

    def _several(self, found: Sequence[Named], as_of: int | None, span: tuple[int, int], notes: list[str]) -> Rows:
        asked: dict[str, list[Named]] = defaultdict(list)
        for named in found:
            asked[named.name].append(named)
        tables = [no_rows(observations.stored_schema(self.definition.timezone))]
        for group in asked.values():
            wanted = {named.code for named in group if named.code} if all(named.code for named in group) else None
            tables.append(observations.plain(self._series(group[0], wanted, as_of, span, notes)).cast(tables[0].schema))
        table = pa.concat_tables(tables)
        ordered = table if len(asked) == 1 else sort_rows(table, [(CODE, False)])
        return Rows.of(observations.as_shown(ordered), is_series=True)

    def _series(
        self, named: Named, codes: Collection[str] | None, as_of: int | None, span: tuple[int, int], notes: list[str]
    ) -> pa.Table:
        current = named.require_data() if as_of is None else named.current
        if current and not codes and not current.series_codes:
            raise ConfigError(f"{named.name} holds no series. Ask for it alone.")
        if isinstance(named.layout, DatasetLayout):
            with self.view(named, as_of) as view:
                return view.series(codes, *span)
        computed = self._computed(named, as_of)
        notes += [f"{named.name}: {note}" for note in self._notes(computed)]
        table = observations.plain(computed.series())
        return self.within(table.filter(pc.is_in(table[CODE], texts_of(list(codes)))) if codes else table, TIME, span)

    def _head(self, name: str) -> tuple[DatasetLayout, Head | None]:
        layout = find(self.graph, name).layout
        if not isinstance(layout, DatasetLayout):
            raise ConfigError(f"{name} is not a dataset, so it has no held or quarantined rows.")
        return layout, read_pointer(self.store, layout.head, Head).value

    def held(self, name: str) -> Rows:
        """Rows that came too late for the reprocess window."""
        _, head = self._head(name)
        if head is None or head.snapshot is None:
            return Rows(pa.schema([]), [])
        view = View.of(self.store, head.snapshot, None)
        pieces = (view.read(part) for part in view.parts.between(roles=("held",)))
        return Rows(view.empty.schema, pieces)

    def quarantined(self, name: str) -> Rows:
        """The bad rows of files that have not been corrected or retracted since."""
        _, head = self._head(name)
        return Rows(quarantine.SCHEMA, bad_rows.read_listed(self.store, head.bad_rows if head else ()))
