"""Queries as Jinja templates, with what a plain dbt model uses. A template can reach nothing but its variables."""

import re
import traceback
from collections.abc import Collection, Mapping
from typing import Any, SupportsIndex

from jinja2 import StrictUndefined, TemplateRuntimeError, TemplateSyntaxError, UndefinedError
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from tradex import limits
from tradex.config.yaml_tree import LineError
from tradex.errors import suggest

_NO_DEFAULT = object()
# Calls and turns of ranges, in one template.
_MOST_STEPS = 1_000_000
_NUMERAL = re.compile(r"[-+]?\.?[0-9][0-9_.]*([eE][-+]?[0-9]+)?")


class _Text(str):
    """A text under `vars`. It refuses to stand for the boolean or the number that it only looks like."""

    __slots__ = ()

    def __bool__(self) -> bool:
        # NO is Norway.
        if self.lower() in ("no", "off", "false") and self != "NO":
            raise TemplateRuntimeError(
                f'"{self}" under vars is a text, which would count as true. Write false with no quotes, or use ==.'
            )
        return len(self) > 0

    def __mul__(self, times: SupportsIndex) -> str:
        if _NUMERAL.fullmatch(self):
            raise TemplateRuntimeError(
                f'"{self}" under vars is a text, which * would repeat. Write plain digits with no quotes, or add | int.'
            )
        return str(self) * times

    __rmul__ = __mul__


class _Mapping(dict[Any, Any]):
    """A mapping under `vars`. Its keys are texts, which a number such as a year finds too."""

    def __missing__(self, key: object) -> Any:
        if key not in self:
            raise KeyError(key)
        return self[str(key)]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or super().__contains__(str(key))

    def get(self, key: object, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def _for_template(value: Any) -> Any:
    """A copy, since the template may append to a list."""
    if isinstance(value, dict):
        return _Mapping((key, _for_template(item)) for key, item in value.items())
    if isinstance(value, list):
        return list(map(_for_template, value))
    return _Text(value) if isinstance(value, str) else value


class _Sandbox(SandboxedEnvironment):
    """Also refuses a template that would never end, or fill the memory."""

    intercepted_binops = frozenset({"*", "**"})
    steps = 0

    def call(self, context: Context, callee: Any, /, *arguments: Any, **keywords: Any) -> Any:
        answer = super().call(context, callee, *arguments, **keywords)
        self.steps += 1 + (len(answer) if isinstance(answer, range) else 0)
        if self.steps > _MOST_STEPS:
            raise TemplateRuntimeError(f"the template passes the limit of {_MOST_STEPS:,} steps. Shorten its loops.")
        return answer

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**":
            size = left.bit_length() * right if isinstance(left, int) else 0
        else:
            sequence, times = (right, left) if isinstance(left, int) else (left, right)
            size = len(sequence) * times if isinstance(sequence, str | list | tuple) else 0
        if size > _MOST_STEPS:
            raise TemplateRuntimeError(f"this {operator} would make too large a value.")
        return super().call_binop(context, operator, left, right)


class Templates:
    """Renders the queries of one project. `tables` has the names of its datasets, reports and metrics."""

    def __init__(self, variables: Mapping[str, Any], tables: Collection[str]) -> None:
        self.variables, self.tables = variables, {name.lower(): name for name in tables}
        self._sandbox = _Sandbox(undefined=StrictUndefined, extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])
        # For each table that a source() has stood for, the group that it was called with.
        self._groups: dict[str, str] = {}
        # For each table that a ref() with a version has stood for, that version.
        self._versions: dict[str, str] = {}

    def render(self, name: str, text: str) -> str:
        """The query of the report `name`. Raises LineError."""
        words = {
            "ref": self._ref,
            "source": lambda source_name, table_name: _spelt(self._source(source_name, table_name)),
            "var": self._variable,
            "config": lambda *arguments, **keywords: "",
            # A dbt model is whole without what it does in an incremental run.
            "is_incremental": lambda: False,
            "this": _spelt(name),
            "target": {"name": "prod", "type": "duckdb", "schema": "main"},
        }
        self._sandbox.steps, pieces, room = 0, [], limits.PROJECT_FILE_BYTES
        try:
            for piece in self._sandbox.from_string(text).generate(words):
                pieces.append(piece)
                if (room := room - len(piece)) < 0:
                    raise TemplateRuntimeError("the template makes too long a query. Shorten its loops.")
        except TemplateSyntaxError as error:
            raise LineError(error.lineno, f"this is not a valid template: {error.message}") from None
        except Exception as error:
            lines = (
                n for frame, n in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == "<template>"
            )
            hint = f". A template knows {', '.join(words)}." if isinstance(error, UndefinedError) else ""
            # Python names a function that is called wrongly by its place in this file.
            what = re.sub(r"^Templates\.\S+\(\)", "this call", str(error))
            raise LineError([1, *lines][-1], f"{what}{hint}") from None
        return "".join(pieces)

    def _table(self, name: str) -> str:
        if name.lower() not in self.tables:
            offer = suggest(name, self.tables.values())
            raise TemplateRuntimeError(f'There is no dataset, report or metric "{name}".{offer}')
        return self.tables[name.lower()]

    def _ref(self, name: str, model: str | None = None, *, v: object = None, version: object = None) -> str:
        """With two names, the first is a package's. dbt keeps a version in NAME_vN.sql, or the latest in NAME.sql."""
        name, wanted = model or name, v if version is None else version
        if wanted is None:
            return _spelt(self._table(name))
        table = self.tables.get(f"{name}_v{wanted}".lower()) or self._table(name)
        if (other := self._versions.setdefault(table, str(wanted))) != str(wanted):
            raise TemplateRuntimeError(
                f"The versions {other} and {wanted} of {name} would both read {table}. "
                f"Call their files {name}_v{other}.sql and {name}_v{wanted}.sql."
            )
        return _spelt(table)

    def _source(self, group: str, name: str) -> str:
        if own := self.tables.get(f"{group}_{name}".lower()):
            return own
        table = self._table(name)
        if (other := self._groups.setdefault(table, group)) != group:
            raise TemplateRuntimeError(
                f'The sources "{other}" and "{group}" would both read the dataset {table}. '
                f"Call their datasets {other}_{name} and {group}_{name}, or use one source."
            )
        return table

    def _variable(self, name: str, default: Any = _NO_DEFAULT) -> Any:
        groups = (group for group, own in self.variables.items() if isinstance(own, dict) and name in own)
        # dbt lets a project's variables stand under its name, and the default would hide them.
        if name not in self.variables and (group := next(groups, None)):
            raise TemplateRuntimeError(f'"{name}" is under vars.{group}. Move it up, straight under vars.')
        if (value := self.variables.get(name, default)) is _NO_DEFAULT:
            offer = suggest(name, self.variables) or " Add it under vars in tradex.yaml."
            raise TemplateRuntimeError(f'There is no variable "{name}".{offer}')
        return _for_template(value)


def _spelt(table: str) -> str:
    """A table in SQL. The schema keeps a WITH of the same name from being taken for it."""
    return f'main."{table}"'
