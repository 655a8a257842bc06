"""The `source` of a dataset: what every kind of source answers, and the registry of the kinds."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import PlainSerializer, PlainValidator
from pydantic.fields import FieldInfo

from tradex.config.base import KeyProblem, Section
from tradex.registry import Registry

if TYPE_CHECKING:
    from tradex.config.datasets import Dataset
    from tradex.config.names import Problem
    from tradex.models.ledger import Ledger
    from tradex.sources.fetches import Fetch, Fetched

# The ledger keeps a definition under the hash of its JSON, which spells out these keys whichever is used.
_BLANKS: dict[str, Any] = {"files": [], "http": None, "feed": None, "external": None}


class Source(Section):
    """Where a dataset's rows come from: exactly one of these.

    A subclass has one field. Its name is the key under `source:` and in `SOURCES`, and its type is that of the
    settings; with a default, the key may be written alone. `${NAME}` stays unexpanded, so no secret reaches the ledger.
    """

    # It delivers records, which a later fetch may repeat, and not files, which a later copy corrects.
    holds_records: ClassVar[bool] = False
    # Its records come by the million, so Bronze's index does not name each.
    is_bulk: ClassVar[bool] = False
    # What it delivers is the true state at that moment, so a later delivery wins whatever its times say.
    is_current: ClassVar[bool] = False
    # The format of all that it delivers. None: the content decides.
    format: ClassVar[str | None] = None
    takes_events: ClassVar[bool] = False
    # Its files are another system's projection, whose columns are known and whose place in the store may be taken.
    mirrors_projection: ClassVar[bool] = False

    @classmethod
    def keys_by_spelling(cls) -> dict[str, FieldInfo]:
        return {key: FieldInfo(annotation=_field(key).annotation, default=None) for key in SOURCES}

    @classmethod
    def implied_keys(cls, kind: Any, settings: Any) -> dict[str, Any]:
        """Defaults for the keys of its dataset, given its `kind` and the source's settings as they are written."""
        return {}

    @property
    def system(self) -> str:
        """Its name in Bronze."""
        return next(iter(type(self).model_fields), "write")

    @property
    def description(self) -> str:
        """A few words for people, with no address, which could hold a key."""
        return self.system

    @property
    def patterns(self) -> tuple[str, ...]:
        """The files that a job's submitter watches and copies into Bronze, since workers cannot see them."""
        return ()

    @property
    def has_local_files(self) -> bool:
        return not all(pattern.startswith("s3://") for pattern in self.patterns)

    @property
    def is_polled(self) -> bool:
        """Whether only a fetch can tell that something has changed."""
        return False

    @property
    def records(self) -> str | None:
        """Where its documents hold their records, in place of the dataset's `read.records`."""
        return None

    @property
    def finds_key(self) -> bool:
        """Whether a fetch may tell the key of a dataset that states none."""
        return False

    @property
    def function(self) -> str | None:
        """The project's function that it calls, whose code is then stored with the definition."""
        return None

    @property
    def time_field(self) -> str | None:
        """The field that a time cursor follows, which is the default of `newest_by`."""
        return None

    @property
    def lookback(self) -> timedelta | None:
        """How far before a time cursor the next request starts. None with no such cursor."""
        return None

    @property
    def has_cursor(self) -> bool:
        """Whether its settings have it ask only for what has changed."""
        return False

    @property
    def has_sync_token(self) -> bool:
        """Whether its cursor is a token that stands after all the records given so far."""
        return False

    def problems(self, dataset: "Dataset") -> Iterator["Problem"]:
        """What does not fit the dataset's other keys. Paths start at the dataset."""
        yield from ()

    def anchored(self, folder: Path) -> Self:
        """A copy that a worker can use without knowing the project's folder."""
        return self

    def has_changed(self, ledger: "Ledger", name: str) -> bool:
        """Whether the dataset `name` may have something to fetch. Every run asks, so it must be quick."""
        return self.is_polled

    def fetch(self, fetch: "Fetch") -> "Fetched | None":
        """What is new for Bronze, and the next cursor. It runs on a worker, if the submitter brought no file."""
        return None


class Written(Source):
    """What a dataset with no `source` has: frames that a program hands to `write`."""

    @property
    def description(self) -> str:
        return "written from Python"


SOURCES = Registry[type[Source]](
    files="tradex.sources.files:Files",
    http="tradex.sources.http:Http",
    feed="tradex.sources.feed:Feed",
    external="tradex.sources.external:External",
    database="tradex.sources.database.source:Database",
    python="tradex.sources.python:Python",
)


def named_sources(value: Any) -> dict[str, Any]:
    """The settings of each kind of source that a written `source` names, unchecked."""
    if isinstance(value, Source):
        return dict(value)
    keys = {value: None} if isinstance(value, str) else value if isinstance(value, dict) else {}
    named = {key: keys[key] for key in SOURCES if keys.get(key) not in (None, _BLANKS.get(key))}
    if len(keys) == 1 and not named:
        return {key: _field(key).default for key in keys if key in SOURCES and stands_alone(key)}
    return named


def stands_alone(key: str) -> bool:
    return not _field(key).is_required()


def _field(key: str) -> FieldInfo:
    return SOURCES[key].model_fields[key]


def _parse(value: Any) -> Source:
    if isinstance(value, Source):
        return value
    named = named_sources(value)
    if not isinstance(value, str):
        # The base has no field, so it refuses an unknown key, or what is no mapping, in the usual words.
        rest = {key: value[key] for key in value if key not in SOURCES} if isinstance(value, dict) else value
        if rest != {}:
            Source.model_validate(rest)
    elif not named:
        raise ValueError("Say which kind of source this is, such as {files: data/*.csv} or {http: URL}.")
    given = [SOURCES[key].model_validate({key: settings}) for key, settings in named.items()]
    if not given:
        *keys, last = SOURCES
        raise ValueError(f"A source needs one of {', '.join(keys)} or {last}.")
    if len(given) > 1:
        first, second, *_ = named
        raise KeyProblem(f"A source is {first} or {second}, not both. Make two datasets.", second)
    return given[0]


AnySource = Annotated[
    Source, PlainValidator(_parse), PlainSerializer(lambda source: _BLANKS | source.model_dump(mode="json"))
]
