"""Copying files into Bronze. Whoever submits a job does it, since workers cannot see the user's folder."""

import shutil
from collections.abc import Callable, Container, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from tradex.bronze.paths import in_order
from tradex.bronze.runs import BronzeFile, file_key
from tradex.clock import utc_now
from tradex.errors import ConfigError, SourceError
from tradex.models.source_files import KnownFile
from tradex.parallel import cpu_map, io_map, read_ahead
from tradex.sources.files import SourceFile
from tradex.store import disk
from tradex.store.base import Store, served_signature
from tradex.store.records import hash_stream, measure

_BLOCK_BYTES = 1 << 20
_LARGE_BYTES = 64 << 20
_COPY_TRIES = 3


def changed(found: Iterable[SourceFile], known: Mapping[str, KnownFile]) -> list[SourceFile]:
    """The files that are new or have another signature, in the order of their turns and paths."""
    fresh = (file for file in found if file.path not in known or known[file.path].signature != file.signature)
    return sorted(fresh, key=lambda file: (file.turn, in_order(file.path)))


def origin_of(path: str, known: Mapping[str, KnownFile], present: Container[str]) -> str:
    """A file that was renamed corrects the rows that it brought under its old name."""
    return known[path].origin if path in known and known[path].origin not in present else path


def loaded_as(dataset: str, target: str, known: Mapping[str, KnownFile], is_there: Callable[[str], object]) -> str:
    """The name under which a file's rows were loaded, if it has been renamed since."""
    paths = [target] if target in known else [path for path in known if path.endswith(f"/{target}")]
    if len(paths) != 1 or (origin := known[paths[0]].origin) == paths[0]:
        return target
    if is_there(origin):
        raise ConfigError(
            f"{paths[0]} added no rows: it has the same bytes as {origin}, and was skipped. "
            f"To take those rows out: tradex retract {dataset} {origin}"
        )
    return origin


def only_touched(file: SourceFile, known: KnownFile | None) -> bool:
    """Whether a file has a new date and the same bytes, as after a checkout or a restore."""
    if known is None or known.size != file.size:
        return False
    with file.open() as stream:
        return served_signature(stream, file.signature) == file.signature and hash_stream(stream) == known.hash


def copy_in(store: Store, prefix: str, sources: Sequence[SourceFile], tick: Callable[[], None]) -> list[BronzeFile]:
    """Copy files into a run's place in Bronze. Each hash is that of the copy."""
    with store.scratch(prefix) as folder:

        def copy(numbered: tuple[int, SourceFile]) -> BronzeFile:
            number, source = numbered
            copied = _copy_steady(source, folder / str(number))
            # The hash in the key keeps two attempts at one run from writing other bytes under one name.
            key = file_key(prefix, f"{number:05}-{copied.hash[:8]}", source.path)
            store.put_file(key, folder / str(number))
            tick()
            return copied.replace(key=key)

        is_local = store.copies_are_free and not any(source.store for source in sources)
        return (cpu_map if is_local else io_map)(copy, enumerate(sources))


def keep_written(store: Store, prefix: str, path: str, write: Callable[[Path], None]) -> BronzeFile:
    """Put into Bronze the file that `write` makes."""
    with store.scratch(prefix) as folder:
        write(folder / "data")
        size, digest = measure(folder / "data")
        store.put_file(key := file_key(prefix, digest[:8], path), folder / "data")
    return BronzeFile(key=key, path=path, origin=path, size=size, hash=digest, seen_at=utc_now())


def _copy_steady(source: SourceFile, target: Path) -> BronzeFile:
    try:
        for _ in range(_COPY_TRIES):
            seen_at, before = utc_now(), source.current_signature()
            size, digest, served = _copy(source, target, before)
            if source.current_signature() == before:
                return BronzeFile(
                    key="",
                    path=source.path,
                    origin=source.path,
                    size=size,
                    hash=digest,
                    signature=served,
                    seen_at=seen_at,
                )
    except OSError as error:
        if error.filename != source.location:
            raise
        raise SourceError(f"{source.path} cannot be read: {error.strerror}. Nothing was published.") from None
    raise SourceError(f"{source.path} kept changing while it was copied. Run again when it is written.")


def _copy(source: SourceFile, target: Path, signature: str) -> tuple[int, str, str]:
    with source.open() as stream, target.open("wb") as file:

        def sizes() -> Generator[int]:
            if not source.store:
                yield from disk.copy_in_kernel(stream.fileno(), file.fileno())
            shutil.copyfileobj(stream, file, _BLOCK_BYTES)
            file.flush()

        # One core hashes a large file while another copies it. The copy must end before its files are closed.
        with closing(read_ahead(sizes()) if source.size > _LARGE_BYTES else sizes()) as growing:
            return *measure(target, growing), served_signature(stream, signature)
