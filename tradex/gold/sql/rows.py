"""The rows of a report that is a query: in slices where a recipe is proved or promised, and otherwise whole."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import pyarrow as pa

from tradex.columnar.arrays import no_rows
from tradex.errors import ConfigError, DataError
from tradex.gold import history
from tradex.gold.cuts import Cut, cuts_of
from tradex.gold.inputs import Inputs
from tradex.gold.producer import result_fingerprint
from tradex.gold.rows import Destination, Output, TableRows
from tradex.gold.sql import clocks, engine, later_rows, lineage, promises, syntax
from tradex.gold.sql.comparison import compare
from tradex.gold.sql.pieces import Pieces
from tradex.gold.sql.recipes import Recipe, choose
from tradex.gold.sql.slices import Slice, events_of, is_stored, slices_of
from tradex.gold.sql.tables import table_files
from tradex.plurals import counted
from tradex.publish.coverage import Coverage, TimeColumn
from tradex.publish.results import OutputFile, Result, Work
from tradex.silver.views import View

_PLANS = {
    "chunks": "it works row by row, so each chunk is computed on its own",
    "periods": "it stays within periods of the event time, so each is computed on its own",
    "totals": "its totals are kept for each chunk, and merged",
    "promise": "`incremental` promises that each period needs only the rows within reach",
}
# Up to here any run may make a further query over all the rows, even one that pairs each row with every other.
_FEW_ROWS = 10_000


class SqlRows(TableRows):
    def __init__(self, inputs: Inputs, name: str) -> None:
        super().__init__(inputs, name)
        text = self.spec.sql or ""
        uncut = engine.with_histories(text, inputs.sources, self.definition)
        self.query = engine.Query.over(text, uncut, self.definition.timezone)
        self.cuts = cuts_of(inputs, self.cutoff)
        ends = {name: end for name, cut in self.cuts.items() if (end := self._history_cut(name, cut))}
        self.sources = engine.with_histories(text, inputs.sources, self.definition, ends)
        self.cuts |= {history.PREFIX + name: cut for name, cut in ends.items()}

    def _history_cut(self, name: str, cut: Cut) -> Cut | None:
        """Where no row waits, states that have ended may still lie past the watermark, as a mistyped year does.

        They count up to the cutoff, and past it only if no other input, and no series of the result, ends there.
        """
        inputs, cutoff = self.inputs, self.cutoff
        view = inputs.sources[name]
        if not isinstance(view, View) or view.watermark not in (cut.last, cutoff):
            return cut
        if view.last is not None and view.last > cut.last:
            return cut
        if cutoff is None or (inputs.is_alone(name) and not self.spec.series):
            return None
        return cut.replace(last=cutoff) if view.watermark == cut.last else cut

    @cached_property
    def coverage(self) -> Coverage:
        """A history may reach further than its dataset's rows, which the report's readers must know to cut it."""
        found = super().coverage
        for name, source in self.sources.items() if found.lowest is not None else ():
            if isinstance(source, history.History) and (newest := source.past_the_rows(self.cuts.get(name))):
                found = found.replace(newest=max(newest, found.newest or newest))
        return found

    def no_rows(self) -> pa.Table:
        with self.located("sql"):
            syntax.require_steady(syntax.parse(self.query.text))
            table = no_rows(engine.columns_of(self.query))
        if self.spec.incremental:
            with self.located("incremental"):
                promises.require_time(table.schema, self.spec.incremental.time)
        return table

    def pieces(self) -> Iterator[pa.Table]:
        query, sources = self.query, self.sources
        with self.located("sql"), engine.answer(query.text, sources, query.timezone, self.cuts) as (_, tables):
            yield from tables

    def time_column(self) -> TimeColumn | None:
        return lineage.time_column(self.query, self._input_times())

    def looks_past(self, cutoff: int) -> bool | None:
        """A plan cannot tell a window by order from one by customer, so where the rows are few, they decide."""
        query, times, time = self.query, self._input_times(), self.coverage.time
        seems_to = lineage.looks_ahead(query, times)
        # The cuts of a history also decide its states.
        can_try = self._has_few_rows and len(self.sources) == len(self.inputs.sources)
        if time and can_try and (seems_to or lineage.may_look_ahead(query, times, time)):
            cut, files = Cut(cutoff, time, query.timezone), []
            with table_files() as maker, suppress(DataError):
                for cuts in (self.cuts, cuts_of(self.inputs, cutoff)):
                    with engine.answer(query.text, self.sources, query.timezone, cuts) as (schema, tables):
                        files.append(maker.written(map(cut.apply, tables), schema))
                return compare(files[:1], files[1:], self.schema, query.timezone) is not None
        return None if seems_to else False

    def _input_times(self) -> dict[str, TimeColumn | None]:
        return {name: self.inputs.time_column(name) for name in self.inputs.sources}

    def leaves_rows_out(self) -> bool:
        for name, source in self.inputs.sources.items():
            own, cut = self.inputs.coverage(name), self.cuts.get(name)
            is_ahead = cut is not None and own.newest is not None and own.newest > cut.last
            if own.is_held or (is_ahead and not isinstance(source, View)):
                return True
            if is_ahead and later_rows.could_count(self.query, name, self.inputs.view(name), self.cuts[name].last):
                return True
        return len(self.sources) > len(self.inputs.sources)

    @cached_property
    def recipe(self) -> Recipe:
        for name in self.sources:
            if name not in self.inputs.sources or not is_stored(self.inputs, name):
                return Recipe("whole", self.query.text, f"it reads {name.replace('/', '.')}, which changes as a whole")
        events = events_of(self.inputs)
        recipe = choose(self.query, events, self.spec.incremental)
        if recipe.is_by_period or recipe.is_promised:
            # A report that does not say which times its files hold cannot be read by period.
            timed = tuple((name, times) for name, times in events if times or name in self.definition.datasets)
            return choose(self.query, timed, self.spec.incremental)
        return recipe

    @cached_property
    def slices(self) -> list[Slice]:
        return [] if self.recipe.kind == "whole" else slices_of(self.recipe, self.inputs, self.cuts)

    @cached_property
    def parts(self) -> Pieces:
        return Pieces(self.inputs, self.cuts, self.query, self.recipe, result_fingerprint(self.definition, self.name))

    def stale(self, current: Result | None) -> list[Slice]:
        """The slices for which the current version has no file."""
        kept = self._kept(current)
        return [piece for piece in self.slices if piece.name not in kept]

    def _kept(self, current: Result | None) -> dict[str, OutputFile]:
        sources = {piece.name: self.parts.source(piece) for piece in self.slices}
        files = current.files if current and self.inputs.cache.reads else ()
        return {file.partition: file for file in files if sources.get(file.partition) == file.source}

    def visit_cache(self) -> None:
        self.validate()
        for piece in self.slices if self.recipe.merge else ():
            self.parts.visit(piece)

    def write(self, destination: Destination) -> Output:
        output = super().write(destination)
        output.warnings += clocks.disagreements(self.query, self.coverage.newest)
        return output

    def files(self, destination: Destination) -> list[OutputFile]:
        if destination.is_whole:
            return super().files(destination)
        reason, files = self.recipe.doubt or "its inputs have no rows yet", None
        if self.slices:
            try:
                files = self._in_parts(destination)
            except _SliceFailed as failure:
                reason = f"it could not be computed in parts: {failure}"
        self.work = self._work(destination) if files else Work(recomputed="whole", reason=reason)
        if self.recipe.is_promised:
            return self._tested(files, destination)
        return files or super().files(destination)

    def _in_parts(self, destination: Destination) -> list[OutputFile]:
        found, stale = self._kept(destination.current), self.stale(destination.current)
        try:
            fresh = self.parts.obtain(stale, destination)
            if self.recipe.merge:
                fresh = [destination.write(destination.watched(self.parts.merged(fresh, destination)), self.schema)]
        except (ConfigError, DataError) as error:
            raise _SliceFailed(str(error)) from None
        for file in fresh if self.spec.rules else ():
            for table in destination.read(self.inputs.cache.store, file):
                self.checked(table)
        if self.recipe.merge:
            return fresh
        found |= {file.partition: file for file in fresh}
        files = [found[piece.name] for piece in self.slices]
        if not any(file.key for file in files):
            files.append(destination.write([], self.schema).replace(partition="(no rows)"))
        return files

    def _work(self, destination: Destination) -> Work:
        recipe, tags = self.recipe, tuple(piece.tag for piece in self.slices)
        if cause := destination.why_whole(self.parts.identity):
            done = f"all was computed, since {cause}"
        else:
            of = counted(len(tags), "period" if recipe.is_by_period else "chunk")
            done = f"{self._redone(destination):,} of {of} redone"
        return Work(
            recomputed="whole" if cause else "part",
            reason=f"{_PLANS[recipe.kind]}; {done}",
            identity=self.parts.identity,
            slices=tags if recipe.merge else (),
            time_columns=recipe.time_columns,
            depends_on_order=recipe.depends_on_order,
        )

    def _redone(self, destination: Destination) -> int:
        """How many slices differ from those of the current version."""
        before = destination.current and destination.current.work
        if not before or destination.why_whole(self.parts.identity):
            return len(self.slices)
        if self.recipe.merge:
            return len({piece.tag for piece in self.slices} - set(before.slices))
        return len(self.stale(destination.current))

    def _tested(self, in_parts: Sequence[OutputFile] | None, destination: Destination) -> list[OutputFile]:
        """The files, once the promise has been tested if that is due: at first, and when the input has doubled.

        Also when every period is redone, as after an edit under the report: the last test was then of other rows.
        """
        current, size = destination.current, (promises.rows_in(self.inputs, self.recipe.events), len(self.slices))
        is_known = current and current.definition == self.parts.definition and not destination.redo
        before = current.work if current and is_known else None
        tested = before.tested if before else None
        stays_whole = before and not before.identity and self._has_few_rows
        if in_parts and self._redone(destination) == len(self.slices) > 1 and not stays_whole:
            tested = None
        if tested and all(now < 2 * then or now == then for now, then in zip(size, tested, strict=True)):
            files = self._or_whole(in_parts, destination) if in_parts else super().files(destination)
            # An input that has shrunk doubles from there.
            self.work = self.work.replace(tested=(min(size[0], tested[0]), min(size[1], tested[1])))
            return files
        [whole] = super().files(destination)
        if breach := promises.find_breach(self.parts, self.schema, whole, in_parts or [whole], destination):
            ties = " If only ties differ, add a column that breaks them." if self.recipe.depends_on_order else ""
            raise DataError(
                f"{self.definition.where('reports', self.name, 'incremental')}: the promise does not hold: {breach}. "
                f"Nothing was published. Give a longer reach, or remove incremental.{ties}"
            )
        self.work = self.work.replace(tested=size)
        return list(in_parts or [whole])

    def _or_whole(self, in_parts: Sequence[OutputFile], destination: Destination) -> list[OutputFile]:
        """Where the rows are few, a whole run replaces parts that differ. It is right also if only a tie is why."""
        if not self._has_few_rows:
            return list(in_parts)
        whole, store = super().files(destination), self.inputs.cache.store
        first, second = ([destination.path(store, it.key) for it in side if it.key] for side in (whole, in_parts))
        if not compare(first, second, self.schema, self.query.timezone):
            return list(in_parts)
        self.work = Work(reason="its periods, computed as `incremental` promises, differ from a run over all rows")
        return whole

    @property
    def _has_few_rows(self) -> bool:
        return promises.rows_in(self.inputs, self.inputs.sources) <= _FEW_ROWS


class _SliceFailed(Exception):
    """A query may fail on a part of its rows and not on all, so only a whole run's error is the user's."""
