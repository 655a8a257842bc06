"""The `aggregators`, `reports` and `metrics` sections."""

import keyword
import re
from datetime import timedelta
from operator import not_
from typing import Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    Field,
    ModelWrapValidatorHandler,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic.fields import FieldInfo

from tradex.config.base import Duration, Joins, KeyProblem, Pairs, Section, Text, Texts, Timeout, listed, refuse_repeats
from tradex.config.checks import Checked, Checks
from tradex.config.keeping import KeepVersions
from tradex.config.producers import PRODUCERS
from tradex.periods import Period

_DIRECTIONS = {"asc": False, "ascending": False, "desc": True, "descending": True}
_STEPS = ("from", "sql", "filters", "derive", "where", "top", "join", "select", "order_by")


def _group(column: str) -> dict[str, str]:
    """A listed column as {name: formula}, in backticks where a formula would not read it as a name."""
    if re.fullmatch(r"`[^`]+`", column):
        return {column[1:-1]: column}
    is_word = keyword.iskeyword(column) or column.lower() in ("true", "false", "null")
    is_call = re.fullmatch(r"[a-z_]+\(.+\)", column)
    return {column: column if is_call or (column.isidentifier() and not is_word) else f"`{column}`"}


class Aggregator(Section):
    """Groups and measures over a dataset."""

    description: str | None = None
    source: Text = Field(alias="from")
    filters: Texts = ()
    join: Joins = Field(default_factory=dict)
    by: Pairs = Field(default_factory=dict)
    measures: dict[Text, Text] = Field(default_factory=dict)

    @field_validator("by", mode="before")
    @classmethod
    def _from_columns(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return value
        return [_group(item) if isinstance(item, str) else item for item in listed(value)]

    @model_validator(mode="after")
    def _has_distinct_columns(self) -> Self:
        if not self.by and not self.measures:
            raise ValueError("An aggregator needs by or measures, such as measures: {rows: count()}.")
        for name in self.measures:
            if name in self.by:
                raise KeyProblem(f'"{name}" is both a group and a measure. Rename one.', "measures", name)
        refuse_repeats("filters", self.filters)
        return self


class Top(Section):
    """The `n` rows with the highest `by`, in each group of `per`."""

    n: int = Field(ge=1)
    by: Text
    per: Texts = ()


class SeriesOutput(Section):
    """The columns that make a report's rows into series. `code` is a template of columns."""

    time: Text
    code: Text
    value: Text


class ReportTime(Section):
    """The column by which a report's rows are cut, and the period that each value in it stands for."""

    main_key = "column"

    column: Text
    period: Period | None = None


class Incremental(Section):
    """A promise that a row of a query depends only on input rows within `reach` of its column `time`."""

    main_key = "time"

    time: Text
    reach: Duration = timedelta()


class Order(Section):
    """One column of `order_by`."""

    column: Text
    descending: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, value: Any) -> Any:
        if isinstance(value, dict) and len(value) == 1:
            [(column, direction)] = value.items()
            if str(direction).lower() in _DIRECTIONS:
                return {"column": column, "descending": _DIRECTIONS[direction.lower()]}
            if column != "column":
                raise ValueError(f'The direction of "{column}" is asc or desc.')
        if not isinstance(value, str):
            return value
        column, descending = value.removeprefix("-"), value.startswith("-")
        if match := re.fullmatch(rf"(.*\S)\s+({'|'.join(_DIRECTIONS)})", value, re.IGNORECASE):
            column, descending = match[1], _DIRECTIONS[match[2].lower()]
        is_quoted = len(column) > 2 and column[0] == column[-1] == "`"
        return {"column": column[1:-1] if is_quoted else column, "descending": descending}


class Report(Checked, Section):
    """A published table: steps over one input, or a query."""

    description: str | None = None
    source: Text | None = Field(default=None, alias="from")
    sql: Text | None = None
    filters: Texts = ()
    derive: dict[Text, Text] = Field(default_factory=dict)
    where: Text | None = None
    top: Top | None = None
    join: Joins = Field(default_factory=dict)
    select: Texts = ()
    order_by: tuple[Order, ...] = ()
    key: Texts = Field(default=(), exclude_if=not_)
    checks: Checks = ()
    series: SeriesOutput | None = None
    time: ReportTime | None = None
    incremental: Incremental | None = None
    alert_when: Text | None = None
    keep: KeepVersions | None = Field(default=None, exclude_if=not_)
    # A producer that brings keys of its own: its name, and their values.
    _own: tuple[str, BaseModel] | None = None

    @property
    def producer(self) -> str:
        return self._own[0] if self._own else "sql" if self.sql else "from"

    @property
    def options(self) -> Any:
        """The values of the producer's own keys, as an instance of its `keys`."""
        return self._own and self._own[1]

    @classmethod
    def keys_by_spelling(cls) -> dict[str, FieldInfo]:
        """With the keys that producers bring, so that editors and "Did you mean" know them."""
        own = (item for producer in PRODUCERS.values() if producer.keys for item in producer.keys.model_fields.items())
        return super().keys_by_spelling() | {key: FieldInfo(annotation=it.annotation, default=None) for key, it in own}

    @field_validator("order_by", mode="before")
    @classmethod
    def _from_one_order(cls, value: Any) -> Any:
        if isinstance(value, dict) and "descending" not in value:
            return [{column: direction} for column, direction in value.items()]
        return listed(value)

    @model_validator(mode="wrap")
    @classmethod
    def _with_own_keys(cls, value: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        for name in PRODUCERS if isinstance(value, dict) else ():
            if name in value and name not in _STEPS and (keys := PRODUCERS[name].keys):
                report = validate({key: item for key, item in value.items() if key not in keys.model_fields})
                own = keys.model_validate({key: value[key] for key in keys.model_fields if key in value})
                report._own = name, own  # noqa: SLF001
                return report
        return validate(value)

    @model_serializer(mode="wrap")
    def _dump_own_keys(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        own = self._own[1].model_dump(mode=info.mode, exclude_defaults=info.exclude_defaults) if self._own else {}
        return dump(self) | own

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if self.producer == "from" and self.source is None:
            raise ValueError("A report needs from (a dataset, an aggregator or a report) or sql, or a python function.")
        for key in _STEPS if self.producer != "from" else ():
            if key != self.producer and getattr(self, "source" if key == "from" else key):
                advice = "Say it in the query." if self.producer == "sql" else "Remove it."
                raise KeyProblem(f"A report with {self.producer} takes no {key}. {advice}", key)
        if self.incremental and self.source:
            raise KeyProblem("Only a query takes incremental: other reports need no promise. Remove it.", "incremental")
        refuse_repeats("filters", self.filters)
        refuse_repeats("select", self.select)
        refuse_repeats("key", self.key)
        return self


class Metric(Checked, Section):
    """A series computed from other series."""

    description: str | None = None
    expression: str | dict[str, Any]
    unit: str | None = None
    frequency: str | None = None
    wait_for: Literal["any", "all"] = "any"
    timeout: Timeout = timedelta(minutes=10)
    checks: Checks = ()
    reprocess_window: Duration | None = None
    alert_when: Text | None = None
    keep: KeepVersions | None = Field(default=None, exclude_if=not_)
    producer: ClassVar[str] = "expression"

    @model_validator(mode="before")
    @classmethod
    def _from_formula(cls, value: Any) -> Any:
        return {"expression": value} if isinstance(value, str) else value

    @field_validator("expression", mode="before")
    @classmethod
    def _is_formula_or_tree(cls, value: Any) -> Any:
        if not isinstance(value, str | dict):
            raise ValueError("An expression is a formula, such as A - B, or a tree, such as {seriesCode: A}.")
        return value
