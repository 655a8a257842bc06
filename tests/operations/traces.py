"""Searching every stored byte for a text, inside Parquet, Arrow, archives and compressed files too."""

import base64
import gzip
import io
import json
import os
import zipfile
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from tradex.models.tables.columns import metadata


def readings(data):
    yield data
    if data.startswith(b"\x1f\x8b"):
        yield from readings(gzip.decompress(data))
    elif data.startswith(b"\x28\xb5\x2f\xfd"):
        yield from readings(pa.input_stream(pa.py_buffer(data), "zstd").read())
    elif data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for name in archive.namelist():
                yield from readings(archive.read(name))
    elif data.startswith(b"PAR1"):
        file = pq.ParquetFile(pa.BufferReader(data))
        yield f"{file.read().to_pylist()} {file.metadata.to_dict()}".encode()
    for opener in (pa.ipc.open_file, pa.ipc.open_stream):
        with suppress(pa.ArrowException, OSError):
            yield str(opener(pa.py_buffer(data)).read_all().to_pylist()).encode()
    with suppress(ValueError, KeyError, TypeError):
        yield base64.b64decode(json.loads(data)["content"])


def holds(data, text):
    return any(text.encode(encoding) in one for one in readings(data) for encoding in ("utf-8", "utf-16-le"))


def traces(site, text, *folders):
    """The keys, files and tables of the ledger that have the text. `folders` are searched too."""
    files = [file for folder in (".tradex", *folders) for file in (site.folder / folder).rglob("*") if file.is_file()]
    found = [os.path.relpath(file, site.folder) for file in files if holds(file.read_bytes(), text)]
    if "TRADEX_DATABASE_URL" in os.environ:
        found += [entry.key for entry in site.store.entries("") if holds(site.store.get(entry.key), text)]
        found += [name for name in metadata.tables if text in str(site.ledger(f"SELECT * FROM {name}"))]
    return found
