"""The `datasets` section."""

import codecs
import re
from datetime import timedelta
from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from tradex.config.base import Duration, KeyProblem, Section, Text, Texts, listed, refuse_repeats
from tradex.config.checks import Checked, Checks
from tradex.config.keeping import Keep
from tradex.config.sources import SOURCES, AnySource, Source, Written, named_sources
from tradex.errors import suggest
from tradex.periods import Weekday

PartitionStrategy = Literal["year", "year_month", "event_date", "series_year", "series_year_month"]
Frequency = Literal["day", "week", "month", "quarter", "half", "year"]
COLUMN_TYPES = ("text", "integer", "float", "decimal(2)", "boolean", "date", "timestamp")
SERIES_KEY = ("obs_time", "internal_series_code")
# What `derive` reads a file's path as.
FILE_COLUMN = "_file"
# What `newest_by` says for the date in a file's name.
FILENAME = "filename"
# A loss of so few rows is never too large, unless none is left.
SMALL_LOSS = 20
_MOST_DECIMALS = 18
_ONLY_FOR = {
    "table": ("event_time", "replace_by", "newest_by", "delete_when", "rename", "derive", "drop"),
    "series": ("time", "code", "value", "series", "prefix", "vintage", "vintage_lag", "blanks", "names"),
}


class ReadHints(Section):
    """Hints, needed only for an ambiguous file."""

    delimiter: Text | None = None
    encoding: Text | None = None
    decimal: Literal[".", ","] | None = None
    date_format: Text | None = None
    dayfirst: bool | None = None
    header_row: int | None = Field(default=None, ge=1)
    sheet: Text | None = None
    records: Text | None = None
    names: Texts = Field(default=(), exclude_if=not_)
    table: int | None = Field(default=None, ge=1, exclude_if=not_)
    frequency: Frequency | None = Field(default=None, exclude_if=not_)
    member: Text | None = Field(default=None, exclude_if=not_)
    escape: Literal["\\"] | None = Field(default=None, exclude_if=not_)
    missing: Texts = Field(default=(), exclude_if=not_)
    totals: Literal["keep", "drop"] | None = Field(default=None, exclude_if=not_)
    timezone: Text | None = Field(default=None, exclude_if=not_)

    @field_validator("delimiter")
    @classmethod
    def _is_one_character(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", "\\t"):
            return "\t"
        if delimiter is not None and (len(delimiter) > 1 or delimiter in '\r\n"'):
            raise ValueError('A delimiter is one character, such as ";", or the word tab.')
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        try:
            if encoding is not None:
                "a".encode(codecs.lookup(encoding).name)
        except (LookupError, ValueError):
            common = ("utf-8", "utf-16", "latin-1", "cp1252", "shift_jis")
            raise ValueError(f'"{encoding}" is not an encoding.{suggest(encoding or "", common)}') from None
        return encoding


class SeriesSpec(Section):
    """The code that a series gets, and what describes it."""

    code: Text
    name: str | None = None
    unit: str | None = None
    frequency: str | None = None


class Completeness(Section):
    """What a row shows to be complete: only its own group `per`, and the `whole` period that it falls in."""

    per: Texts = ()
    whole: Literal["hour", "day", "week", "month"] | None = None


class ProjectionSpec(Section):
    """How versions are merged into the published view."""

    enabled: bool = True
    auto_project: bool = True
    deduplication_key: Texts = ()
    partition_strategy: PartitionStrategy | None = None


def _column_type(spelling: str) -> str:
    name = spelling.replace(" ", "").lower()
    if match := re.fullmatch(r"decimal\(([0-9]{1,9})\)", name):
        if int(match[1]) > _MOST_DECIMALS:
            raise ValueError(f"A decimal has at most {_MOST_DECIMALS} places. Use fewer, or float.")
        return f"decimal({int(match[1])})"
    if name not in COLUMN_TYPES:
        usual = {
            "string": "text",
            "str": "text",
            "varchar": "text",
            "datetime": "timestamp",
            "double": "float",
        }
        raise ValueError(f'"{spelling}" is not a column type.{suggest(usual.get(name, name), COLUMN_TYPES)}')
    return name


def _share(text: str) -> str:
    if not re.fullmatch(r"0|(100|[0-9]{1,2}(\.[0-9]+)?) ?%", text):
        raise ValueError(f'"{text}" is not a share. Write one from 0% to 100%, such as 50%.')
    return text


class Dataset(Checked, Section):
    """A table, or a set of series."""

    description: str | None = None
    kind: Literal["table", "series"] = "table"
    source: AnySource | None = None
    read: ReadHints = Field(default_factory=ReadHints)
    event_time: Texts = ()
    key: Texts = ()
    replace_by: Texts = ()
    columns: dict[str, Annotated[str, AfterValidator(_column_type)]] = Field(default_factory=dict)
    # Left out of a stored definition while they are empty, so that the hash of an older one holds.
    rename: dict[Text, Text] = Field(default_factory=dict, exclude_if=not_)
    derive: dict[Text, Text] = Field(default_factory=dict, exclude_if=not_)
    drop: Texts = Field(default=(), exclude_if=not_)
    load: Literal["append", "upsert", "replace_file", "snapshot"] | None = Field(default=None, exclude_if=not_)
    newest_by: Text | None = Field(default=None, exclude_if=not_)
    delete_when: Text | None = Field(default=None, exclude_if=not_)
    max_loss: Annotated[str, AfterValidator(_share)] | None = Field(default=None, exclude_if=not_)
    time: Text | None = None
    code: Text | None = None
    value: Texts = ()
    series: dict[str, SeriesSpec] = Field(default_factory=dict)
    prefix: str | None = None
    vintage: Text | None = None
    vintage_lag: Duration | None = Field(default=None, exclude_if=lambda lag: lag is None)
    blanks: Literal["withdraw", "keep"] | None = Field(default=None, exclude_if=not_)
    names: Text | None = Field(default=None, exclude_if=not_)
    revisions: Literal["first", "latest"] | None = None
    bad_rows: Literal["fail", "quarantine"] = "fail"
    checks: Checks = ()
    allowed_lateness: Duration = timedelta(0)
    complete: Completeness = Field(default_factory=Completeness)
    sparse: bool = False
    business_days: Annotated[tuple[Weekday, ...], BeforeValidator(listed)] = ()
    future: bool = False
    reprocess_window: Duration | None = None
    idle_timeout: Duration | None = None
    expect_every: Duration | None = None
    schedule: Text | None = None
    projection: ProjectionSpec = Field(default_factory=ProjectionSpec)
    keep: Keep | None = Field(default=None, exclude_if=not_)

    @property
    def effective_source(self) -> Source:
        """`source`, or what stands for it where a program writes the rows."""
        return self.source or Written.model_construct()

    @property
    def is_lookup(self) -> bool:
        return self.kind == "table" and not self.event_time

    @property
    def time_names(self) -> tuple[str, ...]:
        """The names that a delivery may have for the column that dates a table's rows, in lower case."""
        own = self.event_time[:1]
        return tuple(name.casefold() for name in (*own, *(old for old, new in self.rename.items() if new in own)))

    @property
    def lateness(self) -> timedelta:
        """How far the watermark trails. Among rare rows, the newest would wait for the next without end."""
        return timedelta(0) if self.sparse else self.allowed_lateness

    @property
    def reads_blanks(self) -> bool:
        """Whether a blank under a stated vintage withdraws a value. That is a revision too."""
        return self.blanks != "keep" and self.revisions != "first"

    @property
    def applies_revisions(self) -> bool:
        """Whether a series' later value wins, even with no stated vintage."""
        return self.revisions == "latest" or self.load == "snapshot"

    @property
    def newest_wins(self) -> bool:
        """Whether a delivery overrules those before it."""
        return self.revisions == "latest" or bool(self.replace_by) or self.load in ("upsert", "snapshot")

    @property
    def orders_by(self) -> str | None:
        """`newest_by` where it acts, or else the field of a time cursor."""
        if self.load == "snapshot":
            return self.newest_by
        if self.kind == "series" or not (self.load == "upsert" or (self.revisions == "latest" and self.key)):
            return None
        field = self.effective_source.time_field
        field = self.rename.get(field, field) if field else None
        return self.newest_by or (None if field in (*self.key, *self.drop) else field)

    @property
    def ranks_by(self) -> str | None:
        """The column whose higher value wins among the states of a key."""
        is_by_arrival = self.effective_source.is_current and not self.newest_by
        return None if self.orders_by == FILENAME or is_by_arrival else self.orders_by

    @property
    def loss_share(self) -> float:
        return float((self.max_loss or "50%").rstrip("% ")) / 100

    @property
    def replaces_files(self) -> bool:
        """Whether a changed file takes the place of all its earlier rows."""
        return self.load == "replace_file" or (self.load is None and self.is_lookup)

    @property
    def takes_whole_answers(self) -> bool:
        """Whether an answer with no cursor takes the place of the earlier ones."""
        return self.replaces_files or (self.load == "snapshot" and self.kind == "table")

    @property
    def lists_files(self) -> bool:
        """Whether the files that its patterns match are one snapshot together."""
        return self.load == "snapshot" and self.kind == "table" and not self.newest_by

    @property
    def reads_file_names(self) -> bool:
        """Whether a file's name gives its series their codes or their vintage."""
        return self.vintage == "filename" or "{stem}" in (self.prefix or "")

    @property
    def is_one_snapshot(self) -> bool:
        """Whether each delivery takes the place of all earlier rows."""
        return self.load == "snapshot" and self.kind == "table" and not self.replace_by

    @property
    def partition_strategy(self) -> PartitionStrategy:
        return self.projection.partition_strategy or ("year" if self.kind == "series" else "year_month")

    @model_validator(mode="before")
    @classmethod
    def _with_implied_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        fields = dict(value)
        implied: dict[str, Any] = {}
        for key, settings in named_sources(fields.get("source")).items():
            implied |= SOURCES[key].implied_keys(fields.get("kind"), settings)
        _fold_deduplication_key(fields, (implied | fields).get("kind"))
        return implied | fields

    @field_validator("series", mode="before")
    @classmethod
    def _from_codes(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            names = listed(value)
            return {name: {"code": name} for name in names} if all(isinstance(n, str) for n in names) else value
        return {name: _series_spec(name, spec) for name, spec in value.items()}

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        other = "series" if self.kind == "table" else "table"
        for key in _ONLY_FOR[other]:
            if getattr(self, key):
                fix = "Name the column with time" if key == "event_time" else "Remove it"
                raise KeyProblem(f"{key} is for a dataset of kind {other}. {fix}, or set kind: {other}.", key)
        if self.kind == "table" and self.read.frequency:
            raise KeyProblem("frequency is for series. Remove it, or set kind: series.", "read", "frequency")
        if self.kind == "table" and self.partition_strategy.startswith("series"):
            raise KeyProblem(
                f"{self.partition_strategy} is for series. A table takes year, year_month or event_date.",
                "projection",
                "partition_strategy",
            )
        if len(self.event_time) > 2:
            raise KeyProblem("Give one column, or [date column, time column].", "event_time")
        for key in ("event_time", "key", "value", "drop"):
            refuse_repeats(key, getattr(self, key))
        return self

    @model_validator(mode="after")
    def _has_times_to_complete(self) -> Self:
        per = self.complete.per
        for key, value in (("complete", per or self.complete.whole), ("business_days", self.business_days)):
            if value and self.is_lookup:
                raise KeyProblem(f"{key} is for rows that have a time. Name its column with event_time.", key)
        if self.kind == "series" and per not in ((), ("series",), (self.code,)):
            raise KeyProblem(
                "The groups of a dataset of series are its series. Write per: [series].", "complete", "per"
            )
        return self

    @model_validator(mode="after")
    def _fits_its_load(self) -> Self:
        load = self.load
        if self.kind == "series" and load not in (None, "snapshot"):
            raise KeyProblem(f"{load} is for tables. Series take load: snapshot, or none.", "load")
        if load == "upsert" and not (self.key or self.effective_source.finds_key):
            raise KeyProblem("load: upsert needs a key, to tell which row a change is of. Add one: key: [id].", "load")
        if self.delete_when and load not in ("upsert", "snapshot"):
            raise KeyProblem(
                "delete_when is for changes or dumps. Set load: upsert or snapshot, or remove it.", "delete_when"
            )
        if self.replace_by and load not in (None, "snapshot"):
            raise KeyProblem(f"replace_by does not go with {load}. Set load: snapshot, or remove it.", "replace_by")
        if load in ("upsert", "snapshot") and self.revisions == "first":
            raise KeyProblem(f"Under load: {load} a later row applies. Remove revisions, or load.", "revisions")
        if self.newest_by in self.drop:
            raise KeyProblem(f'"{self.newest_by}" is dropped, and newest_by needs it. Keep it.', "newest_by")
        return self


def read_hints(dataset: Dataset) -> ReadHints:
    """The dataset's hints, with what its source adds."""
    records = dataset.effective_source.records
    return dataset.read.model_copy(update={"records": records}) if records else dataset.read


def _series_spec(name: str, spec: Any) -> Any:
    if isinstance(spec, dict):
        return {"code": name, **spec}
    return spec if isinstance(spec, SeriesSpec) else {"code": name if spec is None else spec}


def _fold_deduplication_key(fields: dict[str, Any], kind: Any) -> None:
    projection = fields.get("projection")
    if isinstance(projection, ProjectionSpec):
        projection = dict(projection)
    stated = projection.get("deduplication_key") if isinstance(projection, dict) else None
    key, other = (tuple(map(str, listed(names or ()))) for names in (fields.get("key"), stated))
    at_other = ("projection", "deduplication_key")
    if kind == "series":
        for names, path in ((key, ("key",)), (other, at_other)):
            if names and set(names) != set(SERIES_KEY):
                raise KeyProblem(f"Series are always keyed by {' and '.join(SERIES_KEY)}. Remove it.", *path)
        fields["key"] = ()
    elif key and other and set(key) != set(other):
        raise KeyProblem("deduplication_key is the same as key, and here they differ. Keep one.", *at_other)
    elif other and not key:
        fields["key"] = stated
