"""Files that hold what another file held: a log that was rotated, and a file that was compressed.

With no key, nothing else tells that their rows are repeats.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from heapq import nlargest
from pathlib import PurePosixPath

from tradex.bronze.paths import PACKED, may_be_new_name, path_values
from tradex.bronze.runs import BronzeFile, live_origin
from tradex.config.datasets import Dataset
from tradex.errors import DataError
from tradex.models.source_files import FileRow, KnownFile
from tradex.store.base import Store
from tradex.store.local import modified_ns
from tradex.store.records import hash_blocks, hashes_of_starts

_BLOCK_BYTES = 1 << 20
_MOST_GONE = 50


def may_rotate(dataset: Dataset) -> bool:
    return dataset.load == "append" and not dataset.key


def is_packed(path: str) -> bool:
    return path.lower().endswith(PACKED)


def namesakes(
    dataset: Dataset, known: Mapping[str, KnownFile], present: Collection[str], new: Collection[BronzeFile]
) -> tuple[str, ...]:
    """The gone files that may be new ones under another name: all with their bytes, and the newest alike."""
    if dataset.lists_files:
        return ()
    gone, hashes = [path for path in known if path not in present], {file.hash for file in new}
    moved = [path for path in gone if known[path].hash in hashes]
    names = {_words(file.path) for file in new if dataset.load not in (None, "snapshot")}
    like = cache(lambda words: any(_are_alike(words, name) for name in names))
    alike = [path for path in gone if like(_words(path))] if names else []
    return (*moved, *nlargest(_MOST_GONE, alike, key=lambda path: modified_ns(known[path].signature) or 0))


def _words(path: str) -> frozenset[str]:
    name = PurePosixPath(path)
    return frozenset(re.findall(r"[^\W\d_]+", name.stem if is_packed(path) else name.name))


def _are_alike(words: frozenset[str], others: frozenset[str]) -> bool:
    """Rotation adds a number, a date or a word to a name, and exchanges none of its words."""
    return words <= others or others <= words


def _blocks(store: Store, file: BronzeFile, limit: int | None = None) -> Iterator[bytes]:
    """A file's first bytes, once unpacked. If that fails, its reader will say why."""
    from tradex.readers.streams import Bytes

    left = float("inf") if limit is None else limit
    with suppress(DataError):
        for block in Bytes(store.path(file.key), file.path).chunks(_BLOCK_BYTES):
            yield block[: int(min(left, len(block)))]
            if (left := left - len(block)) <= 0:
                return


def unpacked_hashes(
    store: Store, dataset: Dataset, files: Sequence[BronzeFile], known: Callable[[], Mapping[str, KnownFile]]
) -> dict[str, str]:
    """By path: the hash, once unpacked, of each file that may be another one compressed."""
    if dataset.lists_files or not (packed := [file for file in files if file.key and is_packed(file.path)]):
        return {}
    paths = known()
    plain = {PurePosixPath(path).name for path in (*paths, *(file.path for file in files)) if not is_packed(path)}
    # Unpacking takes time, so it goes by the name, which only a log changes as well.
    if not (plain and may_rotate(dataset)):
        own = {path for path, file in paths.items() if file.origin == path}
        packed = [file for file in packed if file.path not in own and PurePosixPath(file.path).stem in plain]
    return {file.path: hash_blocks(_blocks(store, file)) for file in packed}


def cuts_a_line(store: Store, file: BronzeFile, size: int) -> bool:
    """Whether a file goes on after so many bytes, in the middle of a line."""
    edge, count = b"", 0
    for block in _blocks(store, file, size + 1):
        edge, count = (edge + block[-2:])[-2:], count + len(block)
    return count > size and not set(edge) & set(b"\r\n")


def has_rows(store: Store, file: BronzeFile, size: int) -> bool:
    """Whether so many bytes are more than the titles and header, with which any file of the dataset begins."""
    start = next(_blocks(store, file, size), b"").strip()
    return start.startswith(b"{") or any(re.search(rb"\d", line) for line in start.splitlines()[1:])


def is_renamed(store: Store, dataset: Dataset, file: BronzeFile, twin: str | None) -> bool:
    """Whether a file with the bytes of `twin` is that log under another name, whatever had the name before."""
    if not twin or twin == file.path or not may_rotate(dataset):
        return False
    return _are_alike(_words(live_origin(twin)), _words(file.path)) and has_rows(store, file, file.size)


def _longest_start(store: Store, file: BronzeFile, candidates: Collection[FileRow]) -> FileRow | None:
    """The longest of the earlier files that it begins with."""
    by_hash = {old.hash: old for old in candidates if old.size}
    sizes = sorted({old.size for old in by_hash.values()})
    hashes = hashes_of_starts(_blocks(store, file, sizes[-1]), sizes) if sizes else ()
    return next((by_hash[own] for own in reversed(list(hashes)) if own in by_hash), None)


def rotated(
    store: Store,
    dataset: Dataset,
    files: Sequence[BronzeFile],
    unseen: Sequence[BronzeFile],
    indexed: Mapping[str, FileRow],
    gone: Sequence[FileRow],
) -> dict[str, FileRow]:
    """By path: the files that begin with all that a log held before it was renamed, and the last copy of that."""
    if not may_rotate(dataset) or not unseen:
        return {}
    changed = [(file, old) for file in files if (old := indexed.get(file.path)) and old.hash != file.hash]
    restarted = [old for file, old in changed if not _longest_start(store, file, [old])]
    values = cache(partial(path_values, dataset))
    found = {}
    for file in unseen:
        ended = [*(old for old in gone if _are_alike(_words(old.path), _words(file.path))), *restarted]
        alike = [
            old
            for old in ended
            if old.path != file.path
            and (values(old.path) == values(file.path) or may_be_new_name(dataset, file.path, old.path))
        ]
        if (old := _longest_start(store, file, alike)) and has_rows(store, file, old.size):
            # It may have been read under its new name already.
            own = [indexed[file.path]] if file.path in indexed else []
            found[file.path] = _longest_start(store, file, [old, *own]) or old
    return found
