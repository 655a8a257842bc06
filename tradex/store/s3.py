"""A store on S3, or on anything that speaks its protocol and honours conditional writes."""

import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError
from botocore.loaders import create_loader
from botocore.session import get_session
from s3transfer.manager import TransferManager
from urllib3.exceptions import HTTPError

from tradex.errors import ConflictError, StoreError, TransientError
from tradex.parallel import ThreadPool
from tradex.store.base import Entry, Store, checked
from tradex.store.mirror import Mirror

_MISSING = {"NoSuchKey", "404", "NotFound"}
_LOST_RACE = {"PreconditionFailed", "ConditionalRequestConflict"}
_PASSING = {"RequestTimeout", "SlowDown", "IncompleteBody", "InternalError", "ServiceUnavailable", "429"}
_ONE_REQUEST_BYTES = 64 << 20
_DELETES_PER_REQUEST = 1000
_TRIES = 3
# Two words, which change when the local copies of manifests, and of all else, may no longer be used.
_EDITIONS = "editions.txt"
_TRUSTED_SECONDS = 60


# Parsing S3's description is most of the price of a client, so sessions share what is parsed.
_DESCRIPTIONS = create_loader()


def _session() -> boto3.session.Session:
    core = get_session()
    core.register_component("data_loader", _DESCRIPTIONS)
    return boto3.session.Session(botocore_session=core)


class S3Store(Store):
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self.bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._trusted_until = 0.0
        config = Config(
            max_pool_connections=32,
            connect_timeout=5,
            read_timeout=30,
            retries={"mode": "standard", "total_max_attempts": _TRIES},
            # Stores other than Amazon's refuse the checksums that boto3 adds unasked.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self._errors(""):
            self._client = _session().client("s3", config=config)

    @cached_property
    def _mirror(self) -> Mirror:
        return Mirror(f"{self._client.meta.endpoint_url}/{self.url}")

    def _current_mirror(self) -> Mirror:
        if time.monotonic() > self._trusted_until:
            self._mirror.follow(self._editions())
            self._trusted_until = time.monotonic() + _TRUSTED_SECONDS
        return self._mirror

    def _editions(self) -> tuple[str, str]:
        manifests, _, others = (self.find(_EDITIONS) or b"").decode(errors="replace").partition(" ")
        return "".join(filter(str.isalnum, manifests[:12])), "".join(filter(str.isalnum, others[:12]))

    def outdate_copies(self, *, only_manifests: bool = False) -> None:
        others = self._editions()[1] if only_manifests else uuid.uuid4().hex[:12]
        self.put(_EDITIONS, f"{uuid.uuid4().hex[:12]} {others}".encode())
        self.doubt_copies()
        self._current_mirror()

    def doubt_copies(self) -> None:
        self._trusted_until = 0.0

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self.bucket, "Key": self._prefix + checked(key)}

    @contextmanager
    def _errors(self, key: str) -> Iterator[None]:
        place = f"{self.url}/{key}"
        try:
            yield
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            if code in _MISSING:
                raise self.missing(key) from None
            if code in _LOST_RACE:
                raise ConflictError(f"Another writer changed {key} first.") from None
            if status == 507:
                raise StoreError(f"{place}: the disk is full. Free some space and run again.") from None
            if status >= 500 or code in _PASSING:
                raise TransientError(f"{place}: S3 answered {code or status}.") from error
            raise StoreError(f"{place}: S3 answered {code}. Check the bucket and the AWS_ variables.") from None
        except (NoCredentialsError, ParamValidationError) as error:
            raise StoreError(f"{place}: {error}. Check the bucket and the AWS_ variables.") from None
        except (BotoCoreError, Boto3Error, HTTPError) as error:
            raise TransientError(f"{place}: S3 did not answer ({type(error).__name__}).") from error

    @contextmanager
    def open(self, key: str) -> Iterator[BinaryIO]:
        with self._errors(key):
            answer = self._client.get_object(**self._at(key))
            with closing(answer["Body"]) as body:
                if "ContentLength" in answer and "ETag" in answer:
                    body.signature = f"{answer['ContentLength']}:{answer['ETag']}"
                yield body

    def path(self, key: str) -> Path:
        if kept := self._current_mirror().find(key):
            return kept
        with self.scratch("") as folder, self.open(key) as body:
            with (folder / "object").open("wb") as file:
                shutil.copyfileobj(body, file, 1 << 20)
            return self._mirror.keep(key, folder / "object")

    def put(self, key: str, data: bytes) -> None:
        with self._errors(key):
            self._client.put_object(**self._at(key), Body=data)
        self._current_mirror().forget(key)

    def put_file(self, key: str, file: Path) -> None:
        with self._errors(key):
            if file.stat().st_size > _ONE_REQUEST_BYTES:
                with TransferManager(self._client, executor_cls=ThreadPool) as transfer:
                    transfer.upload(str(file), self.bucket, self._at(key)["Key"]).result()
            else:
                with file.open("rb") as body:
                    self._client.put_object(**self._at(key), Body=body)
        self._current_mirror().keep(key, file)

    def put_copy(self, key: str, source: str) -> None:
        self.copy(source, key)
        with suppress(FileNotFoundError), self.scratch("") as folder:
            if kept := self._current_mirror().find(source):
                (folder / "object").hardlink_to(kept)
                self._current_mirror().keep(key, folder / "object")

    def copy(self, source: str, target: str) -> None:
        with self._errors(source):
            self._client.copy_object(**self._at(target), CopySource=self._at(source))

    def swap(self, key: str, data: bytes, expected: bytes | None) -> None:
        condition = {"IfNoneMatch": "*"}
        try:
            with self._errors(key):
                if expected is not None:
                    stored = self._client.get_object(**self._at(key))
                    if stored["Body"].read() != expected:
                        raise ConflictError(f"Another writer changed {key} first.")
                    condition = {"IfMatch": stored["ETag"]}
                self._client.put_object(**self._at(key), Body=data, **condition)
        except TransientError:
            # The write may have landed and only its answer been lost.
            if self.find(key) != data:
                raise

    def probe(self) -> None:
        self.put(key := f"cache/.{uuid.uuid4().hex[:12]}.tmp", b"first")
        try:
            for header, condition in (("If-None-Match", {"IfNoneMatch": "*"}), ("If-Match", {"IfMatch": f'"{0:032}"'})):
                with suppress(ConflictError), self._errors(key):
                    try:
                        self._client.put_object(**self._at(key), Body=b"second", **condition)
                        fault = "ignores"
                    except ClientError as error:
                        if error.response.get("Error", {}).get("Code") != "NotImplemented":
                            raise
                        fault = "refuses"
                    raise StoreError(
                        f"{self.url} {fault} {header} on a write, so two runs could overwrite each other. "
                        "Nothing was stored. Use a service that honours conditional writes, or a shared folder."
                    )
        finally:
            self.delete([key])

    def sync(self, keys: Iterable[str]) -> None:
        """S3 answers a write only once it is durable."""

    def exists(self, key: str) -> bool:
        with self._errors(key):
            try:
                self._client.head_object(**self._at(key))
            except ClientError as error:
                if error.response.get("Error", {}).get("Code") in _MISSING:
                    return False
                raise
        return True

    def _pages(self, prefix: str, **options: str) -> Iterator[dict[str, Any]]:
        with self._errors(prefix):
            paginator = self._client.get_paginator("list_objects_v2")
            yield from paginator.paginate(Bucket=self.bucket, Prefix=self._at(prefix)["Key"], **options)

    def entries(self, prefix: str) -> Iterator[Entry]:
        for page in self._pages(prefix):
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):
                    key = item["Key"].removeprefix(self._prefix)
                    yield Entry(key, item["Size"], item["LastModified"], f"{item['Size']}:{item['ETag']}")

    def folders(self, prefix: str) -> list[str]:
        return sorted(
            item["Prefix"].rstrip("/").rpartition("/")[2]
            for page in self._pages(prefix, Delimiter="/")
            for item in page.get("CommonPrefixes", ())
        )

    def delete(self, keys: Iterable[str]) -> None:
        doomed = list(keys)
        for start in range(0, len(doomed), _DELETES_PER_REQUEST):
            batch = doomed[start : start + _DELETES_PER_REQUEST]
            self._delete_batch(batch)
            for key in batch:
                self._current_mirror().forget(key)

    def _delete_batch(self, keys: list[str]) -> None:
        """S3 answers for each key apart, so boto3 does not try those again that failed."""
        objects = [{"Key": self._at(key)["Key"]} for key in keys]
        for _ in range(_TRIES):
            with self._errors(keys[0]):
                failed = self._client.delete_objects(Bucket=self.bucket, Delete={"Objects": objects}).get("Errors")
            if not failed:
                return
            if refused := next((one for one in failed if one["Code"] not in _PASSING), None):
                raise StoreError(f"S3 would not delete {refused['Key']}: {refused['Code']}.")
            objects = [{"Key": one["Key"]} for one in failed]
        raise TransientError(f"S3 could not delete {failed[0]['Key']}: {failed[0]['Code']}.")

    def scratch(self, prefix: str) -> AbstractContextManager[Path]:
        return self._mirror.scratch()
