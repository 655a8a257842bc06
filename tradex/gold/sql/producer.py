"""The producer of reports that have `sql`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tradex.config.definition import Definition
from tradex.gold.producer import Needs, Producer
from tradex.gold.published import Published
from tradex.publish.attempt import Attempt

if TYPE_CHECKING:
    from tradex.gold.inputs import Inputs, Providers
    from tradex.gold.plans import Plan
    from tradex.gold.rows import ResultRows


class SqlProducer(Producer):
    cuts_inputs = True

    def needs(self, published: Published, name: str) -> Needs:
        definition, current = published.definition, published.result(name)
        # Starting DuckDB takes longer than a run with nothing new, and a query's last result says what it reads.
        if current and current.definition == self.fingerprint(definition, name):
            names = [pin.name for pin in current.inputs]
            if all(map(definition.has_rows, names)):
                return Needs(names, vintages_of={pin.name for pin in current.inputs if pin.has_history})
        from tradex.gold.sql.engine import history_names, table_names

        query = definition.reports[name].sql or ""
        return Needs(table_names(query, definition), vintages_of=set(history_names(query, definition)))

    def rows(self, inputs: "Inputs", name: str, providers: "Providers") -> "ResultRows":
        from tradex.gold.sql.rows import SqlRows

        return SqlRows(inputs, name)

    def plan(self, published: Published, client_id: str) -> "Plan":
        from tradex.gold.sql.stages import SqlPlan

        return SqlPlan(published, client_id)

    def prepare(self, attempt: Attempt, payload: Mapping[str, Any]) -> None:
        from tradex.gold.sql.stages import SliceWork

        SliceWork.from_document(payload).process(attempt)

    def formula(self, definition: Definition, name: str) -> str | None:
        return definition.reports[name].sql


PRODUCER = SqlProducer()
