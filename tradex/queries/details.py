"""What the definition and the store say of one name, beyond its state: its code, its checks and its groups."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from tradex.clock import from_micros, utc_now
from tradex.config.checks import Check
from tradex.config.definition import Definition
from tradex.config.results import Report
from tradex.gold.published import Published
from tradex.publish.attention import Notice
from tradex.publish.datasets import Head
from tradex.publish.pointers import read_pointer
from tradex.queries import attention
from tradex.silver import watermarks


class CheckEntry(Struct, frozen=True):
    text: str
    only_warns: bool


class Group(Struct, frozen=True):
    """One group of `complete.per`, such as a shop."""

    name: str
    newest_event: datetime
    heard_at: datetime
    # `late` holds the others back, and `silent` has been given up on, by `idle_timeout`.
    state: str


def head_of(published: Published, name: str) -> Head | None:
    is_dataset = name in published.definition.datasets
    return read_pointer(published.store, published.layout(name).head, Head).value if is_dataset else None


def all_notices(published: Published, name: str) -> list[Notice]:
    """The notices of a dataset or result, dismissed ones too, since what they say still holds."""
    if name in published.definition.datasets:
        head = head_of(published, name)
        return list(attention.of_head(published.definition, name, head, utc_now())) if head else []
    return list(result.notices) if (result := published.result(name)) else []


def groups_of(published: Published, name: str) -> list[Group]:
    """The slowest first."""
    if (head := head_of(published, name)) is None:
        return []
    dataset = published.definition.datasets[name]
    states = {group.values: "silent" for group in watermarks.silent_groups(dataset, head)}
    states |= {group.values: "late" for group in watermarks.awaited_groups(dataset, head, head.committed_at)}
    return [
        Group(group.name, from_micros(group.newest), group.heard_at, states.get(group.values, "level"))
        for group in sorted(head.groups, key=lambda group: (group.reach, group.name))
    ]


def checks_of(definition: Definition, name: str) -> list[CheckEntry]:
    spec = definition.datasets.get(name) or definition.result(name)
    key = [Check(unique=spec.key)] if isinstance(spec, Report) and spec.key else []
    return [CheckEntry(_worded(check), check.severity == "warn") for check in (*key, *spec.checks)]


def _worded(check: Check) -> str:
    if check.unique:
        return f"No two rows share {' and '.join(check.unique)}"
    if check.references:
        return "; ".join(f"Each {' and '.join(pairs)} is in {other}" for other, pairs in check.references.items())
    return f"Each row has {check.rule}" if check.rule else f"This query finds no row: {check.sql}"


def code_of(definition: Definition, name: str) -> str | None:
    """The source of a Python step's function. The rest of its file is left out, since it may hold settings."""
    report = definition.reports.get(name)
    if not (report and (spelt := getattr(report.options, "function", None))):
        return None
    path, _, function = spelt.rpartition(":")
    text = definition.texts.get(path, "")
    with suppress(SyntaxError, ValueError):
        for node in reversed(ast.parse(text).body):
            if isinstance(node, ast.FunctionDef) and node.name == function:
                return ast.get_source_segment(text, node)
    return None


def steps_of(definition: Definition, name: str) -> list[tuple[str, str]]:
    """A report that is made by `from` and its other keys, as what is done and with what."""
    report = definition.reports.get(name)
    return [(verb, text) for verb, text in _steps(definition, report) if text] if report and report.source else []


def _steps(definition: Definition, report: Report) -> Iterator[tuple[str, str | None]]:
    def formulas(pairs: dict[str, str]) -> str:
        return ", ".join(name if name == formula else f"{name} = {formula}" for name, formula in pairs.items())

    aggregator = definition.aggregators.get(report.source or "")
    yield "Take", aggregator.source if aggregator else report.source
    if aggregator:
        yield from (("Keep rows with", definition.filters[name]) for name in aggregator.filters)
        yield "Look up", ", ".join(aggregator.join)
        yield "For each", formulas(aggregator.by)
        yield "Work out", formulas(aggregator.measures)
    yield from (("Keep rows with", definition.filters[name]) for name in report.filters)
    yield "Add", formulas(report.derive)
    yield "Keep rows with", report.where
    if top := report.top:
        which = "the highest" if top.n == 1 else f"the {top.n:,} highest"
        yield "Keep", f"{which} by {top.by}" + (f", for each {' and '.join(top.per)}" if top.per else "")
    yield "Look up", ", ".join(report.join)
    yield "Show", ", ".join(report.select)
