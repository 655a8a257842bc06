"""From the YAML tree to plain values: `for_each` written out, `${NAME}` read, lines noted."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tradex import limits
from tradex.config.definition import Lines, line_key
from tradex.config.environment import expand
from tradex.config.yaml_tree import EXPANDED_SIZE, NODE_SIZE, LineError, Node, too_large
from tradex.errors import ConfigError

REPEATABLE = ("datasets", "aggregators", "reports", "metrics", "exports")
_PLACEHOLDER = re.compile(r"(?<!\$)\{([^{}]+)\}")
_NUMBER = re.compile(r"[-+]?([0-9]{1,40}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_JSON_WORD = re.compile(r"true|false|-?(0|[1-9][0-9]{0,39})(\.[0-9]+)?")
# As YAML libraries write a small float. Without the dot and the sign, as in 12e4, it may be a code.
_EXPONENT = re.compile(r"-?[0-9]\.[0-9]+e[-+][0-9]{1,2}")
_TEXT_IN_TREES = ("seriesCode", "series_code", "dataset", "datasetId", "dataset_id")

KeyPath = tuple[str | int, ...]


class Expander:
    """Writes out the values of a project's files, and keeps count of their size."""

    def __init__(self) -> None:
        self.lines: Lines = {}
        self._room = EXPANDED_SIZE
        self._definitions = 0

    def file(self, root: dict[str, Node]) -> dict[str, Any]:
        """The values of a file. The lines of its keys are added to `lines`."""
        values: dict[str, Any] = {}
        for key, node in root.items():
            if key in REPEATABLE and isinstance(node.value, dict):
                self.lines[key] = node.line
                values[key] = self.section(key, node.value)
            else:
                values[key] = self.value(node, (key,), {}, parent_line=0)
        return values

    def included(self, root: dict[str, Node], path: str) -> tuple[dict[str, Any], Lines]:
        """The values of another file, and its own lines."""
        known, self.lines = self.lines, {}
        try:
            return self.file(root), {key: f"{path}, line {line}" for key, line in self.lines.items()}
        finally:
            self.lines = known

    def section(self, section: str, entries: dict[str, Node]) -> dict[str, Any]:
        written: dict[str, Any] = {}
        for template, node in entries.items():
            body, repeat = _without_for_each(node)
            for variables in self._combinations(repeat, node):
                name = self._text(template, (section,), variables, node.line)
                if name in written:
                    raise self._named_twice(section, name, node.line, variables)
                written[name] = self.value(body, (section, name), variables, parent_line=0)
        return written

    def value(self, node: Node, path: KeyPath, variables: Mapping[str, str], parent_line: int) -> Any:
        self._spend(NODE_SIZE, node.line)
        if node.line != parent_line:
            self.lines[line_key(*path)] = node.line
        if isinstance(node.value, list):
            return [self.value(item, (*path, i), variables, node.line) for i, item in enumerate(node.value)]
        if isinstance(node.value, dict):
            return self._mapping(node.value, path, variables, node.line)
        if node.value is None:
            return None
        text = self._text(node.value, path, variables, node.line)
        if node.is_plain and path[2:5] == ("source", "http", "body") and _JSON_WORD.fullmatch(text):
            return json.loads(text)
        if node.is_plain and path[0] == "vars" and (_JSON_WORD.fullmatch(text.lower()) or _EXPONENT.fullmatch(text)):
            return json.loads(text.lower())
        return _as_number(text) if _holds_numbers(path) else text

    def _mapping(self, items: dict[str, Node], path: KeyPath, variables: Mapping[str, str], line: int) -> Any:
        if len(items) == 1:
            [(key, node)] = items.items()
            if key in variables and node.value is None:
                # YAML reads an unquoted {id} as a mapping.
                return self.value(Node(f"{{{key}}}", line), path, variables, line)
        written: dict[str, Any] = {}
        for template, node in items.items():
            key = self._text(template, path, variables, node.line)
            if key in written:
                raise LineError(node.line, f'two keys here both come to "{key}". Rename one.')
            written[key] = self.value(node, (*path, key), variables, line)
        return written

    def _text(self, text: str, path: KeyPath, variables: Mapping[str, str], line: int) -> str:
        def fill(match: re.Match[str]) -> str:
            value = variables.get(match[1], match[0])
            self._spend(len(value), line)
            return value

        self._spend(len(text), line)
        if variables:
            text = _PLACEHOLDER.sub(fill, text)
        keeps_secrets = (*path[:1], *path[2:3]) in (("datasets", "source"), ("exports", "to"))
        try:
            return text if keeps_secrets or "${" not in text else expand(text)
        except ConfigError as error:
            raise LineError(line, str(error)) from None

    def _combinations(self, repeat: Node | None, entry: Node) -> Iterator[dict[str, str]]:
        choices = {} if repeat is None else self._choices(repeat)
        count = math.prod(map(len, choices.values()))
        self._definitions += count
        if self._definitions > limits.DEFINITIONS:
            raise LineError(
                entry.line,
                f"the project passes the limit of {limits.DEFINITIONS:,} definitions. Split it into several.",
            )
        return (dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values()))

    def _choices(self, repeat: Node) -> dict[str, list[str]]:
        usage = "for_each gives each variable a list of values, such as for_each: {id: [A, B]}."
        if not isinstance(repeat.value, dict) or not repeat.value:
            raise LineError(repeat.line, usage)
        choices: dict[str, list[str]] = {}
        for variable, node in repeat.value.items():
            items = node.value if isinstance(node.value, list) else [node]
            texts = [item.value for item in items if isinstance(item.value, str)]
            if not texts or len(texts) < len(items):
                raise LineError(node.line, usage)
            choices[variable] = [self._text(text, ("for_each",), {}, node.line) for text in texts]
        return choices

    def _named_twice(self, section: str, name: str, line: int, variables: Mapping[str, str]) -> ConfigError:
        first = self.lines[line_key(section, name)]
        if first != line or not variables:
            return LineError(line, f'"{name}" is already defined on line {first}. Rename one.')
        placeholders = " and ".join(f"{{{variable}}}" for variable in variables)
        return LineError(
            line, f'for_each makes "{name}" twice. Put {placeholders} in the name, and list each value once.'
        )

    def _spend(self, size: int, line: int) -> None:
        self._room -= size
        if self._room < 0:
            raise too_large(line)


def _without_for_each(node: Node) -> tuple[Node, Node | None]:
    if not isinstance(node.value, dict):
        return Node({}, node.line) if node.value is None else node, None
    body = {key: item for key, item in node.value.items() if key != "for_each"}
    return Node(body, node.line), node.value.get("for_each")


def _holds_numbers(path: KeyPath) -> bool:
    """A metric's tree has no model to convert its numbers."""
    return len(path) > 3 and path[0] == "metrics" and path[2] == "expression" and path[-1] not in _TEXT_IN_TREES


def _as_number(text: str) -> str | int | float:
    if not _NUMBER.fullmatch(text):
        return text
    return int(text) if text.lstrip("+-").isdecimal() else float(text)
