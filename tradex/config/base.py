"""What every section of the project file shares: the base model and the short forms."""

from datetime import timedelta
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    StringConstraints,
    model_validator,
)
from pydantic.fields import FieldInfo

from tradex.durations import format_duration, parse_duration
from tradex.errors import ConfigError


class Section(BaseModel):
    """A mapping in the project file. Validating its own dump gives an equal value."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
    )

    # For the JSON schema: what may be written in place of the mapping, and text keys that a validator folds away.
    short_form: ClassVar[dict[str, Any] | None] = None
    folded_keys: ClassVar[tuple[str, ...]] = ()
    # The key whose text may be written in place of the whole mapping.
    main_key: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, value: Any) -> Any:
        """Text stands for the main key, and a key with nothing after it says no more than its absence."""
        if cls.main_key and isinstance(value, str):
            return {cls.main_key: value}
        if not isinstance(value, dict) or None not in value.values():
            return value
        known = cls.keys_by_spelling()
        return {key: item for key, item in value.items() if item is not None or key not in known}

    @classmethod
    def keys_by_spelling(cls) -> dict[str, FieldInfo]:
        """The fields, under the keys that the project file uses."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}


class KeyProblem(ValueError):
    """A validator's refusal that belongs to one key below it, so the error can give that key's line."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


def listed(value: Any) -> Any:
    """One item may stand for a list of one."""
    return value if isinstance(value, list | tuple) else (value,)


def _duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    try:
        return parse_duration(str(value))
    except ConfigError as error:
        raise ValueError(str(error)) from None


def _paired_with_themselves(value: Any) -> Any:
    """A column, or a list of columns, as a mapping of each to itself. A list may hold mappings too."""
    if isinstance(value, dict) or value is None:
        return value
    pairs: dict[Any, Any] = {}
    for item in listed(value):
        if not isinstance(item, str | dict):
            raise ValueError("Give a column, a list of columns or a mapping.")
        for name, other in item.items() if isinstance(item, dict) else [(item, item)]:
            if name in pairs:
                raise ValueError(f'"{name}" is listed twice. Remove one.')
            pairs[name] = other
    return pairs


def _has_length(timeout: timedelta) -> timedelta:
    if not timeout:
        raise ValueError("No run could finish in no time. Write at least 1s.")
    return timeout


Text = Annotated[str, StringConstraints(min_length=1)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(listed)]
Duration = Annotated[timedelta, BeforeValidator(_duration), PlainSerializer(format_duration, when_used="json")]
Timeout = Annotated[Duration, AfterValidator(_has_length)]
Pairs = Annotated[dict[Text, Text], BeforeValidator(_paired_with_themselves)]
Joins = dict[str, Annotated[dict[Text, Text], Field(min_length=1), BeforeValidator(_paired_with_themselves)]]


def refuse_repeats(key: str, names: tuple[str, ...]) -> None:
    seen: set[str] = set()
    for index, name in enumerate(names):
        if name in seen:
            raise KeyProblem(f'"{name}" is listed twice. Remove one.', key, index)
        seen.add(name)
