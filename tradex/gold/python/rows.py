"""The rows of a report that a function computes. Its inputs and its answer pass through files."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from tradex.clock import LATEST
from tradex.columnar import ipc
from tradex.columnar.arrays import no_rows
from tradex.gold.cuts import cut_results, cuts_of
from tradex.gold.inputs import Inputs, Providers
from tradex.gold.rows import Destination, Output, TableRows
from tradex.silver.series import observations
from tradex.silver.views import View
from tradex.usercode import process


class PythonRows(TableRows):
    def __init__(self, inputs: Inputs, name: str, providers: Providers) -> None:
        super().__init__(inputs, name)
        self.providers = providers
        self._tick: Callable[[], None] = lambda: None

    def validate(self) -> None:
        """Nothing: only running the function would tell its columns, and a planner runs no code."""

    def write(self, destination: Destination) -> Output:
        self._tick = destination.tick
        return super().write(destination)

    def no_rows(self) -> pa.Table:
        return no_rows(self._answer.schema)

    def pieces(self) -> Iterator[pa.Table]:
        yield self._answer

    @cached_property
    def _answer(self) -> pa.Table:
        step = self.spec.options
        with tempfile.TemporaryDirectory(prefix="tradex-") as scratch:
            paths = [f"{scratch}/{place}.arrow" for place in range(len(step.inputs))]
            for spelt, path in zip(step.inputs, paths, strict=True):
                schema, tables = self._input(spelt)
                with pa.OSFile(path, "wb") as file, pa.ipc.new_stream(file, schema) as writer:
                    for table in tables:
                        self._tick()
                        writer.write_table(table.cast(schema))
            answer, timezone = Path(scratch, "answer.arrow"), self.definition.timezone
            arguments = {"inputs": paths, "answer": str(answer), "timezone": timezone}
            function = self.definition.function(step.python)
            process.call(function, "tradex.gold.python.adapter:compute", arguments, timezone, step.timeout, self._tick)
            return ipc.read(answer.read_bytes())

    def _input(self, spelt: str) -> tuple[pa.Schema, Iterable[pa.Table]]:
        """The rows that `show` gives for a name, up to the cutoff."""
        name, code = self.providers.get(spelt, (spelt, None))
        cuts = cuts_of(self.inputs, self.cutoff)
        source, last = cut_results(self.inputs, cuts)[name], cuts[name].last if name in cuts else LATEST
        if isinstance(source, View) and not source.is_series:
            return source.empty.schema, source.rows(last=last)
        if isinstance(source, View):
            series = source.series([code] if code else None, last=last)
        elif code:
            series = observations.only(source.series(), [code])
        else:
            return source.schema, source.tables()
        shown = observations.as_shown(series)
        return shown.schema, [shown]
