"""A JSON Schema of the project file as people write it, short forms included, for editors.

Refresh the shipped copy with: python -m tradex.config.json_schema > tradex/tradex.schema.json
"""

import json
from datetime import timedelta
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from tradex.config.base import Section
from tradex.config.checks import Check
from tradex.config.datasets import COLUMN_TYPES, Dataset, SeriesSpec
from tradex.config.definition import Definition
from tradex.config.keeping import FOREVER, YEARS
from tradex.config.producers import PRODUCERS
from tradex.config.results import Aggregator, Metric, Order, Report
from tradex.config.sources import SOURCES, stands_alone
from tradex.durations import DURATION_PATTERN

Schema = dict[str, Any]


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _either(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)} if len(choices) > 1 else choices[0]


def _one_or_many(item: Schema) -> Schema:
    return _either(item, {"type": "array", "items": item})


def _mapping(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": value}


# The loader keeps 007 and true as text, where an editor's YAML parser does not.
_TEXT: Schema = {"type": ["string", "number", "boolean"]}
_NULL: Schema = {"type": "null"}
_FILLED_IN = _ref("Placeholder")
_COLUMNS = _one_or_many(_either(_TEXT, _mapping(_TEXT)))
_DECIMAL: Schema = {"type": "string", "pattern": r"^decimal\( *[0-9]+ *\)$"}
_REPEATABLE = (Dataset, Aggregator, Report, Metric)
_SHORT_FORMS: dict[type[Section], Schema] = {
    Dataset: _NULL,
    SeriesSpec: _either(_TEXT, _NULL),
    Order: _either(_TEXT, _mapping({"enum": ["asc", "desc", "ascending", "descending"]})),
    Metric: {"type": "string"},
}
# Keys whose written form is not the one that their model keeps.
_WRITTEN_AS: dict[tuple[type[Section], str], Schema] = {
    (Dataset, "columns"): _mapping(_either({"enum": list(COLUMN_TYPES)}, _DECIMAL, _FILLED_IN)),
    (Dataset, "series"): _either(_mapping(_ref("SeriesSpec")), _one_or_many(_TEXT)),
    (SeriesSpec, "code"): _TEXT,
    (Aggregator, "by"): _COLUMNS,
    (Aggregator, "join"): _mapping(_COLUMNS),
    (Report, "join"): _mapping(_COLUMNS),
    (Check, "references"): _mapping(_COLUMNS),
    (Metric, "expression"): {"type": ["string", "object"]},
}


def json_schema() -> Schema:
    """The shape of `tradex.yaml`. References, formulas and cycles are the loader's to check."""
    definitions: Schema = {
        "Placeholder": {"type": "string", "pattern": r"\{.+\}"},
        "Duration": _either({"type": "string", "pattern": DURATION_PATTERN}, {"const": 0}, _FILLED_IN),
    }
    root = _object(Definition, definitions)
    definitions["SeriesSpec"]["anyOf"][0].pop("required")
    # Where a project includes files, a report may be only the settings of one.
    one_input = {"anyOf": [{"required": [key]} for key in PRODUCERS if key in Report.keys_by_spelling()]}
    root |= {"if": {"required": ["include"]}, "else": {"properties": {"reports": {"additionalProperties": one_input}}}}
    one_source = definitions["Source"] | {"minProperties": 1, "maxProperties": 1}
    definitions["Source"] = _either(one_source, *({"const": key} for key in SOURCES if stands_alone(key)))
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "tradex.yaml",
        **root,
        "description": "A TradeX project: its sources and its results.",
        "definitions": definitions,
    }


def _object(model: type[Section], definitions: Schema) -> Schema:
    fields = model.keys_by_spelling()
    required = [key for key, field in fields.items() if field.is_required()]
    properties = {key: _schema(field.annotation, definitions) for key, field in fields.items()}
    properties |= {key: schema for (owner, key), schema in _WRITTEN_AS.items() if owner is model}
    properties |= dict.fromkeys(model.folded_keys, _TEXT)
    if model in _REPEATABLE:
        properties["for_each"] = _mapping(_one_or_many(_TEXT))
    return {
        "description": (model.__doc__ or "").splitlines()[0],
        "type": "object",
        "properties": {key: s if key in required else _or_blank(s) for key, s in properties.items()},
        "additionalProperties": False,
        **({"required": required} if required else {}),
    }


def _or_blank(schema: Schema) -> Schema:
    return _either(*schema.get("anyOf", [schema]), _NULL)


def _schema(annotation: Any, definitions: Schema) -> Schema:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated and arguments[-1] is YEARS:
        return _either(_ref("Duration"), {"type": "string", "pattern": YEARS}, {"const": FOREVER})
    if origin is Annotated:
        return _schema(arguments[0], definitions)
    if origin in (Union, UnionType):
        return _either(*(_schema(choice, definitions) for choice in arguments if choice is not NoneType))
    if origin is Literal:
        return _either({"enum": list(arguments)}, _FILLED_IN)
    if origin is tuple:
        return _one_or_many(_schema(arguments[0], definitions))
    if origin in (dict, list) and arguments[-1] is Any:
        return {"type": "object" if origin is dict else "array"}
    if origin is dict:
        return _mapping(_schema(arguments[1], definitions))
    if annotation in (str, Any):
        return _TEXT
    if annotation in (int, bool):
        return _either({"type": "integer" if annotation is int else "boolean"}, _FILLED_IN)
    if annotation is timedelta:
        return _ref("Duration")
    if annotation.__name__ not in definitions:
        long_form, short_form = _object(annotation, definitions), _SHORT_FORMS.get(annotation, annotation.short_form)
        definitions[annotation.__name__] = _either(long_form, short_form) if short_form else long_form
    return _ref(annotation.__name__)


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=1))
