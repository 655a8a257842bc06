"""A model's refusal, in the project file's own words and with its line."""

import re
from typing import Annotated, Any, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tradex.config.base import KeyProblem, Section
from tradex.config.definition import Definition, Lines, locate
from tradex.config.expansion import REPEATABLE, KeyPath
from tradex.errors import ConfigError, suggest

_MAPPING = "Write keys and values here, such as {name: value}."
_WHOLE_NUMBER = "Write a whole number here."
_BOOLEAN = "Write true or false here."
_FIXES = {
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "int_parsing": _WHOLE_NUMBER,
    "int_parsing_size": _WHOLE_NUMBER,
    "int_type": _WHOLE_NUMBER,
    "bool_parsing": _BOOLEAN,
    "bool_type": _BOOLEAN,
    "string_too_short": "This is empty. Give it a value, or remove it.",
    "too_short": "This is empty. Give it a value, or remove it.",
}


def problem_at(lines: Lines, path: KeyPath, message: str) -> str:
    place = ".".join(part for part in path if isinstance(part, str))
    return f"{locate(lines, *path)}, {place}: {message}" if place else f"{locate(lines)}: {message}"


def explain(error: ValidationError, lines: Lines) -> ConfigError:
    """The first problem. An unknown key goes first, because a misspelt key is also a missing one."""
    details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    path = tuple(part for part in details["loc"] if part not in ("str", "[key]"))
    if details["type"] == "extra_forbidden":
        return unknown_key(lines, path)
    if isinstance(cause := details.get("ctx", {}).get("error"), KeyProblem):
        path = (*path, *cause.path)
    return ConfigError(problem_at(lines, path, _message(details)))


def unknown_key(lines: Lines, path: KeyPath) -> ConfigError:
    key, valid = str(path[-1]), _keys_at(path[:-1])
    advice = suggest(key, valid)
    if key == "source" and "from" in valid:
        advice = ' Did you mean "from"?'
    for parent in valid:
        if not advice.startswith(" Did") and len(path) > 1 and key in _keys_at((*path[:-1], parent)):
            advice = f' It belongs under "{parent}".'
    return ConfigError(problem_at(lines, path, f'"{key}" is not a key here.{advice}'))


def _message(details: ErrorDetails) -> str:
    kind, given, context = details["type"], details["input"], details.get("ctx", {})
    if kind == "value_error":
        return str(context["error"])
    if kind == "missing":
        return f'The key "{details["loc"][-1]}" is missing. Add it.'
    if kind == "literal_error":
        choices = re.findall(r"'([^']+)'", context["expected"])
        return f'"{given}" is not one of the choices.{suggest(str(given), choices)}'
    if kind == "string_type":
        if isinstance(given, dict):
            return "YAML reads this as a mapping, and text is needed. Put it in quotes."
        return "This is empty. Give it a value." if given is None else "Write one value here, not a list."
    if "ge" in context or "le" in context:
        return f"The least allowed is {context['ge']}." if "ge" in context else f"The limit is {context['le']}."
    return _FIXES.get(kind, f"{details['msg']}.")


def _keys_at(path: KeyPath) -> list[str]:
    """The keys that the mapping at `path` takes; none where its keys are the user's own names."""
    annotation: Any = Definition
    for part in path:
        if _is_section(annotation):
            field = annotation.keys_by_spelling().get(part)
            annotation = field and field.annotation
        elif get_origin(annotation) in (dict, tuple):
            annotation = get_args(annotation)[get_origin(annotation) is dict]
        while get_origin(annotation) is Annotated or type(None) in get_args(annotation):
            annotation = get_args(annotation)[0]
    if not _is_section(annotation):
        return []
    keys = list(annotation.keys_by_spelling())
    return [*keys, "for_each"] if len(path) == 2 and path[0] in REPEATABLE else keys


def _is_section(annotation: Any) -> bool:
    return get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Section)
