"""Opening a Bronze copy. One that mostly repeats an earlier copy is stored as a patch: only the bytes that are new.

A patch is a line of JSON, and then those bytes. Its key tells that it is one, since any bytes may begin a file.
"""

import os
import shutil
from pathlib import Path
from typing import BinaryIO

import msgspec

from tradex.errors import StoreError
from tradex.store.base import Store
from tradex.store.records import Record, hash_bytes

PATCH_FOLDER = "-new"
_BLOCK_BYTES = 1 << 20


class Patch(Record, frozen=True, kw_only=True):
    # The key of the earlier copy, which may be a patch too.
    base: str
    # Each takes so many of the new bytes, and then the base's bytes from a place and of a length. The rest follow.
    steps: tuple[tuple[int, int, int], ...]
    # The first line of a file that has only gained lines, so that they can be read without the base.
    first_line: bytes | None = None

    @property
    def only_appends(self) -> bool:
        return len(self.steps) == 1 and self.steps[0][:2] == (0, 0)


def is_patch(key: str) -> bool:
    return key.rpartition("/")[0].endswith(PATCH_FOLDER)


def stored_path(store: Store, key: str, folder: Path) -> Path:
    """A local file with the bytes that a Bronze manifest gives the size and hash of."""
    return store.path(key)


def copy_path(store: Store, key: str, folder: Path) -> Path:
    """A local file with the bytes as they were fetched. It may be made in `folder`, which the caller removes."""
    if not is_patch(key):
        return stored_path(store, key, folder)
    target, patches = _made(folder, key), list[Path]()
    while is_patch(key) and not _made(folder, key).exists():
        patches.append(stored_path(store, key, folder))
        with patches[-1].open("rb") as stream:
            key = read_patch(stream, key).base
    if patches:
        whole = folder / os.urandom(8).hex()
        shutil.copyfile(_made(folder, key) if is_patch(key) else stored_path(store, key, folder), whole)
        for path in reversed(patches):
            _apply(path, whole)
        whole.replace(target)
    return target


def read_patch(stream: BinaryIO, key: str) -> Patch:
    """Leaves the stream at the new bytes."""
    try:
        return msgspec.json.decode(stream.readline(), type=Patch)
    except ValueError as error:
        raise StoreError(f"{key} is damaged. Run `tradex verify` to see how to repair it.") from error


def _made(folder: Path, key: str) -> Path:
    return folder / f"whole-{hash_bytes(key.encode())}"


def _apply(path: Path, whole: Path) -> None:
    """Turn the base's bytes in `whole` into those of the patched copy."""
    with path.open("rb") as new:
        patch = read_patch(new, path.name)
        if any(start + length > whole.stat().st_size for _, start, length in patch.steps):
            raise StoreError(f"{patch.base} is damaged. Run `tradex verify` to see how to repair it.")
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


def copy_bytes(source: BinaryIO, target: BinaryIO, count: int) -> None:
    while count and (block := source.read(min(count, _BLOCK_BYTES))):
        count -= target.write(block)
