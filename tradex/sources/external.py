"""The `external` source: projections that another system publishes, and the event that announces them."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from msgspec.structs import replace
from pydantic import model_validator

from tradex import limits
from tradex.config.base import KeyProblem, Section, Text
from tradex.config.environment import expand
from tradex.config.sources import Source
from tradex.errors import ConfigError, SourceError, StoreError
from tradex.models import event_log
from tradex.models.ledger import Ledger
from tradex.sources.fetches import Fetch, Fetched
from tradex.sources.files import SourceFile, in_work_folder
from tradex.store.base import Store
from tradex.store.urls import open_store

_REQUIRED = ("dataset_id", "version_manifest_path", "projections_path")
_LONGEST_KEY = 500
_RETRIED = "Each run tries the event again, until it works or a later one comes."
_S3_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ACCESS_KEY_ID", "AWS_PROFILE")


class ExternalSource(Section):
    """Projections that another system publishes, with the paths of its events under `url`."""

    short_form: ClassVar = {"anyOf": [{"type": "string"}, {"const": True}]}
    folded_keys = ("bucket",)
    main_key = "url"

    url: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, value: Any) -> Any:
        if value is True or value in ("true", "True", "yes"):
            return {}
        if value is False or value in ("false", "False", "no"):
            raise ValueError("A dataset that is not external leaves this key out. Remove it.")
        if isinstance(value, dict) and isinstance(bucket := value.get("bucket"), str):
            if "url" in value:
                raise KeyProblem("Give url or bucket, not both.", "bucket")
            rest = {key: item for key, item in value.items() if key != "bucket"}
            is_location = "/" in bucket or bucket.startswith(".")
            return {**rest, "url": bucket if is_location else f"s3://{bucket}"}
        return value


class External(Source):
    external: ExternalSource = ExternalSource()

    takes_events = True
    mirrors_projection = True

    @classmethod
    def implied_keys(cls, kind: Any, settings: Any) -> dict[str, Any]:
        return {"kind": "series", "revisions": "latest"}

    @property
    def description(self) -> str:
        return "another system"

    def anchored(self, folder: Path) -> Self:
        url = self.external.url
        if not url or "://" in url or url.startswith("${"):
            return self
        return type(self)(external=ExternalSource(url=os.path.normpath(folder / Path(url).expanduser())))

    def has_changed(self, ledger: Ledger, name: str) -> bool:
        with ledger.read() as db:
            return bool(event_log.pending(db, name))

    def fetch(self, fetch: Fetch) -> Fetched:
        with fetch.backend.ledger.read() as db:
            events = event_log.pending(db, fetch.name)
        found: dict[str, SourceFile] = {}
        warnings = []
        latest = {(event["bucket"], event["projections_path"]): turn for turn, event in enumerate(events)}
        for turn in sorted(latest.values()):
            try:
                files = _find(self.external, events[turn], fetch.backend.store)
                found |= {file.path: replace(file, turn=turn) for file in files}
            except SourceError as error:
                # A wrong event must not stand in the way of the right one that follows it.
                if turn == len(events) - 1:
                    raise
                warnings.append(str(error))
        return Fetched(files=list(found.values()), events=tuple(events), warnings=warnings)


def parse_event(message: Mapping[str, Any] | str | bytes) -> dict[str, Any]:
    """A projection_update, bare or inside an SNS envelope, reduced to its own fields."""
    event = _as_object(message)
    if "Message" in event and "dataset_id" not in event:
        event = _as_object(event["Message"])
    if (name := event.get("event", "projection_update")) != "projection_update":
        raise ConfigError(f'The event is "{str(name)[:60]}". Only projection_update comes in.')
    for field in _REQUIRED:
        value = event.get(field)
        if not isinstance(value, str) or not value.strip("/") or not value.isprintable():
            raise ConfigError(f"The event has no {field}. It needs {', '.join(_REQUIRED)}, as text.")
        if ".." in value.split("/"):
            raise ConfigError(f'The event\'s {field} holds "..". Give a path inside the bucket.')
    bucket = event.get("bucket")
    if bucket is not None and not (isinstance(bucket, str) and bucket.isprintable() and len(bucket) < 256):
        raise ConfigError("The event's bucket is not a bucket's name.")
    parsed = {"event": name, "bucket": bucket, **{field: event[field] for field in _REQUIRED}}
    if max(len(event_log.key_of(parsed)), len(parsed["projections_path"])) > _LONGEST_KEY:
        raise ConfigError(f"A path in the event is longer than {_LONGEST_KEY} characters.")
    return parsed


def _as_object(message: object) -> dict[str, Any]:
    text = message if isinstance(message, str | bytes) else json.dumps(message, default=str)
    if len(text) > limits.EVENT_BYTES:
        raise ConfigError(f"The event is over the limit of {limits.EVENT_BYTES // 1024} KiB. Send paths, not rows.")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise ConfigError("The event is not a JSON object.")
    return value


def _find(source: ExternalSource, event: Mapping[str, Any], own: Store) -> list[SourceFile]:
    """The Parquet files of the projection that an event names."""
    prefix = event["projections_path"].strip("/") + "/"
    tried = []
    for store in _places(source, event["bucket"], own):
        tried.append(f"{store.url}/{prefix}")
        try:
            entries = [entry for entry in store.entries(prefix) if _is_data(entry.key, prefix)]
        except StoreError as error:
            raise SourceError(f"The event's files cannot be listed. {error} {_RETRIED}") from None
        if entries:
            return [SourceFile(entry.key, entry.size, entry.signature, entry.key, store) for entry in entries]
    raise SourceError(
        f"The event names {' or '.join(tried)}, which holds no Parquet file. "
        f"Check its projections_path, or say where the paths start with source: {{external: {{url: …}}}}. {_RETRIED}"
    )


def _is_data(key: str, prefix: str) -> bool:
    is_hidden = key.rpartition("/")[2].startswith((".", "_"))
    return key.endswith(".parquet") and not is_hidden and not in_work_folder(key, prefix)


def _places(source: ExternalSource, bucket: str | None, own: Store) -> Iterator[Store]:
    if source.url:
        yield open_store(expand(source.url))
        return
    if not bucket or own.bucket in (None, bucket):
        if bucket and bucket.startswith("/"):
            yield open_store(bucket)
        yield own
    # A project on a laptop turns to S3 only if it is set up for it.
    if bucket and not bucket.startswith("/") and (own.bucket or any(map(os.environ.get, _S3_SETTINGS))):
        yield open_store(f"s3://{bucket}")
    elif bucket and own.bucket:
        yield own
