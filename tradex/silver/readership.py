"""Whether any result, or `delete_when`, reads a column of a dataset."""

import re

from tradex.config.definition import Definition
from tradex.expressions.rows.parser import parse_row
from tradex.publish.attention import Notice
from tradex.silver.spec import used_columns

OBJECT = "object"
_NOT_CODE = re.compile(r"'[^']*'|--[^\n]*|/\*.*?\*/", re.DOTALL)
_INNERMOST_BRACKETS = re.compile(r"\([^()]*\)")
_ALL_COLUMNS = re.compile(r"(\bselect|\bdistinct|[,.])\s*\*|\bcolumns\b", re.IGNORECASE)


def matters(definition: Definition, name: str, notice: Notice) -> bool:
    """Whether a notice is on no column, or on one that is read."""
    if notice.column is None:
        return True
    return (_is_read_alone if notice.kind == OBJECT else is_read)(definition, name, notice.column)


def _is_read_alone(definition: Definition, name: str, column: str) -> bool:
    """Whether a formula or a query names the column itself, and not a field of it or a result column of that name."""
    dataset = definition.datasets[name]
    formulas = filter(None, (dataset.delete_when, *dataset.derive.values(), *(one.rule for one in dataset.checks)))
    if column in used_columns(definition, name)[0] or any(column in parse_row(text).columns for text in formulas):
        return True
    word, queries = re.escape(column), (_NOT_CODE.sub(" ", report.sql or "") for report in definition.reports.values())
    # Other columns, such as "job.error", and a name that the query gives and sorts by.
    others = re.compile(rf'"(?!{word}")[^"]*"|\b(as|by)\s+"?{word}"?(?![\w.])|("{word}")', re.IGNORECASE)
    return any(
        _names(code, name) and re.search(rf"(?<!\w){word}(?![\w.(])", others.sub(r" \2 ", code), re.IGNORECASE)
        for code in queries
    )


def is_read(definition: Definition, name: str, column: str) -> bool:
    """A query is judged by its words, since `status` asks this and should not wait for DuckDB to start."""
    deletes = definition.datasets[name].delete_when if name in definition.datasets else None
    if column in used_columns(definition, name)[0] or (deletes and column in parse_row(deletes).columns):
        return True
    for report in definition.reports.values():
        if report.source == name and not report.select:
            return True
        # A function is handed every column.
        if name in getattr(report.options, "inputs", ()):
            return True
        code = _NOT_CODE.sub(" ", report.sql or "")
        if _names(code, name) and (_names(code, column) or _gives_all_columns(code)):
            return True
    return False


def is_named(definition: Definition, name: str, column: str) -> bool:
    """Whether a column that `is_read` may be more than handed on, as by `SELECT *`. Any mention counts."""
    if column in used_columns(definition, name)[0]:
        return True
    if any(getattr(report.options, "inputs", ()) for report in definition.reports.values()):
        return True
    words = definition.model_dump_json(include={"reports", "filters", "aggregators", "datasets"}, exclude_defaults=True)
    # Such a query picks columns without naming them.
    if re.search(r"\bcolumns\s*\(|\bunpivot\b", words, re.IGNORECASE):
        return True
    return not column.isidentifier() or _names(re.sub(r"\\[nrt]", " ", words), column)


def _names(code: str, word: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(word)}(?!\w)", code, re.IGNORECASE) is not None


def _gives_all_columns(code: str) -> bool:
    """A star inside brackets hands on only what the query around it names."""
    while (outer := _INNERMOST_BRACKETS.sub(" ", code)) != code:
        code = outer
    return bool(_ALL_COLUMNS.search(code)) or not _names(code, "select")
