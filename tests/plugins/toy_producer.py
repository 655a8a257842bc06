"""A producer from outside the package: `tally: [sales, shops]` counts the rows of each input."""

import pyarrow as pa
from pydantic import BaseModel

from tradex.config.base import Texts
from tradex.config.producers import PRODUCERS
from tradex.gold.producer import Needs, Producer
from tradex.gold.rows import TableRows
from tradex.silver.views import View

SCHEMA = pa.schema({"input": pa.string(), "rows": pa.int64()})


class TallyRows(TableRows):
    def no_rows(self):
        return SCHEMA.empty_table()

    def pieces(self):
        for name, source in self.inputs.sources.items():
            tables = source.rows(last=self.inputs.cutoff(name)) if isinstance(source, View) else source.tables()
            yield pa.table([[name], [sum(map(len, tables))]], SCHEMA)


class Tally(Producer):
    class keys(BaseModel):
        tally: Texts

    def needs(self, published, name):
        return Needs(list(published.definition.reports[name].options.tally))

    def rows(self, inputs, name, providers):
        return TallyRows(inputs, name)


PRODUCERS.register("tally", Tally())
