"""An exported file on S3. Its label is in the object's metadata."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from tradex.errors import ExportError, MissingObjectError, StoreError, TransientError
from tradex.exports.targets.base import Turn, foreign
from tradex.exports.targets.slots import Label, Slot, Writer
from tradex.store.records import hash_stream, measure
from tradex.store.s3 import S3Store

_LABEL = "tradex-export"


class S3Slot(Slot, S3Store):
    def __init__(self, url: str) -> None:
        folder, _, self.key = url.rpartition("/")
        S3Store.__init__(self, folder)
        self.place = url
        self._condition = {"IfNoneMatch": "*"}

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """A target that is down fails its run at once, where the store's own trouble would be waited out."""
        try:
            with self._errors(self.key):
                yield
        except (StoreError, TransientError) as error:
            raise ExportError(str(error)) from None

    def label(self, *, may_be_edited: bool = False) -> Label | None:
        with self._explained(), suppress(MissingObjectError), self._errors(self.key):
            found = self._client.head_object(**self._at(self.key))
            self._condition = {"IfMatch": found["ETag"]}
            if not (text := {name.lower(): value for name, value in found["Metadata"].items()}.get(_LABEL)):
                raise foreign(self.place)
            return msgspec.json.decode(bytes.fromhex(text), type=Label)
        return None

    def replace(self, write: Writer, label: Label, turn: Turn) -> None:
        with tempfile.TemporaryDirectory(prefix="tradex-") as folder:
            write(path := Path(folder) / "rows")
            metadata = {_LABEL: msgspec.json.encode(label.replace(hash=measure(path)[1])).hex()}
            turn.fence()
            with self._explained(), path.open("rb") as body:
                self._client.put_object(**self._at(self.key), Body=body, Metadata=metadata, **self._condition)

    def hash(self) -> str:
        with self._explained(), self.open(self.key) as body:
            return hash_stream(body)
