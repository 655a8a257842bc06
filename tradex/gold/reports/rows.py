"""A built-in report's rows: filters, derive, where, top, join, order_by and select, over pieces of its input."""

from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa

from tradex.columnar.arrays import no_rows, plain, to_arrow
from tradex.columnar.ranking import sort_rows, top
from tradex.errors import TradexError
from tradex.expressions.rows.parser import parse_row
from tradex.expressions.rows.values import evaluate, mask
from tradex.gold.fingerprints import report_fingerprint
from tradex.gold.inputs import Computed, Inputs
from tradex.gold.problems import require_columns
from tradex.gold.producer import result_fingerprint
from tradex.gold.reports.aggregation import Aggregation
from tradex.gold.reports.files import write_in_stretches, write_partitions
from tradex.gold.reports.filters import Chain, passes
from tradex.gold.reports.joins import doubtful_keys, hidden_columns, join_all, with_join_columns
from tradex.gold.reports.leaders import Leaders, Watcher, leaders_key
from tradex.gold.reports.past_top import PastTop
from tradex.gold.reports.times import report_time
from tradex.gold.rows import Destination, Output, TableRows
from tradex.parallel import cpu_stream
from tradex.publish.coverage import TimeColumn
from tradex.publish.datasets import Part
from tradex.publish.results import OutputFile, Result, Work
from tradex.store.records import fingerprint

_SHARED_GROUPS_BYTES = 256 << 20


class SharedGroups:
    """An aggregator's groups, merged once for all the reports of a step if they fit in memory."""

    def __init__(self) -> None:
        self._kept: list[pa.Table] = []

    def of(self, aggregation: Aggregation) -> Iterator[pa.Table]:
        if self._kept:
            yield from self._kept
            return
        seen: list[pa.Table] = []
        size = 0
        for table in aggregation.tables():
            size += table.get_total_buffer_size()
            seen = [*seen, table] if size <= _SHARED_GROUPS_BYTES else []
            yield table
        self._kept = seen


class ReportRows(TableRows):
    def __init__(self, inputs: Inputs, name: str, shared: SharedGroups | None = None) -> None:
        super().__init__(inputs, name)
        spec, self._shared = self.spec, shared
        source = spec.source or ""
        self.aggregation = Aggregation(inputs, source) if source in self.definition.aggregators else None
        self.chain = Chain(inputs, source, spec.filters) if source in self.definition.datasets else None
        ordered_by = [order.column for order in spec.order_by]
        self._shown = [*spec.select, *ordered_by] if spec.select else None
        self._after_top = with_join_columns(spec.join, self._shown) if self._shown else None

    @property
    def is_row_by_row(self) -> bool:
        """Whether each chunk of a dataset gives its own rows of the report, whatever the others hold."""
        return self.chain is not None and not self.spec.top and not self.spec.order_by

    @cached_property
    def identity(self) -> str:
        """Stands for all that decides a chunk's rows, but the chunk."""
        lookups = [self.inputs.view(name).snapshot.digest for name in self.spec.join]
        event_time = self.chain.view.snapshot.event_time if self.chain else None
        types = self.chain.types_read(self._wanted) if self.chain else None
        return fingerprint(report_fingerprint(self.definition, self.name), lookups, event_time, types)

    @cached_property
    def _wanted(self) -> set[str] | None:
        """The columns of its dataset that it reads. None is all, as a `top` needs to break its ties."""
        formulas = [parse_row(text) for text in (*self.spec.derive.values(), self.spec.where) if text]
        if self.spec.top or self._after_top is None:
            return None
        return self._after_top.union(*(formula.columns for formula in formulas))

    def no_rows(self) -> pa.Table:
        """Found by running every step on no rows, which also finds what is wrong with the definition."""
        return self._finish(self._before_join, None)

    @cached_property
    def _before_join(self) -> pa.Table:
        origin = self.aggregation or self.chain
        return self._narrow(origin.no_rows() if origin else no_rows(self._upstream.schema))

    def write(self, destination: Destination) -> Output:
        output = super().write(destination)
        if self.aggregation:
            output.warnings += doubtful_keys(self.inputs, self.aggregation.chain.no_rows(), self.aggregation.spec.join)
        output.warnings += doubtful_keys(self.inputs, self._before_join, self.spec.join)
        output.warnings += self._newly_hidden(destination.current)
        return output

    def hidden(self) -> dict[tuple[str, str], bool]:
        found = hidden_columns(self.inputs, self._before_join, self.spec.join, self._shown)
        if groups := self.aggregation:
            found |= hidden_columns(self.inputs, groups.chain.no_rows(), groups.spec.join, groups.used)
        return found

    def _newly_hidden(self, last: Result | None) -> Iterator[str]:
        """A warning for each name that meant a lookup's column in the last version, and means another now."""
        hidden = [place for place, is_hidden in self.hidden().items() if is_hidden]
        if not (hidden and last and last.definition == result_fingerprint(self.definition, self.name)):
            return
        try:
            inputs = Inputs.pinned(self.inputs.cache.store, self.definition, last.inputs, self.inputs.cache)
            before = ReportRows(inputs, self.name).hidden()
        except TradexError:
            return  # Those inputs are no longer kept, or cannot be read.
        for lookup, column in hidden:
            if before.get((lookup, column)) is False:
                yield (
                    f'in the join to {lookup}, "{column}" was its column, and is now a new one of that name in the '
                    f"rows that are joined to it. To go on reading the lookup's, write {lookup}.{column}."
                )

    def time_column(self) -> TimeColumn | None:
        aggregator = self.definition.aggregators.get(self.spec.source or "")
        source = self.inputs.time_column(aggregator.source if aggregator else self.spec.source or "")
        return source and report_time(self.spec, aggregator.by if aggregator else None, source)

    def leaves_rows_out(self) -> bool:
        chain = self.aggregation.chain if self.aggregation else self.chain
        return chain is None or chain.passes_later_rows()

    def _work(self, destination: Destination) -> Work:
        if not (self.aggregation or self.is_row_by_row or (self.chain and self.spec.top)):
            return Work(reason="it sorts all its rows" if self.chain else "it reads another report")
        identity = self.aggregation.identity if self.aggregation else self.identity
        cause, plan = destination.why_whole(identity), "what each chunk gives is kept"
        reason = f"{plan}; all was computed, since {cause}" if cause else f"{plan}; new and changed chunks were read"
        return Work(recomputed="whole" if cause else "part", reason=reason, identity=identity)

    def files(self, destination: Destination) -> list[OutputFile]:
        self.work = self._work(destination)
        if self.chain and self.is_row_by_row:
            return write_partitions(self.chain, self.identity, self._of_chunk, self.schema, destination)
        pieces = map(self.checked, self.pieces(destination.watched))
        return write_in_stretches(destination.watched(pieces), self.schema, destination)

    def visit_cache(self) -> None:
        reader = self.aggregation or self
        # Asks for the kept top of the earlier partitions.
        self.outstanding()
        if self.aggregation and (total := self.aggregation.outstanding()[0]):
            self.inputs.cache.has(leaders_key(self.identity, total))
        for chunk in reader.chain.view.chunks() if reader.chain else ():
            reader.is_kept(chunk)
            chain = reader.chain
            while chain and chain.parent:
                chain.is_kept(chunk)
                chain = chain.parent

    @property
    def _upstream(self) -> Computed:
        source = self.inputs.sources[self.spec.source or ""]
        assert isinstance(source, Computed)
        return source

    def pieces(self, watched: Watcher = iter) -> Iterator[pa.Table]:
        """The groups or the other report's rows that it reads pass through `watched`."""
        if self._past_top:
            pieces = self._past_top.tables(self._narrowed_chunk, self._top)
        elif self.chain:
            pieces = cpu_stream(self._narrowed_chunk, self.outstanding())
        elif (leaders := self._leaders(watched)) is not None:
            pieces = iter([leaders])
        elif self.aggregation and self._shared:
            pieces = map(self._narrow, watched(self._shared.of(self.aggregation)))
        else:
            pieces = map(self._narrow, watched((self.aggregation or self._upstream).tables()))
        if self.spec.top or self.spec.order_by:
            gathered = list(pieces)
            pieces = iter([self._top(pa.concat_tables(gathered))] if len(gathered) > 1 else gathered)
        yield from (self._finish(piece, self._after_top) for piece in pieces)

    @cached_property
    def _past_top(self) -> PastTop | None:
        # As of a date, a partition's digest does not stand for its rows.
        if self.spec.top and self.chain and self.chain.view.as_of is None:
            return PastTop(self.chain, self.identity)
        return None

    def outstanding(self) -> list[Part]:
        """The chunks of its dataset that `pieces` visits."""
        if self._past_top:
            return self._past_top.outstanding()
        return self.chain.view.chunks(last=self.chain.cutoff) if self.chain else []

    def _leaders(self, watched: Watcher) -> pa.Table | None:
        if not (self.spec.top and self.aggregation) or self.spec.derive.keys() & self.aggregation.keys:
            return None
        return Leaders(self.aggregation, self.identity, self.spec.top, self._narrow, self._top).find(watched)

    def _of_chunk(self, chunk: Part) -> pa.Table:
        return self.checked(self._finish(self._narrowed_chunk(chunk), self._after_top))

    def _top_key(self, chunk: Part) -> str:
        assert self.chain
        return f"reports/{self.identity}/{self.chain.tag(chunk)}"

    def is_kept(self, chunk: Part) -> bool:
        return self.spec.top is not None and self.inputs.cache.has(self._top_key(chunk))

    def _narrowed_chunk(self, chunk: Part) -> pa.Table:
        assert self.chain
        spec, cache = self.spec, self.inputs.cache
        if not spec.top:
            return self._narrow(self.chain.rows(chunk, self._wanted))
        if (table := cache.get_table(self._top_key(chunk))) is None:
            table = self._narrow(self.chain.rows(chunk, None))
            cache.put_table(self._top_key(chunk), table)
        return table

    def _narrow(self, table: pa.Table) -> pa.Table:
        spec, zone = self.spec, self.definition.timezone
        for name in () if self.chain else spec.filters:
            table = table.filter(to_arrow(passes(self.definition, name, table)))
        for column, text in spec.derive.items():
            with self.located("derive", column):
                values = plain(evaluate(parse_row(text), table, zone))
            place = table.schema.get_field_index(column)
            table = table.append_column(column, values) if place < 0 else table.set_column(place, column, values)
        if spec.where:
            with self.located("where"):
                table = table.filter(mask(parse_row(spec.where), table, zone))
        return self._top(table)

    def _top(self, table: pa.Table) -> pa.Table:
        if not (spec := self.spec.top):
            return table
        with self.located("top"):
            require_columns(table, [spec.by, *spec.per])
        grouped_by = self.aggregation.keys if self.aggregation else table.column_names
        return top(table, spec.n, spec.by, spec.per, [c for c in grouped_by if c not in (spec.by, *spec.per)])

    def _finish(self, table: pa.Table, wanted: set[str] | None) -> pa.Table:
        spec = self.spec
        table = join_all(self.inputs, table, spec.join, wanted, "reports", self.name)
        if spec.order_by:
            with self.located("order_by"):
                require_columns(table, [order.column for order in spec.order_by])
            table = sort_rows(table, [(order.column, order.descending) for order in spec.order_by])
        with self.located("select"):
            require_columns(table, spec.select)
        return table.select(spec.select) if spec.select else table
