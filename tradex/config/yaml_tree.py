"""YAML as a tree that remembers its lines.

Every scalar stays text, so `no`, `06:00`, `007` and dates mean what they spell; the models convert
where they want a number. The tree is built from events, without recursion, so limits apply before harm.
"""

import re
from typing import Any

import yaml
from msgspec import Struct, field
from msgspec.structs import replace

from tradex import limits
from tradex.config.definition import PROJECT_FILE
from tradex.errors import ConfigError

# The size of the project once aliases and for_each are written out, counting NODE_SIZE for each value.
EXPANDED_SIZE = 8 * limits.PROJECT_FILE_BYTES
NODE_SIZE = 16
_NULLS = ("", "~", "null", "Null", "NULL")
_PLAIN_TAGS = {f"tag:yaml.org,2002:{tag}" for tag in ("str", "int", "float", "bool", "map", "seq")}
# A text, a name or a comment in SQL, where NUL stands for a line break that YAML has made a space.
_SQL_PIECE = re.compile(r"""'[^']*'|"[^"]*"|/\*.*?\*/|(--[^\n\0]*)\0|--[^\n]*""", re.DOTALL)
_QUOTE = "Put quotes round text that starts with * ` { [ ! & % or @, holds ': ', or holds a brace inside {…}."


class Node(Struct, frozen=True):
    """A value, with the line of its key."""

    value: "str | list[Node] | dict[str, Node] | None"
    line: int
    size: int = NODE_SIZE
    height: int = 0
    # Text without quotes, which may stand for a number where no model says so.
    is_plain: bool = False


class _Open(Struct):
    """A list or a mapping whose end has not come yet. A mapping's items alternate: key, value."""

    start: Any
    items: list[Node] = field(default_factory=list)

    @property
    def wants_key(self) -> bool:
        return isinstance(self.start, yaml.MappingStartEvent) and len(self.items) % 2 == 0


class LineError(ConfigError):
    """A problem on one line. Whoever reads an included file raises it again with that file's name."""

    def __init__(self, line: int, problem: str, file: str = PROJECT_FILE) -> None:
        super().__init__(f"{file}, line {line}: {problem}")
        self.line, self.problem = line, problem


def too_large(line: int) -> ConfigError:
    return LineError(
        line,
        f"with its aliases and for_each written out, the project passes the limit of "
        f"{EXPANDED_SIZE // limits.MIB} MiB. Repeat less, or split it into several projects.",
    )


def parse_yaml(text: str) -> Node:
    try:
        return _build(text)
    except yaml.MarkedYAMLError as error:
        line = min(error.problem_mark.line + 1, len(text.splitlines()))
        if "nesting depth" in error.problem:
            # The scanner looks ahead, and can meet its own limit before an event reaches ours.
            raise _too_deep(line) from None
        context = error.context_mark.line + 1 if error.context_mark else line
        since = f" ({error.context} from line {context})" if context < line else ""
        has_tab = any(row.lstrip(" ").startswith("\t") for row in text.splitlines()[line - 1 : line])
        fix = "Indent with spaces, not tabs." if has_tab else f"Check the indentation and brackets. {_QUOTE}"
        raise LineError(line, f"this is not valid YAML: {error.problem}{since}. {fix}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise LineError(line, "there is a control character here. Remove it.") from None


def _build(text: str) -> Node:
    document = _Open(None)
    stack = [document]
    anchors: dict[str, Node] = {}
    for event in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        line = event.start_mark.line + 1
        if getattr(event, "tag", None) and event.tag not in _PLAIN_TAGS:
            raise LineError(line, f"YAML reads a value that starts with ! as a tag, and none is known. {_QUOTE}")
        if isinstance(event, yaml.ScalarEvent):
            node, anchor = _scalar(event, stack[-1], text), event.anchor
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise LineError(line, f"*{event.anchor} names no anchor that ends before it. {_QUOTE}")
            node, anchor = replace(anchors[event.anchor], line=line), None
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            node, anchor = _collection(closed), closed.start.anchor
        else:
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append(_Open(event))
                _check_depth(len(stack) - 1, line)
            continue
        if anchor:
            anchors[anchor] = node
        stack[-1].items.append(node)
    documents = [node for node in document.items if node.value is not None]
    if len(documents) > 1:
        raise LineError(documents[1].line, "a second YAML document starts here. Remove the --- before it.")
    return documents[0] if documents else Node(None, 1)


def _scalar(event: Any, parent: _Open, text: str) -> Node:
    line, value, is_plain = event.start_mark.line + 1, event.value, not event.style and not event.tag
    is_cut = is_plain and value.count("(") > value.count(")") and text.startswith(",", event.end_mark.index)
    if is_cut:
        raise LineError(line, "inside {…} or […], YAML ends a formula at its first comma. Put it in quotes.")
    if is_plain and value in _NULLS and not parent.wants_key:
        return Node(None, line)
    if "--" in value and parent.items and parent.items[-1].value in ("sql", "query"):
        written = text[event.start_mark.index : event.end_mark.index]
        if event.style not in ("'", '"'):
            value = _with_comments_ended(value, written)
        # A program may wrap a line inside a comment. Its text then has line breaks of its own, or backslashes.
        elif "\n" not in value and not re.search(r"\\\r?\n", written):
            value = _with_comments_ended(value, written[:-1])
    return Node(value, line, NODE_SIZE + len(value), is_plain=is_plain)


def _with_comments_ended(query: str, written: str) -> str:
    """A query whose lines YAML has joined, with the break after each comment, which would take in the lines below."""
    letters, starts = list(query), [word.start() for word in re.finditer(r"\S+", query)]
    # Lines are found by counting words, which escapes leave alone, and from the end, since > or an anchor may lead.
    place = len(starts)
    for words in map(str.split, reversed(written.splitlines()[1:])):
        place -= len(words)
        if words and place > 0 and query[starts[place] - 1] == " " and not words[0].startswith("--"):
            letters[starts[place] - 1] = "\0"
    return _SQL_PIECE.sub(lambda piece: f"{piece[1]}\n" if piece[1] else piece[0], "".join(letters)).replace("\0", " ")


def _collection(closed: _Open) -> Node:
    line = closed.start.start_mark.line + 1
    size = NODE_SIZE + sum(item.size for item in closed.items)
    height = 1 + max((item.height for item in closed.items), default=0)
    _check_depth(height, line)
    if size > EXPANDED_SIZE:
        raise too_large(line)
    is_mapping = isinstance(closed.start, yaml.MappingStartEvent)
    return Node(_mapping(closed.items) if is_mapping else closed.items, line, size, height)


def _mapping(items: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key.value, str):
            raise LineError(key.line, f"a key must be text. {_QUOTE}")
        if key.value == "<<":
            for base in value.value if isinstance(value.value, list) else [value]:
                if not isinstance(base.value, dict):
                    raise LineError(key.line, "<< merges a mapping, such as <<: *defaults.")
                merged |= {name: node for name, node in base.value.items() if name not in merged}
        elif key.value in own:
            first = own[key.value].line
            raise LineError(key.line, f'the key "{key.value}" is already on line {first}. Remove or rename one.')
        else:
            own[key.value] = replace(value, line=key.line)
    return merged | own


def _check_depth(depth: int, line: int) -> None:
    if depth > limits.PROJECT_FILE_DEPTH:
        raise _too_deep(line)


def _too_deep(line: int) -> ConfigError:
    return LineError(line, f"the nesting passes the limit of {limits.PROJECT_FILE_DEPTH} levels. Split it into parts.")
