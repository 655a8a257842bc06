"""The producer of reports that have `python`."""

from datetime import timedelta
from typing import TYPE_CHECKING

from tradex.config.base import Section, Texts, Timeout
from tradex.config.code import FunctionName
from tradex.config.definition import Definition
from tradex.errors import ConfigError, suggest
from tradex.expressions.metrics.parser import SeriesRef
from tradex.gold.holders import add_series
from tradex.gold.producer import Needs, Producer
from tradex.gold.published import Published
from tradex.store.records import fingerprint

if TYPE_CHECKING:
    from tradex.gold.inputs import Inputs, Providers
    from tradex.gold.rows import ResultRows


class PythonStep(Section):
    """A function, and what it is given: datasets, reports, metrics or single series."""

    python: FunctionName
    inputs: Texts = ()
    timeout: Timeout = timedelta(minutes=10)

    @property
    def function(self) -> str:
        return self.python


class PythonProducer(Producer):
    keys = PythonStep
    cuts_inputs = True
    runs_code = True

    def needs(self, published: Published, name: str) -> Needs:
        definition, needs = published.definition, Needs()
        for spelt in definition.reports[name].options.inputs:
            if definition.has_rows(spelt):
                needs.inputs.append(spelt)
                continue
            holder, _, code = spelt.partition(":")
            add_series(needs, published, SeriesRef(code, holder) if code else SeriesRef(spelt))
            if spelt in needs.missing and not needs.missing[spelt]:
                known = {*definition.datasets, *definition.reports, *definition.metrics, *published.holders} - {name}
                raise ConfigError(f'There is no dataset, report, metric or series "{spelt}".{suggest(spelt, known)}')
        return needs

    def rows(self, inputs: "Inputs", name: str, providers: "Providers") -> "ResultRows":
        from tradex.gold.python.rows import PythonRows

        return PythonRows(inputs, name, providers)

    def fingerprint(self, definition: Definition, name: str) -> str:
        report = definition.reports[name]
        keys = report.model_dump(mode="json", exclude={"description", "keep"}, exclude_defaults=True)
        keys.pop("timeout", None)
        return fingerprint(keys, definition.timezone, definition.function(report.options.python).files)

    def formula(self, definition: Definition, name: str) -> str:
        step = definition.reports[name].options
        return f"{step.python}({', '.join(step.inputs)})"


PRODUCER = PythonProducer()
