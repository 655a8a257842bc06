"""`checks`: what must hold of the rows of a dataset or a result."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from tradex.config.base import Joins, KeyProblem, Section, Text, Texts, listed, refuse_repeats

_KINDS = ("rule", "unique", "references", "sql")


class Check(Section):
    """One of a row formula, columns that are unique, rows that another table has, or a query for offending rows."""

    short_form: ClassVar[dict[str, Any]] = {"type": ["string", "number", "boolean"]}
    main_key: ClassVar[str] = "rule"

    rule: Text | None = None
    unique: Texts = ()
    references: Joins = Field(default_factory=dict)
    sql: Text | None = None
    severity: Literal["error", "warn"] = "error"

    @property
    def kind(self) -> str:
        return next(kind for kind in _KINDS if getattr(self, kind))

    @property
    def is_strict_rule(self) -> bool:
        return self.rule is not None and self.severity == "error"

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        given = [kind for kind in _KINDS if getattr(self, kind)]
        if not given:
            raise ValueError("A check needs one of rule, unique, references or sql.")
        if len(given) > 1:
            raise KeyProblem(f"A check is {given[0]} or {given[1]}, not both. Make two.", given[1])
        refuse_repeats("unique", self.unique)
        return self

    @model_serializer(mode="wrap")
    def _dump(self, dump: SerializerFunctionWrapHandler) -> Any:
        """A plain formula stays text, since stored fingerprints and hashes were made of that."""
        return self.rule if self.is_strict_rule else dump(self)


Checks = Annotated[tuple[Check, ...], BeforeValidator(listed)]


class Checked:
    """The base of a section that has `checks`."""

    if TYPE_CHECKING:
        # Declared by each section, since the order of its fields is part of a stored hash.
        checks: Checks

    @property
    def rules(self) -> tuple[str, ...]:
        """The formulas that every row must meet. They are applied to each piece of rows as it passes."""
        return tuple(check.rule for check in self.checks if check.rule and check.is_strict_rule)

    @property
    def table_checks(self) -> dict[int, Check]:
        """The other checks, by their place in the list. They are applied to all the rows, just before a publish."""
        return {place: check for place, check in enumerate(self.checks) if not check.is_strict_rule}
