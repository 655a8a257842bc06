"""Opening a Bronze copy. One that mostly repeats an earlier copy is stored as a patch: only the bytes that are new.

A patch is a line of JSON, and then those bytes. Its key tells that it is one, since any bytes may begin a file.
"""

import os
import shutil
from pathlib import Path
from typing import BinaryIO

import msgspec

from tradex.bronze import standins
from tradex.errors import damaged
from tradex.store.base import Store
from tradex.store.records import Record, hash_bytes

PATCH_FOLDER = "-new"
# Ends the key that stands for a patch's new lines under its first line. No stored key has it, as names are quoted.
_ADDED = "#added"
# Stands between a key and a number of bytes, for the start of that file.
_FIRST = "#first"
_PATCH_START = b'{"base":'
_BLOCK_BYTES = 1 << 20


class Patch(Record, frozen=True, kw_only=True):
    # The key of the earlier copy, which may be a patch too.
    base: str
    # Each takes so many of the new bytes, and then the base's bytes from a place and of a length. The rest follow.
    steps: tuple[tuple[int, int, int], ...]
    # The first line of a file that has only gained lines, so that they can be read without the base.
    first_line: bytes | None = None
    # An answer's place among those since the last that was stored whole.
    number: int = 0

    @property
    def only_appends(self) -> bool:
        return len(self.steps) == 1 and self.steps[0][:2] == (0, 0)


def is_patch(key: str) -> bool:
    return key.rpartition("/")[0].endswith(PATCH_FOLDER)


def stored_path(store: Store, key: str, folder: Path) -> Path:
    """A local file with the bytes that a Bronze manifest gives the size and hash of, or that stand in for them."""
    return standins.path(store, key, folder)


def copy_path(store: Store, key: str, folder: Path) -> Path:
    """A local file with the bytes as they were fetched. It may be made in `folder`, which the caller removes."""
    if _FIRST in key:
        return _start_path(store, key, folder)
    if not is_patch(key):
        return stored_path(store, key, folder)
    if key.endswith(_ADDED):
        return _added_path(store, key, folder)
    if (offered := _made(folder.parent, key)).exists():
        return offered
    if standins.is_erased(store, key):
        return store.path(standins.erased_key(key))
    target, patches = _made(folder, key), list[Path]()
    while is_patch(key) and not _made(folder, key).exists():
        patches.append(stored_path(store, key, folder))
        if len(patches) == 1 and not patches[0].stat().st_size:
            return patches[0]  # It was lost, and given up.
        with patches[-1].open("rb") as stream:
            key = read_patch(stream, key).base
    if patches:
        whole = folder / os.urandom(8).hex()
        shutil.copyfile(_made(folder, key) if is_patch(key) else stored_path(store, key, folder), whole)
        for path in reversed(patches):
            _apply(path, whole)
        whole.replace(target)
    return target


def offer(folder: Path, key: str, whole: Path) -> None:
    """Spare the folders in `folder` from making a patched copy whole, since its bytes are still at hand."""
    try:
        os.link(whole, _made(folder, key))
    except OSError:
        shutil.copyfile(whole, _made(folder, key))


def added_key(key: str) -> str:
    return key + _ADDED


def start_key(key: str, size: int) -> str:
    return f"{key}{_FIRST}{size}"


def _start_path(store: Store, key: str, folder: Path) -> Path:
    whole, _, size = key.rpartition(_FIRST)
    copy_start(copy_path(store, whole, folder), path := folder / os.urandom(8).hex(), int(size))
    return path


def added_lines(store: Store, key: str, folder: Path) -> int:
    """How many lines a patch adds to its file. 0 if they cannot be read alone."""
    with stored_path(store, key, folder).open("rb") as stream:
        if stream.read(len(_PATCH_START)) != _PATCH_START:
            return 0
        stream.seek(0)
        if read_patch(stream, key).first_line is None:
            return 0
        count, last = 0, b"\n"
        while block := stream.read(_BLOCK_BYTES):
            count, last = count + block.count(b"\n"), block[-1:]
    return count + (last != b"\n")


def _added_path(store: Store, key: str, folder: Path) -> Path:
    if not _made(folder, key).exists():
        path = folder / os.urandom(8).hex()
        with stored_path(store, key.removesuffix(_ADDED), folder).open("rb") as stream, path.open("wb") as target:
            target.write(read_patch(stream, key).first_line or b"")
            shutil.copyfileobj(stream, target, _BLOCK_BYTES)
        path.replace(_made(folder, key))
    return _made(folder, key)


def read_patch(stream: BinaryIO, key: str) -> Patch:
    """Read a patch's first line, and leave the stream at its new bytes."""
    try:
        return msgspec.json.decode(stream.readline(), type=Patch)
    except ValueError as error:
        raise damaged(key) from error


def _made(folder: Path, key: str) -> Path:
    return folder / f"whole-{hash_bytes(key.encode())}"


def _apply(path: Path, whole: Path) -> None:
    """Turn the base's bytes in `whole` into those of the patched copy."""
    with path.open("rb") as new:
        patch = read_patch(new, path.name)
        if any(start + length > whole.stat().st_size for _, start, length in patch.steps):
            raise damaged(patch.base)
        if patch.only_appends:
            os.truncate(whole, patch.steps[0][2])
            with whole.open("ab") as target:
                shutil.copyfileobj(new, target, _BLOCK_BYTES)
            return
        with whole.open("rb") as base:
            whole.unlink()
            with whole.open("wb") as target:
                for own, start, length in patch.steps:
                    copy_bytes(new, target, own)
                    base.seek(start)
                    copy_bytes(base, target, length)
                shutil.copyfileobj(new, target, _BLOCK_BYTES)


def copy_start(source: Path, target: Path, size: int) -> None:
    with source.open("rb") as stream, target.open("wb") as sink:
        copy_bytes(stream, sink, size)


def copy_bytes(source: BinaryIO, target: BinaryIO, count: int) -> None:
    while count and (block := source.read(min(count, _BLOCK_BYTES))):
        count -= target.write(block)
