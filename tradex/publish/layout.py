"""Where things are in the store."""

from typing import Literal, Self
from urllib.parse import quote

from msgspec import Struct

from tradex.config.datasets import Dataset
from tradex.store.records import hash_bytes

ResultKind = Literal["report", "metric"]
CACHE = "cache/"
_LONGEST_SEGMENT = 200


class DatasetLayout(Struct, frozen=True):
    name: str
    # Another system may own datasets/{id}/ in this very store, so its copy is kept apart.
    external: bool = False

    @classmethod
    def of(cls, name: str, dataset: Dataset) -> Self:
        return cls(name, dataset.effective_source.mirrors_projection)

    @property
    def root(self) -> str:
        return f"{'external' if self.external else 'datasets'}/{self.name}/"

    @property
    def head(self) -> str:
        return f"{self.root}index/head.json"

    @property
    def current_version(self) -> str:
        return f"{self.root}index/current_version.txt"

    @property
    def staging(self) -> str:
        return f"{self.root}staging/"

    @property
    def parsed(self) -> str:
        return f"{self.staging}parsed/"

    @property
    def merged(self) -> str:
        return f"{self.root}merged/"

    @property
    def projection(self) -> str:
        return f"{self.root}projections/manifest.json"

    @property
    def tree(self) -> str:
        return f"{self.root}projections/data/"

    def version(self, version_id: str) -> str:
        return f"{self.root}versions/{version_id}/"

    def version_manifest(self, version_id: str) -> str:
        return f"{self.version(version_id)}manifest.json"


class ResultLayout(Struct, frozen=True):
    kind: ResultKind
    name: str

    @property
    def root(self) -> str:
        return f"{self.kind}s/{self.name}/"

    @property
    def current(self) -> str:
        return f"{self.root}current/manifest.json"

    def data(self, version: str) -> str:
        return f"{self.root}{version}/data/"

    def manifest(self, version: str) -> str:
        return f"{self.root}{version}/manifest.json"


def segment(text: str) -> str:
    """Any text as one harmless part of a key, which Parquet readers neither skip nor take for a column."""
    safe = quote(text, safe="")
    if safe[:1] in ("", ".", "_"):
        safe = f"%{ord(safe[:1] or '-'):02X}{safe[1:]}"
    if len(safe) > _LONGEST_SEGMENT:
        ending = safe[-40:].partition(".")[2]
        safe = f"{safe[:120]}-{hash_bytes(text.encode(errors='replace'))[:16]}{'.' * bool(ending)}{ending}"
    return safe


def within(prefix: str, partition: str, file: str) -> str:
    return f"{prefix}{partition}/{file}" if partition else f"{prefix}{file}"
